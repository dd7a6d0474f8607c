"""Reads Gemma's strings, which stand between two copies of one quote token and have no escapes.

Since the token both opens and closes, a string that loses one runs on over the values after it. Such a string
keeps its call from running.
"""

import re
from collections.abc import Callable
from functools import partial

from toolcalls.call import Target
from toolcalls.decoders.damage import ends_like_marker, holds_marker
from toolcalls.decoders.strings import read_raw_string
from toolcalls.format import Notation
from toolcalls.framing import read_repeat
from toolcalls.reader import Step, TextReader

_NEXT_KEY = re.compile(r",[\[{]*[\w.-]+:")

MayClose = Callable[[], Step[bool]]  # Whether what comes next may follow a string. Reads nothing.


class GemmaStrings:
    def __init__(self, reader: TextReader, notation: Notation, target: Target, ends: tuple[str, ...]) -> None:
        self.hold_marker = False  # Whether any has held a marker as data.
        self._reader = reader
        self._quote = notation.raw_quote
        self._end = notation.raw_end
        self._target = target
        self._markers = (notation.raw_quote, *ends)

    def read(self, brackets: str, may_close: MayClose) -> Step[bool]:
        """Reads from after the opening quote, with `brackets` left to close. False if the output ends."""
        reader, quote, end, start = self._reader, self._quote, self._end, self._reader.position
        if (yield from reader.accept(quote)):
            if (yield from may_close()):
                return True
            reader.rewind(start)
            if (yield from read_repeat(reader, quote, quote)):
                self._target.repair(f"a spare {quote}")
                start = reader.position
        tails = (brackets + end, "}" + end, f"{brackets}\n{end}") if end and brackets else ()
        closes = partial(self._closes, start, may_close)
        if closed := (yield from read_raw_string(reader, quote, self._target, closes, tails)):
            self._check(reader.since(start))
        return closed

    def _closes(self, opened_at: int, may_close: MayClose) -> Step[bool]:
        """Whether the quote that has just been read ends the string. If so, reads any repeat of it."""
        reader, quote, end = self._reader, self._quote, self._reader.position
        if not (yield from reader.accept(quote)):
            return (yield from may_close())
        # The first of two is data if it is all of the string, or the last word of a sentence.
        start = end - len(quote)
        if start > opened_at and not reader.since(start - 1).startswith(" ") and (yield from may_close()):
            self._target.repair(f"a spare {quote}")
            return True
        reader.rewind(end)
        return False

    def _check(self, written: str) -> None:
        quote = self._quote
        text = written.removesuffix(quote).removesuffix(quote)
        has_marker = holds_marker(text, self._markers)
        self.hold_marker |= has_marker
        if written.endswith(quote):
            runs_on: object = has_marker and re.search(rf"(\w:|[\[,]){re.escape(quote)}", written)
        else:
            runs_on = (
                has_marker or _NEXT_KEY.search(text) or ends_like_marker(text.rstrip("]}"), self._markers)
            )
        if runs_on:
            self._target.doubt(f"a string lacks its closing {quote}")
