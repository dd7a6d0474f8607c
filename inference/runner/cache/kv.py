"""Operations on one sequence's mlx-lm cache, whatever kinds of layer it has."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map
from mlx_lm.models.cache import BatchRotatingKVCache, CacheList, KVCache

from inference.runner.cache.footprint import Footprint

Cache = list[Any]  # One item for each layer.


def evaluate(cache: Cache) -> None:
    """Also copies out views, which would keep a whole chunk's or a whole batch's arrays alive."""
    for layer in _layers(cache):
        vars(layer).update(tree_map(_compact, vars(layer)))
    mx.eval([layer.state for layer in cache])


def size(cache: Cache) -> int:
    return array_bytes([layer.state for layer in _layers(cache)])


def array_bytes(tree: Any) -> int:
    leaves = dict(tree_flatten(tree, destination={})).values()
    return sum(leaf.nbytes for leaf in leaves if isinstance(leaf, mx.array))


def can_trim(cache: Cache) -> bool:
    # A chunked cache claims that it can, even once it has dropped its first tokens.
    return all(layer.is_trimmable() and not getattr(layer, "start_position", 0) for layer in _layers(cache))


def can_always_trim(cache: Cache) -> bool:
    return all(isinstance(layer, KVCache) for layer in _layers(cache))


def shared_padding(layer: Any) -> int:
    """How many positions of a batch's sliding window no row uses."""
    windows = (each for each in _layers([layer]) if isinstance(each, BatchRotatingKVCache))
    return max((int(window.left_padding.min()) for window in windows), default=0)


def snapshot(cache: Cache) -> Cache:
    """A copy for keeping. It shares memory with the original until either is written to."""
    kept = copy.deepcopy(cache)
    evaluate(kept)
    return kept


def restore(kept: Cache, surplus: int) -> Cache:
    """A copy for carrying on from, without the last `surplus` tokens."""
    cache = copy.deepcopy(kept)
    for layer in _layers(cache) if surplus else ():
        layer.trim(surplus)
        if isinstance(layer, KVCache) and not layer.empty():
            # Otherwise the first write would copy all that was trimmed off.
            layer.keys, layer.values = layer.keys_and_values()
    return cache


def footprint(cache: Cache) -> Footprint:
    """Measured on a cache that holds a few tokens."""
    fixed_bytes = 0
    token_bytes: Counter[int | None] = Counter()
    for layer in _layers(cache):
        keys = getattr(layer, "keys", None)
        if isinstance(keys, mx.array):
            token_bytes[getattr(layer, "max_size", None)] += size([layer]) // keys.shape[-2]
        else:
            fixed_bytes += size([layer])
    return Footprint(fixed_bytes, dict(token_bytes))


def _compact(value: Any) -> Any:
    return mx.contiguous(value) if isinstance(value, mx.array) else value


def _layers(cache: Cache) -> Iterator[Any]:
    for layer in cache:
        if isinstance(layer, CacheList):
            yield from _layers(list(layer.caches))
        else:
            yield layer
