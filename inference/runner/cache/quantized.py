"""KV in 8 or 4 bits. Only full attention is quantized: windows and recurrent state do not grow.

A decode step multiplies by the quantized arrays as they are (see batching/kernels.py). A chunk of prompt
instead gets each layer's KV dequantized, for as long as that layer runs. Every model can read that, and a GPU
can use its fused attention, which never holds the scores of a whole chunk against a whole context.
"""

from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import KVCache, QuantizedKVCache

from inference.runner.cache import kv

GROUP_SIZES = (64, 32)  # How many values share a scale. A head's width must be a multiple.


def group_sizes(cache: kv.Cache) -> list[int | None]:
    """For each layer of a cache that holds some tokens. None where it cannot be quantized."""
    return [_group_size(layer) for layer in kv.layers(cache)]


def convert(empty: kv.Cache, sizes: list[int | None], bits: int) -> kv.Cache:
    pairs = zip(kv.layers(empty), sizes, strict=True)
    return kv.replaced(empty, (QuantizedKVCache(size, bits) if size else layer for layer, size in pairs))


def readable(cache: kv.Cache) -> kv.Cache:
    """The same cache, for a model that knows nothing of quantization."""
    layers = (Dequantized(each) if isinstance(each, QuantizedKVCache) else each for each in kv.layers(cache))
    return kv.replaced(cache, layers)


def dequantize(parts: Any, layer: QuantizedKVCache) -> mx.array:
    packed, scales, biases = parts
    return mx.dequantize(packed, scales, biases, group_size=layer.group_size, bits=layer.bits)


class Dequantized:
    """Has no `bits`, by which mlx-lm tells a quantized cache."""

    def __init__(self, layer: QuantizedKVCache) -> None:
        self._layer = layer
        self.make_mask = layer.make_mask

    @property
    def offset(self) -> int:
        return int(self._layer.offset)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, ...]:
        self._layer.update_and_fetch(keys, values)
        return self.keys_and_values()

    def keys_and_values(self) -> tuple[mx.array, ...]:
        return tuple(dequantize(parts, self._layer) for parts in self._layer.keys_and_values())


def _group_size(layer: Any) -> int | None:
    if type(layer) is not KVCache or layer.empty():
        return None
    widths = [array.shape[-1] for array in kv.arrays(layer)]
    return next((size for size in GROUP_SIZES if all(each and each % size == 0 for each in widths)), None)
