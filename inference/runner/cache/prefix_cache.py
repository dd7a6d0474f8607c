"""Keeps the KV of earlier prompts and replies, so that a conversation's next turn reads only what is new."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.runner.cache import kv

# A look-up scans one scope's entries, and each entry costs some memory that its arrays do not show.
MAX_ENTRIES_PER_SCOPE = 128
MAX_ENTRIES = 1024

Tokens = NDArray[np.int32]


@dataclass(eq=False, slots=True)
class Entry:
    scope: str
    tokens: Tokens
    cache: kv.Cache
    can_trim: bool
    bytes: int

    def usable(self, tokens: Tokens) -> int:
        """How many of the tokens this entry can stand for."""
        length = min(len(self.tokens), len(tokens))
        differs = self.tokens[:length] != tokens[:length]
        common = int(differs.argmax()) if differs.any() else length
        return common if self.can_trim or common == len(self.tokens) else 0


class PrefixCache:
    """Least recently used entries go first. No look-up crosses a scope."""

    def __init__(self, max_bytes: int) -> None:
        self.bytes = 0
        self._max_bytes = max_bytes
        self._limit = max_bytes
        self._entries: OrderedDict[Entry, None] = OrderedDict()
        self._scopes: dict[str, list[Entry]] = {}

    def fit(self, room: int) -> None:
        """Sheds entries, now and later, to stay within `room` bytes."""
        self._limit = max(min(room, self._max_bytes), 0)
        self._shed()

    def find(self, scope: str, tokens: list[int]) -> tuple[kv.Cache | None, int]:
        """A private copy of the longest known prefix, and its length."""
        entry, length = self._best(scope, np.array(tokens, np.int32))
        if entry is None:
            return None, 0
        self._touch(entry)
        return kv.restore(entry.cache, len(entry.tokens) - length), length

    def keep(self, scope: str, tokens: list[int], cache: kv.Cache) -> None:
        """Remembers a cache that holds exactly these tokens. The caller may go on using it."""
        if not tokens or not self._limit:
            return
        key = np.array(tokens, np.int32)
        known, length = self._best(scope, key)
        if known and length == len(key):
            self._touch(known)
            return
        size = kv.size(cache) + key.nbytes
        if size > self._limit:
            return
        entry = Entry(scope, key, kv.snapshot(cache), kv.can_trim(cache), size)
        for other in list(self._scopes.get(scope, ())):
            if len(other.tokens) <= length and entry.usable(other.tokens) == len(other.tokens):
                self._drop(other)
        self._add(entry)

    def _best(self, scope: str, tokens: Tokens) -> tuple[Entry | None, int]:
        best, longest = None, 0
        for entry in self._scopes.get(scope, ()):
            if len(entry.tokens) > longest and (length := entry.usable(tokens)) > longest:
                best, longest = entry, length
        return best, longest

    def _add(self, entry: Entry) -> None:
        self._entries[entry] = None
        self.bytes += entry.bytes
        neighbours = self._scopes.setdefault(entry.scope, [])
        neighbours.append(entry)
        if len(neighbours) > MAX_ENTRIES_PER_SCOPE:
            self._drop(neighbours[0])
        self._shed()

    def _touch(self, entry: Entry) -> None:
        self._entries.move_to_end(entry)
        self._scopes[entry.scope].remove(entry)
        self._scopes[entry.scope].append(entry)

    def _shed(self) -> None:
        while self.bytes > self._limit or len(self._entries) > MAX_ENTRIES:
            self._drop(next(iter(self._entries)))

    def _drop(self, entry: Entry) -> None:
        del self._entries[entry]
        self.bytes -= entry.bytes
        self._scopes[entry.scope].remove(entry)
        if not self._scopes[entry.scope]:
            del self._scopes[entry.scope]
