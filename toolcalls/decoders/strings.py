"""Reads quoted strings, and writes what stands between the quotes as it would in JSON."""

import json
import sys

from toolcalls.call import Target
from toolcalls.needles import Needles, constant_needles
from toolcalls.reader import END, Reader, Step

QUOTES = ('"', "'")
TRIPLE_QUOTES = ('"""', "'''")

_CONTROLS = [chr(code) for code in range(0x20)]
_SPECIALS = {quote: Needles([quote, '"', "\\", *_CONTROLS]) for quote in (*QUOTES, *TRIPLE_QUOTES)}
_JSON_ESCAPES = frozenset('"\\/bfnrt')
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")
_JSON_CODE_LENGTHS = {"u": 4}
_PYTHON_CODE_LENGTHS = {"x": 2, "u": 4, "U": 8}
_encode = json.JSONEncoder(ensure_ascii=False).encode


def escape(text: str) -> str:
    """The text as it stands inside a JSON string."""
    return _encode(text)[1:-1]


def read_string(reader: Reader, quote: str, target: Target, python: bool = False) -> Step[bool]:
    """Reads from after the opening quote to after the closing one. False if the output ends first."""
    code_lengths = _PYTHON_CODE_LENGTHS if python or quote != '"' else _JSON_CODE_LENGTHS
    while special := (yield from reader.until(_SPECIALS[quote], target.write)):
        reader.skip(special)
        if special == quote:
            return True
        if special == "\\":
            target.write((yield from _escape_sequence(reader, code_lengths, target)))
            continue
        if special != '"' and quote not in TRIPLE_QUOTES:
            target.repair("a raw control character in a string")
        target.write(escape(special))
    return False


def _escape_sequence(reader: Reader, code_lengths: dict[str, int], target: Target) -> Step[str]:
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
    return "\\\\"


def read_raw_string(reader: Reader, quote: str, target: Target, followers: tuple[str, ...]) -> Step[bool]:
    """Like `read_string`, where nothing is escaped: a quote is data unless one of `followers` is next."""
    while (yield from reader.until(constant_needles(quote), lambda text: target.write(escape(text)))):
        reader.skip(quote)
        if (yield from reader.followed_by(*followers, END)):
            return True
        target.write(escape(quote))
    return False
