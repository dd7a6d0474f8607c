"""One sequence's KV as a batch sees it, and what a pass feeds it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import RotatingKVCache

from inference.runner.cache import kv
from inference.runner.cache.footprint import capacity


@dataclass(frozen=True, slots=True)
class Feed:
    """One row's part in a pass."""

    count: int = 1  # Of tokens.
    logits: int = 1  # How many of the last tokens need logits.
    marks: tuple[int, ...] = ()  # Counts of tokens after which the row's cache will be asked for.

    @property
    def is_prompt(self) -> bool:
        return self.logits < self.count

    @property
    def has_draft(self) -> bool:
        return self.logits > 1


@dataclass(eq=False, slots=True)
class Row:
    cache: kv.Cache  # Without its arrays while the row is in a stack or a padded batch.
    length: int
    reserved: int = 0  # The length that it is known to reach, so that a prompt's KV is allocated once.
    shift: int = 0  # From a token's index to its position. Some models give a picture fewer positions.
    adapter: str = ""  # Its digest.
    slots: int = 0  # The room that `make_room` last gave it. 0 once something else may have changed that.
    alone_until: int = 0  # The number of a pass.
    layers: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.replace_cache(self.cache)

    def replace_cache(self, cache: kv.Cache) -> None:
        self.cache, self.layers = cache, list(kv.layers(cache))

    def compact(self) -> list[mx.array]:
        """Call after a chunk of prompt. Returns its arrays, unevaluated."""
        self.slots = 0
        return kv.compact(self.cache)

    def slots_for(self, count: int) -> int:
        return capacity(max(self.length + count, self.reserved))

    def make_room(self, count: int) -> None:
        if (slots := self.slots_for(count)) == self.slots:
            return
        self.slots = slots
        kv.resize(self.cache, slots)
        for layer in self.layers:
            if isinstance(layer, RotatingKVCache) and self.length <= layer.max_size:
                kv.reallocate(layer, min(slots, layer.max_size))


@dataclass(eq=False, slots=True)
class Run:
    """Several tokens that one pass fed to a row. It can make the row's cache end after any of them.

    That holds whatever the row has been fed since. Full attention only needs its length set. Windows and
    recurrent layers overwrite what they held, so each leaves a function here that restores it.
    """

    row: Row
    start: int  # The row's length before.
    feed: Feed
    rewinds: dict[int, Callable[[Any, int], None]] = field(default_factory=dict)  # By the layer's index.

    def roll_back(self, kept: int) -> None:
        """The row must not be in a stack."""
        self._rewind(self.row.layers, kept)
        self.row.length = self.start + kept

    def cache_at(self, kept: int) -> kv.Cache:
        """Leaves the row as it is. The result shares its arrays."""
        layers = list(map(copy.copy, self.row.layers))
        self._rewind(layers, kept)
        return kv.replaced(self.row.cache, iter(layers))

    def _rewind(self, layers: list[Any], kept: int) -> None:
        for index, layer in enumerate(layers):
            if index in self.rewinds:
                self.rewinds[index](layer, kept)
            else:
                layer.offset = self.start + kept
