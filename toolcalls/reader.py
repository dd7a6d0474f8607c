"""Lets ordinary top-down parsing code read text that has not all arrived.

A step of the parser is a generator. It yields when it needs more text, and is resumed when some has come. No
method here answers until the text makes the answer certain, so no step can tell where a chunk ended.
"""

import io
import re
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from toolcalls.needles import Needles, match

T = TypeVar("T")
Step = Generator[None, None, T]
Sink = Callable[[str], object]

END = "\ud800"  # Among options, the end of the text. It is a surrogate, which no text holds.

WHITESPACE = frozenset(" \t\r\n")  # As JSON defines it.
LINE_BREAKS = ("\n", "\r\n")

_SPACE = re.compile(r"[ \t\r\n]+")
_NOTHING = Needles(())
_REREADS_PER_CHARACTER = 16


class TextReader:
    def __init__(self) -> None:
        self.ended = False
        self.cut = False  # It was ended from outside, not by the model.
        self._all = io.StringIO(newline="")
        # Only a window is kept as a string, so that adding to it takes constant time.
        self._window = ""
        self._offset = 0
        self._index = 0
        self._furthest = 0
        self._reread = 0

    def add(self, text: str) -> None:
        self._all.write(text)
        self._window = self._window[self._index :] + text
        self._offset += self._index
        self._index = 0

    def end(self, cut: bool) -> None:
        self.ended, self.cut = True, cut

    @property
    def position(self) -> int:
        return self._offset + self._index

    @property
    def next(self) -> str:
        """The next character, or "" if it has not come. It is cheaper than `peek`, which waits."""
        return self._window[self._index : self._index + 1]

    @property
    def may_speculate(self) -> bool:
        """False while rewinding has cost too much, which keeps the time linear whatever the text."""
        return self._reread <= _REREADS_PER_CHARACTER * max(self._furthest, self.position)

    def skip(self, text: str) -> None:
        """Moves past text that is known to come next."""
        self._index += len(text)

    def rewind(self, position: int) -> None:
        if (here := self._offset + self._index) == position:
            return
        self._furthest = max(self._furthest, here)
        self._reread += here - position
        if position < self._offset:
            self._all.seek(position)
            self._window, self._offset = self._all.read(), position
        self._index = position - self._offset

    def since(self, position: int) -> str:
        """The text from `position` up to here."""
        if position >= self._offset:
            return self._window[position - self._offset : self._index]
        self._all.seek(position)
        text = self._all.read(self.position - position)
        self._all.seek(0, io.SEEK_END)
        return text

    def reread(self, position: int) -> str:
        """Like `since`, for text of any length. It counts as speculation does."""
        self._reread += self.position - position
        return self.since(position)

    def previous(self) -> str:
        """The character before this one, or "" at the start."""
        return self.since(max(self.position - 1, 0))

    def starts_line(self) -> bool:
        """Whether a line starts here, but for less indentation than makes a code block."""
        return ("\n" + self.since(max(self.position - 4, 0)))[-4:].rstrip(" ").endswith("\n")

    def peek(self) -> Step[str]:
        """The next character, or "" at the end."""
        while self._index == len(self._window) and not self.ended:
            yield
        return self._window[self._index : self._index + 1]

    def at(self, *options: str) -> Step[str]:
        """The first of the options that comes next, or ""."""
        while (option := match(options, self._window, self._index, self.ended)) is None:
            yield
        return option

    def at_needle(self, needles: Needles) -> Step[str]:
        """The needle that comes next, or ""."""
        if not (yield from self.peek()):
            return ""
        while (needle := needles.at(self._window, self._index, self.ended)) is None:
            yield
        return needle

    def accept(self, *options: str) -> Step[str]:
        """Like `at`, and moves past the option."""
        while (option := match(options, self._window, self._index, self.ended)) is None:
            yield
        self._index += len(option)
        return option

    def accept_after_space(self, *options: str) -> Step[str]:
        """Like `accept`, after any whitespace. If no option is there, reads nothing."""
        start = self._offset + self._index
        if not (char := self.next) or char in WHITESPACE:
            yield from self.space()
        if not (option := (yield from self.accept(*options))):
            self.rewind(start)
        return option

    def repeats(self, marker: str) -> Step[bool]:
        """Reads further copies of a marker that has just been read, and says whether there were any."""
        start = self.position
        while (yield from self.accept_after_space(marker)):
            pass
        return self.position > start

    def followed_by(self, *options: str) -> Step[bool]:
        """Whether one of the options comes next, after any whitespace. Reads nothing."""
        if (char := self.next) and char not in WHITESPACE:
            return char in options or bool((yield from self.at(*options)))
        start = self.position
        yield from self.space()
        found = bool((yield from self.at(*options))) if (yield from self.peek()) else END in options
        self.rewind(start)
        return found

    def ends_within(self, *options: str) -> Step[bool]:
        """Whether the text ends here, or part of the way through one of the options."""
        if (yield from self.peek()) and (yield from self.at(*options)):
            return False
        return self.ended and match((*options, END), self._window, self._index, final=False) is None

    def span(self, characters: re.Pattern[str]) -> Step[str]:
        """Reads a run, perhaps empty, of characters. The pattern is one character class and a `+`."""
        start = self._offset + self._index
        while True:
            if run := characters.match(self._window, self._index):
                self._index = run.end()
            if self._index < len(self._window) or self.ended:
                return self.since(start)
            yield

    def space(self) -> Step[str]:
        return self.span(_SPACE)

    def until(self, needles: Needles, sink: Sink) -> Step[str]:
        """Hands text to `sink` as it arrives, up to a needle. Returns that, unread, or "" at the end."""
        while True:
            window, start = self._window, self._index
            self._index, needle = needles.find(window, start, self.ended)
            if self._index > start:
                sink(window[start : self._index])
            if needle or self.ended:
                return needle
            yield

    def rest(self, sink: Sink) -> Step[str]:
        return self.until(_NOTHING, sink)


class Pipe(Generic[T]):
    """Runs a step over text that is pushed to it."""

    def __init__(self, read: Callable[[TextReader], Step[T]]) -> None:
        self._reader = TextReader()
        self._step = self._keep_result(read(self._reader))
        self._result: T

    def write(self, text: str) -> None:
        self._reader.add(text)
        next(self._step, None)

    def close(self, cut: bool) -> T:
        self._reader.end(cut)
        next(self._step, None)
        return self._result

    def _keep_result(self, step: Step[T]) -> Step[None]:
        self._result = yield from step


def discard(text: str) -> None:
    """The sink for text that is only looked through."""
