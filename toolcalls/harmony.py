"""Harmony's layout: a reply is a series of messages, and a header says what each one is.

    <|start|>assistant<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{}<|call|>

Models reorder, repeat and omit the parts of a header, so the parts are read in any order.
"""

import re
from dataclasses import dataclass

from toolcalls.call import Call
from toolcalls.decoders.arguments import read_arguments
from toolcalls.events import FailureKind
from toolcalls.format import Format, Notation
from toolcalls.framing import Closers, mid_sentence
from toolcalls.names import NAME, Declared, resolve
from toolcalls.needles import Needles, constant_needles
from toolcalls.output import Output
from toolcalls.reader import END, Step, TextReader

_START, _CHANNEL, _CONSTRAIN, _MESSAGE, _TO = (
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "to=",
)
_PARTS = (_START, _CHANNEL, _CONSTRAIN, _MESSAGE, _TO)
_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_CHANNELS = ("analysis", "commentary", "final")
_ROLE = "assistant"
_PEOPLE = (_ROLE, "user", "all")
_CONTENT_TYPES = ("json", "JSON", "code")
_LABEL = re.compile(r"[\w./?-]+", re.ASCII)


@dataclass
class _Header:
    position: int
    started: bool = False  # It names the assistant as the author.
    channel: str = ""
    recipient: str | None = None  # As written, unless it is a person.
    name: str = ""  # The tool that the recipient stands for.
    complete: bool = False


class Messages:
    def __init__(self, format: Format, tools: Declared, reader: TextReader, output: Output) -> None:
        self._format = format
        self._tools = tools
        self._reader = reader
        self._output = output
        self._closers = Closers(_ENDS, format, reader, output)
        self._channel = ""

    def start(self) -> Step[None]:
        # The prompt ends inside the first header, unless it has gone on to open the reasoning.
        if not self._output.in_reasoning:
            yield from self._messages(expected=True)

    def fork(self, output: Output) -> "Messages":
        fork = Messages(self._format, self._tools, self._reader, output)
        fork._channel = self._channel
        return fork

    def markers(self, *others: str) -> Needles:
        return constant_needles(*_ENDS, _START, _CHANNEL, *others)

    def may_start_call(self, marker: str) -> bool:
        return bool(self._tools) and marker not in _ENDS

    def read(self, marker: str) -> Step[bool]:
        if marker not in _ENDS:
            return (yield from self._messages(expected=False))
        reader = self._reader
        while (yield from reader.accept_after_space(*_ENDS)):
            pass
        # With no header after it, the marker can still end reasoning, but in an answer it is only mentioned.
        if not (yield from reader.followed_by(*_PARTS, _ROLE, END)) and (
            not self._output.in_reasoning or (yield from mid_sentence(reader))
        ):
            return False
        self._output.section()
        yield from self._messages(expected=True)
        return True

    def end(self) -> None:
        """A message's closer is a token that ends generation, so none is ever missing."""

    def _messages(self, expected: bool) -> Step[bool]:
        """Reads calls, and then the header of a message of text. False if no header is here."""
        found = False
        while header := (yield from self._header(expected or found)):
            found = True
            if not (header.name and self._tools):
                yield from self._open_text(header)
                break
            yield from self._call(header)
        return found

    def _call(self, header: _Header) -> Step[None]:
        call = Call(header.name, header.position, self._tools, self._reader, self._output)
        if not header.complete and (yield from self._reader.peek()):
            call.repair(f"a missing {_MESSAGE}")
        call.end((yield from read_arguments(self._reader, Notation(), call, self._format.boundaries)))
        end = self._reader.position
        yield from self._closers.read()
        if self._format.reasoning_closer in self._reader.since(end):
            self._output.section()

    def _open_text(self, header: _Header) -> Step[None]:
        output = self._output
        self._channel = header.channel
        output.section(reasoning=header.channel == "analysis" and not header.name, framed=not header.complete)
        output.in_answer = header.channel == "final"
        if header.recipient is not None:
            if self._tools:
                output.failure(FailureKind.NAMELESS_MARKUP, header.position, f"no name follows {_TO}")
            output.text(f"{_TO}{header.recipient}{' ' if header.complete else ''}")
        elif not (header.complete or (yield from self._reader.followed_by(END))):
            output.failure(FailureKind.REPAIRED, self._reader.position, f"a missing {_MESSAGE}")

    def _header(self, expected: bool) -> Step[_Header | None]:
        """Reads a header. If the text only mentions or resembles a part of one, reads nothing."""
        header = _Header(self._reader.position)
        while not header.complete and (yield from self._part(header)):
            pass
        if self._is_real(header, expected):
            return header
        self._reader.rewind(header.position)
        return None

    def _is_real(self, header: _Header, expected: bool) -> bool:
        if expected:
            return header.complete or header.started or bool(header.channel) or header.name in self._tools
        if header.name and self._tools:
            return header.complete or header.name in self._tools
        # With no author it must lead on towards the answer. Within the answer, it is quoted like any tag.
        leads_on = self._output.in_reasoning or (header.channel == "final" and self._channel != "final")
        return header.complete and (header.started or leads_on)

    def _part(self, header: _Header) -> Step[bool]:
        reader = self._reader
        part = yield from reader.accept_after_space(*(_PARTS if header.recipient is None else _PARTS[:-1]))
        if part == _MESSAGE:
            header.complete = True
            yield from reader.repeats(_MESSAGE)
        elif part == _TO:
            yield from self._recipient(header)
        elif part == _START:
            header.started |= bool((yield from self._word(_ROLE)))
        elif part == _CHANNEL:
            header.channel = (yield from self._word(*_CHANNELS)) or header.channel
        elif part == _CONSTRAIN:
            yield from self._word(*_CONTENT_TYPES)
        else:
            return (yield from self._label(header))
        return True

    def _word(self, *words: str) -> Step[str]:
        """Reads one of the words, or as much of one as there is before the output is cut."""
        reader = self._reader
        if (yield from reader.ends_within(*words)) and reader.cut:
            return (yield from reader.span(_LABEL))
        return (yield from reader.accept_after_space(*words))

    def _recipient(self, header: _Header) -> Step[None]:
        written = yield from self._reader.span(NAME)
        if written in _PEOPLE and written not in self._tools:
            return
        header.recipient = written
        if (yield from self._reader.peek()) or not self._reader.cut:
            header.name = resolve(written, self._format.namespace, self._tools)

    def _label(self, header: _Header) -> Step[bool]:
        """Reads a role, a channel or a content type that has no marker of its own."""
        reader, start = self._reader, self._reader.position
        if header.name and (yield from reader.accept_after_space(*_CONTENT_TYPES)):
            if (yield from reader.followed_by("{", END)):
                return True
            reader.rewind(start)
        yield from reader.space()
        is_first = start == header.position
        label = yield from (reader.accept(_ROLE, *_CHANNELS) if is_first else reader.span(_LABEL))
        # More of the header follows a label, and that tells it from the first word of a message.
        if label and (yield from reader.followed_by(*_PARTS[1:])):
            header.channel = header.channel or (label if label in _CHANNELS else "")
            return True
        reader.rewind(start)
        return False
