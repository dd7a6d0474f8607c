"""Rewrites the strings, numbers, constants and keys of a literal as JSON.

Where a model has dropped a quote or left one unescaped, what follows decides where a string ends.
"""

import re
from functools import partial
from typing import NamedTuple

from toolcalls.call import Target
from toolcalls.decoders.damage import starts_like_marker
from toolcalls.decoders.gemma_strings import GemmaStrings
from toolcalls.decoders.inner_quotes import PythonQuotes, closes_json
from toolcalls.decoders.spellings import JSON_SCALAR, PYTHON_CONSTANTS, RESPELT, WORD, python_number, respelt
from toolcalls.decoders.strings import (
    ESCAPED_QUOTE,
    FENCE,
    QUOTES,
    TRIPLE_QUOTES,
    escape,
    read_raw_string,
    read_string,
)
from toolcalls.format import Notation
from toolcalls.names import NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import END, Sink, Step, TextReader, discard
from toolcalls.schema import Schema

_PYTHON_PREFIXES = frozenset({"r", "f", "b", "u", "rf", "fr", "rb", "br"})
_BARE_KEY = re.compile(r"[^:=,{}\[\]()<\"']+")
_BARE_VALUE = re.compile(r"[^,{}\[\]()<]+")
_CLOSING_BRACKETS = tuple("}])")
_AFTER_VALUE = (",", *_CLOSING_BRACKETS)


class Place(NamedTuple):
    """Where a scalar stands."""

    brackets: list[tuple[str, str]]  # Each open bracket's closer, in the notation and in JSON.
    keys: dict[int, str]  # The latest key at each depth.
    is_key: bool
    in_arguments: bool  # The outermost bracket is that of a call's arguments.

    @property
    def in_object(self) -> bool:
        return bool(self.brackets) and self.brackets[-1][1] == "}"

    @property
    def is_argument(self) -> bool:
        return self.in_arguments and len(self.brackets) == 1

    def types(self, schema: Schema) -> frozenset[str]:
        """Those that the value here may have."""
        for depth, (_, closer) in enumerate(self.brackets, 1):
            key = self.keys.get(depth, "").strip("\"' ")
            schema = schema.member(key) if closer == "}" else schema.item(0)
        return schema.allowed


class Scalars:
    """Each scalar's first piece goes to `begin`, and the rest to the target."""

    def __init__(
        self, reader: TextReader, notation: Notation, target: Target, ends: tuple[str, ...], begin: Sink
    ) -> None:
        self.in_string = False  # True only if the output has ended inside one.
        # Whether any have come since the last opening bracket. Escaped ones then have no clear meaning.
        self.has_plain_quotes = False
        self.gemma_strings = GemmaStrings(reader, notation, target, ends)
        self._reader = reader
        self._notation = notation
        self._target = target
        self._ends = ends
        self._begin = begin
        prefixes = "rfbuRFBU" if notation.python else ""
        self._string_initials = {*QUOTES, "\\", *notation.raw_quote[:1], *prefixes}

    def read(self, char: str, place: Place) -> Step[bool]:
        """Reads the scalar that starts with `char`, or nothing."""
        start = self._reader.position
        if char in self._string_initials:
            if (yield from self._string(char, place)):
                return True
            self._reader.rewind(start)
        if text := (yield from (self._bare_key() if place.is_key else self._bare_value(place))):
            self._begin(text)
        else:
            self._reader.rewind(start)
        return bool(text)

    def lacks_opener(self, place: Place) -> Step[bool]:
        """Whether a bracket is just the start of a string that has only its closing quote. Reads nothing."""
        if not (self._notation.raw_quote and place.is_argument and self._wants_string(place)):
            return False
        start = self._reader.position
        found = yield from self._closing_quote(place, start)
        self._reader.rewind(start)
        return found

    def key_follows(self, place: Place) -> Step[bool]:
        """Whether a declared key and its colon come next. Reads nothing."""
        start, schema = self._reader.position, self._target.schema
        key = (yield from self._next_key()) if place.in_object else ""
        self._reader.rewind(start)
        return bool(key) and (schema.declares(key) if place.is_argument else schema.mentions(key))

    def item_follows(self) -> Step[bool]:
        """Whether a brace that has just been read opens a set, and no dict. Reads nothing."""
        reader, start = self._reader, self._reader.position
        trial = Scalars(reader, self._notation, Target(discard, discard), self._ends, discard)
        yield from reader.space()
        char = yield from reader.peek()
        found = yield from trial.read(char, Place([], {}, is_key=False, in_arguments=False))
        found = char == "(" or (found and (yield from reader.followed_by(",", "}")))
        reader.rewind(start)
        return found

    def _wants_string(self, place: Place) -> bool:
        return not place.is_key and place.types(self._target.schema) == {"string"}

    def _next_key(self) -> Step[str]:
        reader, bare = self._reader, self._notation.bare_keys
        yield from reader.space()
        quote = yield from reader.accept(*QUOTES)
        key = yield from reader.span(NAME)
        is_whole = (yield from reader.accept(quote)) if quote else bare
        return key if is_whole and (yield from reader.followed_by(":", "=" if bare else "")) else ""

    def _string(self, char: str, place: Place) -> Step[bool]:
        reader, notation, target = self._reader, self._notation, self._target
        if notation.python and char != "\\":
            prefix = "" if char in QUOTES else (yield from reader.span(NAME)).lower()
            if prefix and prefix not in _PYTHON_PREFIXES:
                return False
            if not (quote := (yield from reader.accept(*TRIPLE_QUOTES, *QUOTES))):
                return False
            self.has_plain_quotes = True
            if prefix.strip("r"):
                target.repair("a string prefix")
            body = self._python_string(quote, place, is_raw="r" in prefix)
        elif char in QUOTES:
            reader.skip(char)
            self.has_plain_quotes = True
            if notation.raw_quote or char != '"':
                target.repair("the wrong kind of quotes")
            # Arguments that quotes or a fence enclose do have a quote after their brace.
            may_be_last = place.is_argument and not place.is_key and FENCE not in self._ends
            body = read_string(
                reader, char, target, closes=partial(closes_json, reader, char) if may_be_last else None
            )
        elif notation.raw_quote and (yield from reader.accept(notation.raw_quote)):
            brackets = "".join(closer for closer, _ in reversed(place.brackets))
            body = self.gemma_strings.read(brackets, partial(self._closes, place))
        elif not self.has_plain_quotes and (yield from reader.accept(ESCAPED_QUOTE)):
            target.repair("escaped quotes")
            body = read_string(reader, ESCAPED_QUOTE, target)
        else:
            return False
        self._begin('"')
        self.in_string = not (yield from body)
        if not self.in_string:
            target.write('"')
            if notation.raw_quote and char in QUOTES and (yield from reader.accept(notation.raw_quote)):
                target.repair(f"a spare {notation.raw_quote}")
        return True

    def _python_string(self, quote: str, place: Place, is_raw: bool) -> Step[bool]:
        reader, may_close = self._reader, partial(self._closes, place)
        if is_raw:
            return read_raw_string(reader, quote, self._target, may_close)
        quotes = PythonQuotes(reader, quote, len(place.brackets), self._ends, may_close, self._target.doubt)
        return read_string(
            reader, quote, self._target, python=True, closes=quotes.closes if quote in QUOTES else None
        )

    def _closes(self, place: Place) -> Step[bool]:
        follows = yield from self._reader.followed_by(*self._followers(place), END)
        return follows or (yield from self.key_follows(place))

    def _followers(self, place: Place) -> tuple[str, ...]:
        """What may come after a closing quote."""
        own = (":", "=") if place.is_key else (*_AFTER_VALUE, *self._ends)
        return (*own, ":", *_AFTER_VALUE) if self._notation.python else own

    def _bare_key(self) -> Step[str]:
        if not self._notation.bare_keys:
            return ""
        key = (yield from self._reader.span(_BARE_KEY)).strip()
        return f'"{escape(key)}"' if key and (yield from self._reader.at(":", "=")) else ""

    def _bare_value(self, place: Place) -> Step[str]:
        notation, repair = self._notation, self._target.repair
        word = yield from (self._gemma_word(place) if notation.raw_quote else self._reader.span(WORD))
        if notation.raw_quote and (yield from self._reader.accept(notation.raw_quote)):
            repair(f"a missing {notation.raw_quote}")
            if starts_like_marker(word, (notation.raw_quote, *self._ends)):
                self._target.doubt("a damaged marker touches a value")
            return f'"{escape(word)}"' if (yield from self._closes(place)) else ""
        word = word.strip()
        if not word or JSON_SCALAR.fullmatch(word):
            return word
        if constant := PYTHON_CONSTANTS.get(word):
            if not notation.python:
                repair("a Python literal")
            return constant
        if notation.python and (number := python_number(word)):
            if not re.match("-?0[0-9]", word):
                return number
            repair("a leading zero")
            return f'"{word}"' if self._wants_string(place) else number
        if scalar := respelt(word, place.types(self._target.schema)):
            repair(RESPELT)
            return scalar
        if notation.raw_quote and (yield from self._reader.at(*_AFTER_VALUE, *self._ends)):
            repair("a string without quotes")
            return f'"{escape(word)}"'
        return ""

    def _gemma_word(self, place: Place) -> Step[str]:
        """Reads a value that no quote opens, up to a quote that closes it if there is one."""
        reader, start = self._reader, self._reader.position
        word = yield from reader.span(_BARE_VALUE)
        if ":" in word and (scalar := JSON_SCALAR.match(word)):
            reader.rewind(start + scalar.end())
            if (yield from self.key_follows(place)):
                return scalar[0]
            reader.rewind(start + len(word))
        is_plain = JSON_SCALAR.fullmatch(word.strip()) and (yield from reader.peek()) in _CLOSING_BRACKETS
        if not is_plain and (yield from self._closing_quote(place, start)):
            return reader.since(start)
        reader.rewind(start + len(word))
        may_go_on = yield from reader.at(", " if JSON_SCALAR.fullmatch(word) else ",")
        if may_go_on and place.in_object and self._wants_string(place):
            while (yield from self._comma_within_text()):
                yield from reader.span(_BARE_VALUE)
        return reader.since(start)

    def _comma_within_text(self) -> Step[bool]:
        """Reads a comma that neither a key nor a closing bracket follows."""
        reader, start = self._reader, self._reader.position
        if (yield from reader.accept(",")) and not (yield from reader.followed_by(*_AFTER_VALUE, END)):
            key = yield from self._next_key()
            if not key or (reader.since(start).startswith(", ") and not self._target.schema.mentions(key)):
                reader.rewind(start + 1)
                return True
        reader.rewind(start)
        return False

    def _closing_quote(self, place: Place, start: int) -> Step[bool]:
        """Reads up to a quote that comes before the next value does, and opens none."""
        reader, quote = self._reader, self._notation.raw_quote
        while (found := (yield from reader.until(constant_needles(quote, ",", *self._ends), discard))) == ",":
            reader.skip(found)
            after_comma = reader.position
            if not place.in_object:
                return False
            # In a sentence, a word before a colon is no key unless the tool has it.
            if (key := (yield from self._next_key())) and not (
                reader.since(after_comma).startswith(" ")
                and self._wants_string(place)
                and not self._target.schema.declares(key)
            ):
                return False
            reader.rewind(after_comma)
        return found == quote and not reader.since(start).rstrip().endswith((":", "[", ","))
