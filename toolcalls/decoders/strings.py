"""Reads quoted strings, and writes what stands between the quotes as it would in JSON."""

import json
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring

from toolcalls.call import Target
from toolcalls.needles import Needles
from toolcalls.reader import END, Step, TextReader

QUOTES = ('"', "'")
FENCE = "```"
TRIPLE_QUOTES = ('"""', "'''")
ESCAPED_QUOTE = '\\"'  # Encloses the strings of a value that was escaped once too often.

# Whether the quote that has just been read ends its string, given how many did not. Reads nothing.
Closes = Callable[[int], Step[bool]]

_INNER_QUOTE = "\\\\" + ESCAPED_QUOTE
_DRIVE = re.compile("[A-Za-z]:")
_CONTROLS = [chr(code) for code in range(0x20)]
_SPECIALS = {quote: Needles([quote, '"', "\\", *_CONTROLS]) for quote in (*QUOTES, *TRIPLE_QUOTES)}
_SPECIALS[ESCAPED_QUOTE] = Needles([_INNER_QUOTE, ESCAPED_QUOTE, '"', "\\", *_CONTROLS])
_JSON_ESCAPES = frozenset('"\\/bfnrt')
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")
_JSON_CODE_LENGTHS = {"u": 4}
_PYTHON_CODE_LENGTHS = {"x": 2, "u": 4, "U": 8}


def escape(text: str) -> str:
    """The text as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


def read_string(
    reader: TextReader, quote: str, target: Target, python: bool = False, closes: Closes | None = None
) -> Step[bool]:
    """Reads from after the opening quote to after the closing one. False if the output ends first."""
    code_lengths = _PYTHON_CODE_LENGTHS if python or quote == "'" else _JSON_CODE_LENGTHS
    start, is_path, inner_quotes = reader.position, False, 0
    while special := (yield from reader.until(_SPECIALS[quote], target.write)):
        after_drive = special == "\\" and reader.position == start + 2 and _DRIVE.match(reader.since(start))
        reader.skip(special)
        if special == quote:
            if not closes or (yield from closes(inner_quotes)):
                return True
            inner_quotes += 1
            target.repair("a quote inside a string")
            target.write(escape(quote))
        elif special == _INNER_QUOTE:
            target.write(ESCAPED_QUOTE)
        elif special == "\\":
            if is_path and (yield from _inner_quote(reader, quote)):
                target.write(escape(quote))
                continue
            sequence = None if is_path else (yield from _escape_sequence(reader, code_lengths, target))
            is_path |= sequence is None and bool(after_drive)
            target.write(sequence or "\\\\")
        else:
            if special != '"' and quote not in TRIPLE_QUOTES:
                target.repair("a raw control character in a string")
            target.write(escape(special))
    return False


def _inner_quote(reader: TextReader, quote: str) -> Step[bool]:
    """Reads a quote after a path's backslash, unless it ends the path, as that of a folder does."""
    start = reader.position
    if (yield from reader.accept(quote)) and not (yield from reader.followed_by(*",:}])", END)):
        return True
    reader.rewind(start)
    return False


def _escape_sequence(reader: TextReader, code_lengths: dict[str, int], target: Target) -> Step[str | None]:
    """Reads what follows a backslash. If that is no escape, reads nothing and returns None."""
    start = reader.position
    letter = yield from reader.peek()
    reader.skip(letter)
    if letter in _JSON_ESCAPES or not letter:
        return "\\" + letter
    if letter == "'":
        if code_lengths is _JSON_CODE_LENGTHS:
            target.repair("an unknown escape")
        return letter
    if length := code_lengths.get(letter):
        digits = ""
        while len(digits) < length and (digit := (yield from reader.peek())) in _HEX_DIGITS:
            reader.skip(digit)
            digits += digit
        if len(digits) == length and int(digits, 16) <= sys.maxunicode:
            return f"\\u{digits}" if letter == "u" else json.dumps(chr(int(digits, 16)))[1:-1]
        if not (yield from reader.peek()):
            return "\\" + reader.since(start)
    # A regular expression or a Windows path: the backslash is meant as itself.
    reader.rewind(start)
    target.repair("an unknown escape")
    return None


@lru_cache(maxsize=64)  # Bounded, since the tails follow the output's brackets.
def _raw_needles(*needles: str) -> Needles:
    return Needles(needles)


def read_raw_string(
    reader: TextReader,
    quote: str,
    target: Target,
    closes: Callable[[], Step[bool]],
    tails: tuple[str, ...] = (),
) -> Step[bool]:
    """Like `read_string`, where nothing is escaped.

    A quote is data unless it `closes`. The string also ends before any of the `tails`, if the reply ends with
    that.
    """
    needles = _raw_needles(quote, *tails)
    while needle := (yield from reader.until(needles, lambda text: target.write(escape(text)))):
        start = reader.position
        reader.skip(needle)
        if needle == quote:
            if (yield from closes()):
                return True
        elif (yield from reader.followed_by(END)) and not reader.cut:
            reader.rewind(start)
            target.repair(f"a missing {quote}")
            return True
        target.write(escape(needle))
    return False
