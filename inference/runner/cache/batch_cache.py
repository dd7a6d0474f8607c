"""The caches of all the sequences in a batch, a row for each."""

from typing import Any

from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.cache.kv import Cache, shared_padding


class BatchCache:
    """Merges and pads caches only while there are two rows or more.

    A lone sequence keeps its own cache. That spares it the attention mask and several copies of its KV, and
    lets a model whose caches cannot merge use the same loop.
    """

    def __init__(self) -> None:
        self.layers: Cache = []
        self._rows = 0

    def add(self, caches: list[Cache]) -> None:
        if self._rows > 1:
            for ours, theirs in zip(self.layers, _merged(caches), strict=True):
                ours.extend(theirs)
        else:
            singles = [self.layers, *caches] if self._rows else caches
            self.layers = _merged(singles) if len(singles) > 1 else singles[0]
        self._rows += len(caches)

    def extract(self, row: int) -> Cache:
        return self.layers if self._rows == 1 else [layer.extract(row) for layer in self.layers]

    def keep(self, rows: list[int]) -> None:
        if len(rows) <= 1:
            self.layers = self.extract(rows[0]) if rows else []
        elif len(rows) < self._rows:
            self.layers = [_filtered(layer, rows) for layer in self.layers]
        self._rows = len(rows)


def _merged(caches: list[Cache]) -> Cache:
    return [layers[0].merge(layers) for layers in zip(*caches, strict=True)]


def _filtered(layer: Any, rows: list[int]) -> Any:
    layer.filter(rows)
    if shared_padding(layer) < KV_BLOCK:
        return layer
    # A sliding window stays as wide as the longest sequence that was ever in it.
    singles = [layer.extract(row) for row in range(len(rows))]
    return singles[0].merge(singles)
