"""Decides whether arguments that were read from tags are certainly those that the model wrote.

One rule covers slips that no repair knows: a marker in a value is data only in a call whose own markup is
whole, and only if it does not stand where the end of an argument would. Any other call is left unclosed.
"""

import json
import re
from itertools import pairwise

from toolcalls.call import Call, Outcome
from toolcalls.decoders.arguments import read_arguments
from toolcalls.decoders.damage import ends_like_marker, holds_marker, starts_like_marker, without_markers
from toolcalls.decoders.spellings import PYTHON_CONSTANTS
from toolcalls.decoders.strings import QUOTES
from toolcalls.format import Format, Notation
from toolcalls.names import NAME
from toolcalls.needles import constant_needles
from toolcalls.reader import END, Step, TextReader, discard
from toolcalls.schema import types_of

_CLOSING_TAG = re.compile(r"</(?:｜ |[\w:|｜/-])*>?", re.ASCII)
_LOOKED_AT = 80  # How much of the text after a closer tells whether it is a damaged key.


class Audit:
    """Hears of each slip and value in one call, and gives its verdict before the arguments are closed."""

    def __init__(self, reader: TextReader, call: Call, format: Format, markers: tuple[str, ...]) -> None:
        self.used: set[str] = set()
        self.doubt = call.doubt
        self._reader = reader
        self._call = call
        self._format = format
        self._own = markers  # Those that enclose keys and values.
        self._markers = (*format.boundaries, *format.inner_markers, *markers)
        self._is_damaged = False
        self._is_ambiguous = False  # A value holds a marker, or text stands between values.
        self._took_closer = False  # The latest value ends with a closer of the call.
        self._keyless: set[str] = set()  # The types of texts that would be values, had a key been dropped.

    def slip(self, slip: str) -> None:
        self._is_damaged = True
        self._call.repair(slip)

    def is_spare(self, text: str) -> bool:
        """Whether text between arguments is nothing but markers, or one misspelt closer."""
        rest = without_markers(text, self._markers)
        is_misspelt = rest.replace("｜", "").isascii() and any(
            abs(len(rest) - len(closer)) <= 1 and starts_like_marker(rest, [closer])
            for closer in self._format.closers
        )
        return not rest or is_misspelt or bool(_CLOSING_TAG.fullmatch(text))

    def stray(self, text: str) -> None:
        """Takes text that stands between arguments."""
        if self.is_spare(text):
            self.slip("a spare marker")
            return
        if holds_marker(text, self._markers) or "</" in text or self._has_damaged_end(text):
            self.doubt("a value has lost its key")
        self._is_ambiguous = True
        self._call.stray(text)

    def value(self, text: str, *, opened: bool = True, closed: bool = True) -> None:
        """Takes a value as it was written, and whether its own opener and closer were there."""
        self._is_ambiguous |= holds_marker(text, self._markers)
        self._took_closer = text.rstrip().endswith(self._format.closers)
        if (not opened and starts_like_marker(text, self._markers)) or (
            not closed and ends_like_marker(text, self._markers)
        ):
            self.doubt("a damaged marker touches a value")

    def closers_within(self, text: str, opener: str, closer: str, key_end: str) -> None:
        """Looks at what follows each closer that the value has not opened itself."""
        depth = 0
        for before, after in pairwise(text.split(closer)):
            depth += before.count(opener) - 1
            tag = "".join(before.rpartition(self._own[0])[1:]).rstrip()[:_LOOKED_AT]
            # A closer may have changed places with the next key, or with that key's opener.
            if tag.count(key_end) == 1 and tag.endswith(key_end) and self._has_key(tag, key_end):
                self.doubt("a key stands before the closer of the value")
            if depth >= 0 and tag != self._own[0]:
                continue
            depth, start = 0, after.lstrip()[:_LOOKED_AT]
            rest = without_markers(start, self._format.closers)
            if rest[:1] in ('"', "'", "`") and before.endswith(rest[0]):
                continue  # It is quoted.
            if self._has_key(start.partition("\n")[0], key_end) or starts_like_marker(start, self._markers):
                self.doubt("a damaged key follows a value")
                return
            if not after.startswith(" "):
                self._keyless |= _types(after)

    def _has_key(self, text: str, key_end: str) -> bool:
        word = re.search(rf"([\w.-]+)(?:[\"']?\s*{re.escape(key_end)}|[\"'] \w+=)", text)
        return bool(word and self._call.schema.declares(word[1]))

    def read_json(self) -> Step[Outcome]:
        """Reads JSON that stands in place of the tags, unless it is an object that has lost its key."""
        reader, call, start = self._reader, self._call, self._reader.position
        call.repair("JSON in place of tags")
        reader.skip("{")
        yield from reader.accept_after_space(*QUOTES)
        key = yield from reader.span(NAME)
        reader.rewind(start)
        if is_foreign := call.schema.keys and key not in (*call.schema.keys, *call.wrappers):
            call.hold()
        outcome = yield from read_arguments(reader, Notation(), call, self._format.boundaries)
        if is_foreign and not (yield from reader.followed_by(*self._format.boundaries, END)):
            self.doubt("a value has lost its key")
        return outcome

    def verdict(self, *, keys_are_tags: bool) -> Step[None]:
        """Doubts the call if it must. The reader is at the call's end, and stays there.

        With `keys_are_tags`, a key is part of one tag, so that one slip can lose all of it.
        """
        call, start = self._call, self._reader.position
        unused = call.schema.keys - self.used
        may_go_on = unused or not call.schema.keys
        lacks_closer = not (yield from self._reader.at(self._format.call_closer))
        if (self._is_damaged and self._is_ambiguous) or (self._took_closer and lacks_closer):
            self.doubt("a marker is missing, and it is unclear where the values end")
        elif (
            keys_are_tags and self._keyless and any(self._keyless & call.schema.types(key) for key in unused)
        ):
            self.doubt("a value has lost its key")
        elif may_go_on and self._reader.may_speculate and (yield from self._arguments_go_on(keys_are_tags)):
            self.doubt("arguments follow the call's end")
        self._reader.rewind(start)

    def _has_damaged_end(self, text: str) -> bool:
        return starts_like_marker(text, self._markers) or ends_like_marker(text, self._markers)

    def _arguments_go_on(self, keys_are_tags: bool) -> Step[bool]:
        """Whether the marker that ends the call stands in the place of another, in front of an argument."""
        reader, format = self._reader, self._format
        own_closer = format.calls[-1].closer
        marker = yield from reader.accept(own_closer, *format.boundaries)
        yield from reader.space()
        followers = format.boundaries if marker == format.call_closer else format.starts[1:]
        if (yield from reader.at(*followers)) or (yield from reader.ends_within(*followers)):
            return False
        # Where one closer ends both call and block, prose may follow it, and must not be held for long.
        stops = () if own_closer else ("\n",) if keys_are_tags else ("\n", " ")
        start, own = reader.position, sorted(self._own, key=len, reverse=True)
        found = yield from reader.until(constant_needles(*format.closers, *own, *stops), discard)
        words = set(NAME.findall(without_markers(reader.since(start), format.boundaries)))
        if found in stops:
            found = yield from reader.accept_after_space(*own)
        starts_call = found == self._own[0] or (
            marker in format.starts[1:] and not words & self._call.schema.keys
        )
        return found in own and not (words and starts_call)


def _types(text: str) -> set[str]:
    """The types that an untyped value could have."""
    text = text.strip()
    if text[:1] in ("[", "{"):
        return {"string", "array" if text[0] == "[" else "object"}
    try:
        return {"string", *types_of(json.loads(PYTHON_CONSTANTS.get(text, text)))}
    except ValueError:
        return {"string"}
