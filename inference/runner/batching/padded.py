"""mlx-lm's own way to batch, for the models that `GroupedBatch` cannot serve. Each row is fed one token.

Every row is padded to the longest, and the whole batch's KV is copied when a row joins or leaves.
"""

from collections.abc import Collection
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import BatchRotatingKVCache

from inference.runner.batching.grouped import Output
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv, quantized
from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.fusion.selection import Selection


class PaddedBatch:
    """Merges and pads caches only while there are two rows or more.

    A lone sequence keeps its own cache. That spares it the attention mask and several copies of its KV, and
    lets a model whose caches cannot merge use the same loop.
    """

    def __init__(self, network: Any, selection: Selection) -> None:
        self.set_aside: set[Row] = set()  # Taken out of the batch, and pinning its arrays until evaluated.
        self._network = network
        self._selection = selection
        self._rows: list[Row] = []  # Those that are merged.
        self._merged: kv.Cache = []

    def forward(self, feeds: dict[Row, Feed], tokens: mx.array, *, starts_early: bool = False) -> Output:
        self.release([row for row in self._rows if row not in feeds])
        self.set_aside -= feeds.keys()
        if len(feeds) > 1 and (joining := [row for row in feeds if row not in self._rows]):
            self._merge(joining)
        given = list(feeds)
        rows = self._rows or given
        inputs = tokens if rows == given else tokens[mx.array(list(map(given.index, rows)))]
        cache = quantized.readable(self._merged or rows[0].cache)
        with self._selection.selected([row.adapter for row in rows]):
            logits: mx.array = self._network(inputs[:, None], cache=cache)[:, -1]
        for row in rows:
            row.length += 1
        return Output(logits if rows == given else logits[mx.array(list(map(rows.index, given)))], {})

    def release(self, rows: Collection[Row]) -> None:
        """Makes sure that these rows have their own arrays."""
        kept = [at for at, row in enumerate(self._rows) if row not in rows]
        if len(kept) == len(self._rows):
            return
        kept = kept if len(kept) > 1 else []
        for at, row in enumerate(self._rows):
            if at not in kept:
                row.replace_cache([layer.extract(at) for layer in self._merged])
                self.set_aside.add(row)
        self._rows = [self._rows[at] for at in kept]
        self._merged = [_filtered(layer, kept) for layer in self._merged] if kept else []

    def state(self) -> list[object]:
        return [layer.state for layer in self._merged]

    def _merge(self, rows: list[Row]) -> None:
        merged = [layers[0].merge(layers) for layers in zip(*(row.cache for row in rows), strict=True)]
        if self._rows:
            for ours, theirs in zip(self._merged, merged, strict=True):
                ours.extend(theirs)
        else:
            self._merged = merged
        self._rows += rows
        for row in rows:
            row.replace_cache([])


def _filtered(layer: Any, rows: list[int]) -> Any:
    layer.filter(rows)
    windows = (each for each in kv.layers([layer]) if isinstance(each, BatchRotatingKVCache))
    if all(int(window.left_padding.min()) < KV_BLOCK for window in windows):
        return layer
    # A sliding window stays as wide as the longest sequence that was ever in it.
    singles = [layer.extract(row) for row in range(len(rows))]
    return singles[0].merge(singles)
