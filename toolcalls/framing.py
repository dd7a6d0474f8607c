"""Reads the markers that follow a call, which models omit, repeat and misplace, and others that are framing.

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
_SOURCES = re.compile(r"[0-9 ,:\[\]]+")
_WORDS = re.compile(r"[^\s<>\[\]{}()=]+")
_PROSE_WORDS = 3
# How a sentence goes on that begins by mentioning a marker.
_MENTIONS = tuple(f"{word} " for word in ("is", "means", "marks", "opens", "starts", "and", "or", "token"))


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


def read_aside(reader: TextReader, marker: str, output: Output) -> Step[bool]:
    """Reads a marker that means nothing to the client, such as a citation's. False if it is mentioned."""
    previous = reader.previous()
    reader.skip(marker)
    if marker.endswith(":"):
        if not ((yield from reader.span(_SOURCES)) and (yield from reader.accept(">"))):
            return False
        previous = previous.strip(" \"'")  # No sentence mentions a tag by listing sources.
    return not (output.fences.quoting() or (yield from is_mentioned(reader, previous)))


def read_repeat(reader: TextReader, opener: str, closer: str) -> Step[bool]:
    """Reads a second copy of a value's opener, unless it is the whole value or a sentence's first word."""
    start = reader.position
    if (yield from reader.accept(opener)) and not (yield from reader.at(closer)):
        end = reader.position
        if not ((yield from reader.accept(" ")) and (yield from reader.peek()).islower()):
            reader.rewind(end)
            return True
    reader.rewind(start)
    return False


def is_mentioned(reader: TextReader, previous: str) -> Step[bool]:
    """Whether a marker that came after `previous` is in quotes, or is a word of a sentence. Reads nothing."""
    if previous in ("`", '"', "'"):
        char = yield from reader.peek()
        return char == previous or (previous == "`" and char not in ("{", "\n"))
    if previous != " ":
        return False
    start = reader.position
    space = yield from reader.accept(" ")
    char = yield from reader.peek()
    reader.rewind(start)
    return char in (".", ",", "…") or bool(space and char.islower())


def plain_prose(reader: TextReader, any_case: bool) -> Step[bool]:
    """Whether a sentence starts here, with no markup among its first words. Reads nothing."""
    start = reader.position
    yield from reader.space()
    char = yield from reader.peek()
    words: list[str] = []
    if char.isalpha() and (not char.islower() or (any_case and not (yield from reader.at(*_MENTIONS)))):
        while len(words) < _PROSE_WORDS and (word := (yield from reader.span(_WORDS))):
            words.append(word)
            yield from reader.accept(" ")
    at_end = bool(words) and (yield from reader.peek()) in ("\n", "")
    reader.rewind(start)
    # One bare word may be a name that the token limit has cut.
    return len(words) == _PROSE_WORDS or (at_end and (len(words) > 1 or words[0][-1] in ".!?。！？"))


def mid_sentence(reader: TextReader) -> Step[bool]:
    """Whether the text runs on after a marker as a sentence that mentions it would. Reads nothing."""
    start = reader.position
    space = yield from reader.space()
    char = yield from reader.peek()
    reader.rewind(start)
    return bool(char) and "\n" not in space and (bool(space) or not char.isupper())
