"""Harmony, in which a reply is a series of messages and a header says what each one is.

    <|start|>assistant<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{}<|call|>

Models reorder, repeat and omit the parts of a header, so they are read in any order.
"""

import re
from dataclasses import dataclass

from toolcalls.call import Call
from toolcalls.decoders.arguments import read_arguments
from toolcalls.events import FailureKind
from toolcalls.format import Format, Notation, Tools
from toolcalls.names import NAME, resolve
from toolcalls.needles import Needles
from toolcalls.output import Output
from toolcalls.reader import Reader, Step

_START, _CHANNEL, _CONSTRAIN, _MESSAGE, _TO = (
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "to=",
)
_HEADER_PARTS = (_START, _CHANNEL, _CONSTRAIN, _MESSAGE, _TO)
_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_CHANNELS = ("analysis", "commentary", "final")
_PEOPLE = ("assistant", "user", "all")
_BOUNDARIES = Needles([*_ENDS, _START, _CHANNEL])
_LABEL = re.compile(r"[^\s<{]+")


@dataclass
class _Header:
    position: int
    channel: str = ""
    recipient: str | None = None
    name: str = ""  # That of the tool, if the recipient is one and has been read to its end.
    started: bool = False
    complete: bool = False


class HarmonyMachine:
    def __init__(self, format: Format, tools: Tools, reader: Reader, output: Output) -> None:
        self._format = format
        self._tools = tools
        self._reader = reader
        self._output = output

    def run(self) -> Step[None]:
        reader, output = self._reader, self._output
        between = not output.in_reasoning  # The prompt ends inside a header, unless it opens the reasoning.
        while True:
            if between:
                between = yield from self._message_start(between=True)
                continue
            if not (marker := (yield from reader.until(_BOUNDARIES, output.text))):
                return
            start = reader.position
            if marker in _ENDS and (yield from self._message_ends()):
                between = True
                continue
            between = yield from self._message_start(between=False)
            if reader.position == start:
                output.failure(FailureKind.NAMELESS_MARKUP, start, f"{marker} starts no message")
                reader.skip(marker)
                output.text(marker)

    def _message_ends(self) -> Step[bool]:
        """Reads an end marker, unless it is only mentioned in the middle of an answer."""
        reader, start = self._reader, self._reader.position
        yield from self._skip_ends()
        after = reader.position
        yield from reader.space()
        goes_on = (yield from reader.peek()) and not (yield from reader.at(*_HEADER_PARTS, "assistant"))
        if goes_on and not self._output.in_reasoning:
            reader.rewind(start)
            return False
        reader.rewind(after)
        self._output.marker()
        return True

    def _skip_ends(self) -> Step[None]:
        while True:
            start = self._reader.position
            yield from self._reader.space()
            if not (yield from self._reader.accept(*_ENDS)):
                self._reader.rewind(start)
                return

    def _message_start(self, between: bool) -> Step[bool]:
        """Reads a header if one is here, and the call that it announces. True if the message is over."""
        reader, output = self._reader, self._output
        if not reader.may_speculate:
            return False
        header = yield from self._header()
        if not self._is_real(header, between):
            reader.rewind(header.position)
            return False
        if header.name and self._tools:
            call = Call(header.name, header.position, self._tools, reader, output)
            call.end((yield from read_arguments(reader, Notation(), call, self._format.boundaries)))
            yield from self._skip_ends()
            return True
        addressed = header.recipient is not None
        output.marker(reasoning=header.channel == "analysis" and not header.name, framed=not header.complete)
        if addressed:
            if self._tools:
                output.failure(FailureKind.NAMELESS_MARKUP, header.position, "the recipient has no name")
            output.text(f"{_TO}{header.recipient}{' ' if header.complete else ''}")
        return False

    def _is_real(self, header: _Header, between: bool) -> bool:
        """Whether this is a header, and not prose that mentions or resembles a part of one."""
        if header.name and (
            header.complete or header.channel or header.started or header.name in self._tools
        ):
            return bool(self._tools) or between or header.started or self._output.in_reasoning
        if between:
            return bool(header.complete or header.channel or header.started)
        return header.complete and (header.started or self._output.in_reasoning or header.channel == "final")

    def _header(self) -> Step[_Header]:
        reader = self._reader
        header = _Header(reader.position)
        while not header.complete:
            start = reader.position
            yield from reader.space()
            part = yield from reader.accept(*_HEADER_PARTS)
            if part == _MESSAGE:
                header.complete = True
            elif part == _TO and header.recipient is None:
                yield from self._recipient(header)
            elif part == _START:
                header.started |= bool((yield from reader.accept("assistant")))
            elif part == _CHANNEL:
                yield from reader.space()
                channel = yield from reader.accept(*_CHANNELS)
                header.channel = header.channel or channel
            elif part == _CONSTRAIN:
                yield from reader.space()
                yield from reader.accept("json", "JSON")
            elif not (yield from self._label(header)):
                reader.rewind(start)
                break
        return header

    def _recipient(self, header: _Header) -> Step[None]:
        reader = self._reader
        written = yield from reader.span(NAME)
        if written in _PEOPLE and written not in self._tools:
            return
        header.recipient = written
        if (yield from reader.peek()) or not reader.cut:
            header.name = resolve(written, self._format.namespace, self._tools)

    def _label(self, header: _Header) -> Step[bool]:
        """Reads a role or a content type: a word that more of the header follows, unlike a word of prose."""
        reader = self._reader
        after_marker = reader.previous() == ">"
        if not (label := (yield from reader.span(_LABEL))):
            return False
        if not (yield from reader.peek()):
            return bool(header.name) or (
                after_marker and any(w.startswith(label) for w in (*_CHANNELS, "assistant"))
            )
        if not (
            header.channel
            or header.started
            or header.name
            or after_marker
            or label in (*_CHANNELS, "assistant")
        ):
            return False
        if label in _CHANNELS:
            header.channel = header.channel or label
        yield from reader.space()
        return bool((yield from reader.at(_CHANNEL, _CONSTRAIN, _MESSAGE, _TO, "{" if header.name else "")))
