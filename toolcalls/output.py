"""Turns what the machine reads into events: drops framing whitespace and applies stop strings.

An event cannot be taken back, so three things are held until later text decides them: whitespace after a
marker, line breaks at the end of the reasoning, and content that could still become a stop string. All else
goes out at once. Stop strings apply to content alone, and after one has matched nothing more goes out.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial

from toolcalls.events import CallArguments, CallStart, Content, Event, Failure, FailureKind, Reasoning
from toolcalls.fences import Fences
from toolcalls.needles import Needles

MAX_FAILURES = 32
MAX_DETAIL = 160

# Blank lines or a lone space. The indentation of the first line is text.
_FRAMING_SPACE = re.compile(r"\s*\n| (?=\S)")


class Output:
    def __init__(self, stop: Iterable[str]) -> None:
        self.in_reasoning = False
        self.in_answer = False  # A marker has said that the text is for the user.
        self.has_content = False
        self.calls = 0
        self.unsound_calls = 0  # Those that are cut or malformed, or hold other text.
        self.sections = 0
        self.fences = Fences()
        self.may_stop = True
        self.stop_string: str | None = None
        self._events: list[Event] = []
        self._pieces: list[str] = []  # The text of the next event, which `_kind` will make.
        self._kind: Callable[[str], Event] = Content
        self._arguments_kind = partial(CallArguments, 0)
        self._failures = 0
        stops = list(filter(None, stop))
        self._stops = Needles((), words=stops) if stops else None
        self._possible_stop = ""
        self._has_reasoning = False
        self._gap: list[str] | None = None  # The whitespace since a marker, until something else comes.
        self._newlines = 0  # Those that end the reasoning so far, and may turn out to frame its closer.

    def text(self, text: str) -> None:
        """Adds to the reasoning or to the content, whichever is open."""
        if self._gap is not None:
            self._gap.append(text)
            if text.isspace():
                return
            text, self._gap = "".join(self._gap), None
            # Between two stretches of one kind, the gap is what keeps their words apart.
            goes_on = self._has_reasoning if self.in_reasoning else self.has_content
            if not goes_on and (framing := _FRAMING_SPACE.match(text)):
                text = text[framing.end() :]
        if self.in_reasoning:
            self._reasoning(text)
        else:
            self._content(text)

    def marker(self, *, reasoning: bool = False, framed: bool = True) -> None:
        """Notes a marker, and whether reasoning follows it. If `framed`, whitespace after it may go."""
        self._content("", final=True)
        self.fences.end_line()
        self.in_reasoning = reasoning
        self._newlines = 0
        self._gap = [] if framed else None

    def section(self, *, reasoning: bool = False, framed: bool = True) -> None:
        """Notes a marker that begins or ends the reasoning, the answer or a message."""
        self.marker(reasoning=reasoning, framed=framed)
        self.in_answer = False
        self.sections += 1
        self.fences = Fences()

    @property
    def at_marker(self) -> bool:
        """Whether nothing but whitespace has come since a marker."""
        return self._gap is not None

    def call(self, name: str) -> None:
        self.marker()
        self.in_answer = False
        self._add(CallStart(self.calls, name))
        self._arguments_kind = partial(CallArguments, self.calls)
        self.calls += 1

    def arguments(self, text: str) -> None:
        self._write(self._arguments_kind, text)

    def failure(self, kind: FailureKind, position: int, detail: str) -> None:
        if self._failures < MAX_FAILURES:
            self._failures += 1
            printable = detail[:MAX_DETAIL].encode(errors="replace").decode()
            self._add(Failure(kind, position, printable))

    def cut_call(self, position: int) -> None:
        """It ends the reply, so it is reported however many failures came before."""
        self._add(Failure(FailureKind.CUT_CALL, position, "the output ends inside the arguments"))

    def flush(self) -> None:
        self._write(Reasoning, "\n" * self._newlines)
        self.marker()

    def take(self) -> list[Event]:
        """The events since the last time, with neighbouring pieces of text joined."""
        self._end_pieces()
        events, self._events = self._events, []
        return events

    def _add(self, event: Event) -> None:
        if self.stop_string is None:
            self._end_pieces()
            self._events.append(event)

    def _write(self, kind: Callable[[str], Event], text: str) -> None:
        if text and self.stop_string is None:
            if kind is not self._kind:
                self._end_pieces()
                self._kind = kind
            self._pieces.append(text)

    def _end_pieces(self) -> None:
        if self._pieces:
            self._events.append(self._kind("".join(self._pieces)))
            self._pieces.clear()

    def _reasoning(self, text: str) -> None:
        if body := text.rstrip("\n"):
            self._write(Reasoning, "\n" * self._newlines + body)
            self._newlines, self._has_reasoning = 0, True
        self._newlines += len(text) - len(body)

    def _content(self, text: str, final: bool = False) -> None:
        if text:
            self.has_content = True
            self.fences.add(text)
        if self._stops is None or not (self.may_stop or self._possible_stop):
            self._write(Content, text)
        elif self.stop_string is None:
            text = self._possible_stop + text
            index, stop = self._stops.find(text, 0, final)
            self._write(Content, text[:index])
            self._possible_stop, self.stop_string = text[index:], stop or None
