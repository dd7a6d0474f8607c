"""Reads the markers that follow a call, which models omit, repeat and misplace.

The closers that are owed form a stack: the block's, a code fence's, the call's. One that comes also settles
all that were opened inside it. One that never comes is recorded and forgiven, since the call has already been
sent and cannot be taken back.
"""

import re

from toolcalls.events import FailureKind
from toolcalls.format import Format
from toolcalls.output import Output
from toolcalls.reader import END, Step, TextReader

SEPARATORS = (",", ";")

_PUNCTUATION = re.compile(r"[,;})\s]+")


class Closers:
    def __init__(self, closers: tuple[str, ...], format: Format, reader: TextReader, output: Output) -> None:
        self.owed: list[str] = []  # Those that the open block and call have yet to write, outermost first.
        self._closers = closers
        self._format = format
        self._reader = reader
        self._output = output

    def expect(self, *closers: str) -> None:
        for closer in filter(None, closers):
            if closer in self.owed:
                self._missing(closer)
            else:
                self.owed.append(closer)

    def forgive(self) -> None:
        """Stops waiting for what is owed."""
        while self.owed:
            self._missing(self.owed.pop())

    def read(self) -> Step[None]:
        """Reads any number of closers, and spare punctuation before the one that ends the block."""
        repeatable = (*self._closers, "]") if "]" in self.owed else self._closers
        block_is_open = True
        while True:
            if closer := (yield from self._reader.accept_after_space(*repeatable, *self.owed)):
                self._settle(closer)
                block_is_open &= closer != self._format.closer
            elif not (block_is_open and (yield from self._spare_punctuation())):
                return

    def _settle(self, closer: str) -> None:
        """A closer also closes all that was opened inside it."""
        while closer in self.owed:
            if (innermost := self.owed.pop()) != closer:
                self._missing(innermost)

    def _spare_punctuation(self) -> Step[bool]:
        reader, start = self._reader, self._reader.position
        if (yield from reader.at(*self._format.starts)):
            return False
        # Prose may start with punctuation, but not with a bracket that touches the call.
        if not (marks := (yield from reader.accept("}", "]"))):
            marks = (yield from reader.span(_PUNCTUATION)).strip()
            ends = (*self._closers, *self.owed, self._format.opener, END)
            if not marks or not (yield from reader.followed_by(*ends)):
                reader.rewind(start)
                return False
        if marks not in SEPARATORS:
            self._output.failure(FailureKind.REPAIRED, start, "spare punctuation after a call")
        return True

    def _missing(self, closer: str) -> None:
        self._output.failure(FailureKind.REPAIRED, self._reader.position, f"a missing {closer}")


def mid_sentence(reader: TextReader) -> Step[bool]:
    """Whether the text runs on after a marker as a sentence that mentions it would. Reads nothing."""
    start = reader.position
    space = yield from reader.space()
    char = yield from reader.peek()
    reader.rewind(start)
    return bool(char) and "\n" not in space and (bool(space) or not char.isupper())
