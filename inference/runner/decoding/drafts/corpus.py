"""Tokens that can be searched for what followed a phrase, in a time that does not depend on their number.

One hash table holds, for phrases of a few lengths, the place after the latest occurrence. A slot is simply
overwritten, so a place that it gives must be checked; another length, or the next token, makes up for a loss.
Hashing is one matrix product, so a prompt of 100,000 tokens is indexed in milliseconds.
"""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PHRASES = (16, 8, 4, 2, 1)
CONTEXT = max(PHRASES)
GAP = -1  # Between texts. No draft runs past it.
SLOTS_A_TOKEN = 8
INDEX_EVERY = 8  # Tokens. Indexing a few costs no more than one.

# A column for each length of phrase, with odd random multipliers for that many of the last tokens.
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=(CONTEXT, len(PHRASES))) * 2 + 1
_MULTIPLIERS *= np.arange(CONTEXT, 0, -1)[:, None] <= np.array(PHRASES)


def hashes(tail: list[int]) -> list[int]:
    """Of the phrases that the last CONTEXT tokens end with, longest first."""
    found: list[int] = (np.array(tail) @ _MULTIPLIERS >> 32).tolist()
    return found


class Corpus:
    def __init__(self, tokens: Iterable[int] = ()) -> None:
        self.tokens = array("q", [GAP] * CONTEXT)
        self.tokens.extend(tokens)
        self._table = np.zeros(0, np.int32)
        self._indexed = CONTEXT

    def places(self, phrases: list[int]) -> list[int]:
        """Where each of these hashes may last have been followed by a token."""
        if len(self.tokens) - self._indexed >= INDEX_EVERY or not self._table.size:
            self._index()
        table, mask = self._table, self._table.size - 1
        return [place for each in phrases if (place := table.item(each & mask))]

    def shared(self, place: int, tail: list[int]) -> int:
        """How many of the tail's last tokens stand right before this place."""
        count = 0
        while count < CONTEXT and self.tokens[place - count - 1] == tail[-count - 1] != GAP:
            count += 1
        return count

    def _index(self) -> None:
        end = len(self.tokens)
        if self._table.size < end * SLOTS_A_TOKEN:
            self._table = np.zeros(1 << (end * SLOTS_A_TOKEN).bit_length(), np.int32)
            self._indexed = CONTEXT
        if end > self._indexed:
            windows = sliding_window_view(np.array(self.tokens[self._indexed - CONTEXT : end - 1]), CONTEXT)
            slots = windows @ _MULTIPLIERS >> 32 & self._table.size - 1
            self._table[slots.ravel()] = np.arange(self._indexed, end).repeat(len(PHRASES))
            self._indexed = end
