"""Tells a quote that ends a string from one that the model should have escaped.

Commands are full of quotes and brackets, as in `'py -c "f(s='-')"'`. To end the string at the first quote
that a bracket follows would run half of the command, so the text after the bracket decides.
"""

import re
from collections.abc import Callable

from toolcalls.decoders.strings import QUOTES
from toolcalls.names import NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import END, Sink, Step, TextReader, discard

_BRACKETS = re.compile(r"[)\]}]+")


def closes_json(reader: TextReader, quote: str, inner_quotes: int) -> Step[bool]:
    """A quote that seems to end the arguments does not, if another follows their brace."""
    return not (yield from reader.at("}" + quote))


class PythonQuotes:
    """For the string that starts here, within `depth` brackets. A quote can end it only if it `may_close`."""

    def __init__(
        self,
        reader: TextReader,
        quote: str,
        depth: int,
        ends: tuple[str, ...],
        may_close: Callable[[], Step[bool]],
        doubt: Sink,
    ) -> None:
        self._reader = reader
        self._quote = quote
        self._depth = depth
        self._ends = ends
        self._may_close = may_close
        self._doubt = doubt
        self._counted = reader.position
        # What the string has opened itself, up to `_counted`: round brackets, and the other kind of quote.
        self._unclosed = 0
        self._in_quotes = False

    def closes(self, inner_quotes: int) -> Step[bool]:
        reader, start = self._reader, self._reader.position
        if not (yield from self._may_close()):
            return False
        if (yield from reader.peek()) in (")", "]", "}"):
            closes = not (yield from self._goes_on(inner_quotes))
        else:  # At EOS, the quote may only close an inner pair.
            closes = not inner_quotes % 2 or bool((yield from reader.peek()))
        reader.rewind(start)
        if closes and inner_quotes % 2 and self._is_within_code():
            self._doubt("it is unclear which quote ends a string")
        return closes

    def _goes_on(self, inner_quotes: int) -> Step[bool]:
        """Whether text follows the brackets that no call would have there, up to a better closing quote."""
        reader = self._reader
        is_within = inner_quotes and self._is_within_code()
        brackets = yield from reader.span(_BRACKETS)
        if (yield from reader.at(*QUOTES)):
            return bool(inner_quotes) or (yield from self._quote_comes())
        if len(brackets) < self._depth or (yield from reader.followed_by(*self._ends, END)):
            return False
        ends_list = brackets.endswith(")]") and not inner_quotes
        if ends_list or (not is_within and (yield from self._call_follows())):
            return False
        return (yield from self._quote_comes())

    def _is_within_code(self) -> bool:
        text, self._counted = self._reader.since(self._counted), self._reader.position
        self._unclosed += text.count("(") - text.count(")")
        self._in_quotes ^= bool(text.count("'" if self._quote == '"' else '"') % 2)
        return self._unclosed > 0 or self._in_quotes

    def _call_follows(self) -> Step[bool]:
        reader = self._reader
        yield from reader.accept_after_space(",", ";")
        yield from reader.space()
        return bool((yield from reader.span(NAME)) and (yield from reader.at("(")))

    def _quote_comes(self) -> Step[bool]:
        if not self._reader.may_speculate:
            return True
        needles = constant_needles(self._quote + ")", self._quote + ",", *self._ends)
        return (yield from self._reader.until(needles, discard)).startswith(self._quote)
