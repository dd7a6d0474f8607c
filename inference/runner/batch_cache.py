"""The cache that BatchGenerator is handed: all layers behind the interface of one."""

from typing import Self

from inference.runner.kv import Cache


class BatchCache:
    """Merges and pads caches only while there are two rows or more.

    A lone sequence keeps its own cache. That spares it the attention mask and several copies of its KV, and
    lets a model whose caches cannot merge use the same loop.
    """

    def __init__(self, layers: Cache, rows: int = 1) -> None:
        self.layers = layers
        self._rows = rows

    @classmethod
    def merge(cls, singles: list[Self]) -> Self:
        if len(singles) == 1:
            return singles[0]
        by_layer = zip(*(single.layers for single in singles), strict=True)
        return cls([caches[0].merge(caches) for caches in by_layer], len(singles))

    def extend(self, other: Self) -> None:
        self.layers = self._merged()
        for ours, theirs in zip(self.layers, other._merged(), strict=True):
            ours.extend(theirs)
        self._rows += other._rows

    def extract(self, row: int) -> "BatchCache":
        return self if self._rows == 1 else BatchCache([layer.extract(row) for layer in self.layers])

    def filter(self, keep: list[int]) -> None:
        if len(keep) == 1:
            self.layers = self.extract(keep[0]).layers
        elif len(keep) < self._rows:
            for layer in self.layers:
                layer.filter(keep)
        self._rows = len(keep)

    def _merged(self) -> Cache:
        return [layer.merge([layer]) for layer in self.layers] if self._rows == 1 else self.layers
