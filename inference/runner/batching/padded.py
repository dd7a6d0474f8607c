"""mlx-lm's own way to batch, for the models that `GroupedCache` cannot serve.

Every row is padded to the longest, and the whole batch's KV is copied when a row joins or leaves.
"""

from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import BatchRotatingKVCache

from inference.runner.cache import kv, quantized
from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.cache.kv import Cache


class PaddedCache:
    """Merges and pads caches only while there are two rows or more.

    A lone sequence keeps its own cache. That spares it the attention mask and several copies of its KV, and
    lets a model whose caches cannot merge use the same loop.
    """

    def __init__(self, network: Any) -> None:
        self._network = network
        self.layers: Cache = []
        self._rows = 0

    def add(self, caches: list[Cache], lengths: list[int], shifts: list[int] | None = None) -> None:
        assert not any(shifts or ()), "A model that shifts positions must batch by group."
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

    def forward(self, tokens: mx.array) -> mx.array:
        logits: mx.array = self._network(tokens[:, None], cache=quantized.readable(self.layers))
        return logits[:, -1]

    def evaluate(self) -> None:
        kv.evaluate(self.layers)


def _merged(caches: list[Cache]) -> Cache:
    return [layers[0].merge(layers) for layers in zip(*caches, strict=True)]


def _filtered(layer: Any, rows: list[int]) -> Any:
    layer.filter(rows)
    windows = (each for each in kv.layers([layer]) if isinstance(each, BatchRotatingKVCache))
    if all(int(window.left_padding.min()) < KV_BLOCK for window in windows):
        return layer
    # A sliding window stays as wide as the longest sequence that was ever in it.
    singles = [layer.extract(row) for row in range(len(rows))]
    return singles[0].merge(singles)
