"""Remembers the tokens of a prompt's segments, so that the next turn tokenizes only what is new.

A tokenizer first splits its text at added tokens, and treats each part by itself. So a text that is split
just before such a token gives the same tokens, segment by segment, as it does whole. Three things hold:

- A segment starts only at a token that the tokenizer is certain to match there, or with the text.
- A segment is remembered for one cache scope, so timing tells nobody what another user has sent.
- All segments together take at most MAX_BYTES. The least recently used go first.
"""

import hashlib
import re
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

MAX_BYTES = 32 * 2**20  # About fifty conversations of 150,000 tokens.
SEGMENT_CHARACTERS = 1_000  # The least in any segment but the last, since each costs a look-up.
_ENTRY_BYTES = 400  # What Python needs for a segment beside its tokens.


class Segment(NamedTuple):
    text: str
    cuts: tuple[int, ...]  # Offsets into the text.


class Encoded(NamedTuple):
    tokens: "array[int]"
    counts: list[int]  # For each of the segment's cuts, how many of its tokens lie wholly before it.


class Segments:
    def __init__(
        self, added_tokens: Iterable[Any], template: str, encode: Callable[[list[Segment]], list[Encoded]]
    ) -> None:
        starts = _certain_tokens(list(added_tokens), template)
        self._start = re.compile("|".join(map(re.escape, starts)) or "(?!)")
        self._encode = encode
        self._known: OrderedDict[tuple[str, bytes, tuple[int, ...]], Encoded] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def encode(self, text: str, cuts: Sequence[int], scope: str) -> tuple[list[int], list[int]]:
        """The tokens, and for each offset in `cuts` from the lowest up, how many lie wholly before it."""
        segments = list(self._split(text, sorted(cuts)))
        keys = [(scope, hashlib.sha256(each.text.encode()).digest(), each.cuts) for each in segments]
        with self._lock:
            found = {key: self._known[key] for key in keys if key in self._known}
        missing = {key: segment for key, segment in zip(keys, segments, strict=True) if key not in found}
        found |= zip(missing, self._encode(list(missing.values())), strict=True)
        with self._lock:
            for key, encoded in found.items():
                self._bytes += 0 if key in self._known else _size(encoded)
                self._known[key] = encoded
                self._known.move_to_end(key)
            while self._bytes > MAX_BYTES:
                self._bytes -= _size(self._known.popitem(last=False)[1])
        tokens, counts = array("i"), list[int]()
        for key in keys:
            counts += [len(tokens) + count for count in found[key].counts]
            tokens += found[key].tokens
        return tokens.tolist(), counts

    def forget(self) -> None:
        with self._lock:
            self._known.clear()
            self._bytes = 0

    def _split(self, text: str, cuts: list[int]) -> Iterator[Segment]:
        start = 0
        while start < len(text):
            found = self._start.search(text, start + SEGMENT_CHARACTERS)
            end = found.start() if found else len(text)
            yield Segment(text[start:end], tuple(cut - start for cut in cuts if start < cut <= end))
            start = end


def _size(encoded: Encoded) -> int:
    return _ENTRY_BYTES + encoded.tokens.itemsize * len(encoded.tokens)


def _certain_tokens(added: list[Any], template: str) -> list[str]:
    """The added tokens that the template may write, and that no neighbouring text can keep from matching."""
    if any(token.single_word for token in added):  # Whether one matches depends on both its neighbours.
        return []
    written = [
        token.content
        for token in added
        if token.content in template and not (token.normalized or token.lstrip or token.content[0].isspace())
    ]
    # A token that began earlier and reached into one of these would be matched in its place.
    initials = {text[0] for text in written}
    tails = {
        token.content[place:]
        for token in added
        for place, letter in enumerate(token.content)
        if place and letter in initials
    }
    return [
        text for text in written if not any(text.startswith(tail) or tail.startswith(text) for tail in tails)
    ]
