"""Turns a model's raw text into content, reasoning and tool calls while it is generated.

Text goes in and typed events come out. There is no I/O, and only the standard library is used.
"""

from toolcalls.detect import detect_format
from toolcalls.events import CallArguments, CallStart, Content, Event, Failure, FailureKind, Reasoning
from toolcalls.families import FORMATS
from toolcalls.format import Format, buffering_format
from toolcalls.parser import Parser

__all__ = [
    "FORMATS",
    "CallArguments",
    "CallStart",
    "Content",
    "Event",
    "Failure",
    "FailureKind",
    "Format",
    "Parser",
    "Reasoning",
    "buffering_format",
    "detect_format",
]
