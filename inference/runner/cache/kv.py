"""Operations on one sequence's mlx-lm cache, whatever kinds of layer it has."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, QuantizedKVCache, RotatingKVCache

from inference.runner.cache.footprint import Footprint, capacity

Cache = list[Any]  # One item for each layer.
FULL_ATTENTION: tuple[Any, ...] = (KVCache, QuantizedKVCache)
ATTENTION: tuple[Any, ...] = (*FULL_ATTENTION, RotatingKVCache)


def evaluate(cache: Cache) -> None:
    """Also copies out views, which would keep a whole chunk's or a whole batch's arrays alive."""
    for layer in layers(cache):
        if type(layer) is RotatingKVCache and not layer.empty():
            _narrow(layer)
        vars(layer).update(tree_map(_compact, vars(layer)))
    mx.eval([layer.state for layer in cache])


def size(cache: Cache) -> int:
    return array_bytes([layer.state for layer in layers(cache)])


def array_bytes(tree: Any) -> int:
    leaves = dict(tree_flatten(tree, destination={})).values()
    return sum(leaf.nbytes for leaf in leaves if isinstance(leaf, mx.array))


def can_trim(cache: Cache) -> bool:
    # A chunked cache claims that it can, even once it has dropped its first tokens.
    return all(layer.is_trimmable() and not getattr(layer, "start_position", 0) for layer in layers(cache))


def can_always_trim(cache: Cache) -> bool:
    return all(isinstance(layer, FULL_ATTENTION) for layer in layers(cache))


def restore(kept: Cache, surplus: int) -> Cache:
    """A copy for carrying on from, without the last `surplus` tokens."""
    cache = copy.deepcopy(kept)
    for layer in layers(cache) if surplus else ():
        layer.trim(surplus)
    return cache


def footprint(cache: Cache) -> Footprint:
    """Measured on a cache that holds a few tokens."""
    fixed_bytes = 0
    token_bytes: Counter[int | None] = Counter()
    for layer in layers(cache):
        if getattr(layer, "keys", None) is not None:
            token_bytes[getattr(layer, "max_size", None)] += size([layer]) // allocated(layer)
        else:
            fixed_bytes += size([layer])
    return Footprint(fixed_bytes, dict(token_bytes))


def blank(cache: Cache) -> Cache:
    """A cache of no tokens that knows its arrays' shapes. It takes no memory until it is evaluated."""
    empty = copy.deepcopy(cache)
    for layer in layers(empty):
        if isinstance(layer, ArraysCache):
            set_arrays(layer, map_arrays(mx.zeros_like, arrays(layer)))
        elif isinstance(layer, ATTENTION):
            layer.trim(layer.offset)
            set_arrays(layer, map_arrays(lambda array: _zeros(array, 0), arrays(layer)))
    return empty


def resize(cache: Cache, length: int, like: Cache | None = None) -> None:
    """Gives the full-attention layers the room for `length` tokens, in whole blocks, and no more.

    Left to itself, mlx-lm copies a layer for each chunk that it grows by. `like` has the shapes for the
    layers that are still empty.
    """
    for layer, model in zip(layers(cache), layers(like or cache), strict=True):
        if isinstance(layer, FULL_ATTENTION):
            set_arrays(layer, arrays(model if layer.empty() else layer))
            reallocate(layer, capacity(length))


def reallocate(layer: Any, slots: int) -> None:
    """The layer's tokens must lie in its first slots."""

    def resized(array: mx.array) -> mx.array:
        if array.shape[2] >= slots:
            return mx.contiguous(array[:, :, :slots])
        return mx.concatenate([array, _zeros(array, slots - array.shape[2])], axis=2)

    if not layer.empty() and allocated(layer) != slots:
        set_arrays(layer, map_arrays(resized, arrays(layer)))


def allocated(layer: Any) -> int:
    """How many tokens an attention layer has room for."""
    keys = layer.keys if isinstance(layer.keys, mx.array) else layer.keys[0]
    return int(keys.shape[-2])


def arrays(layer: Any) -> Any:
    """A layer's recurrent state, or its keys and values. Quantized, each of those is three arrays."""
    return layer.cache if isinstance(layer, ArraysCache) else (layer.keys, layer.values)


def set_arrays(layer: Any, tree: Any) -> None:
    if isinstance(layer, ArraysCache):
        layer.cache = list(tree)
    else:
        layer.keys, layer.values = tree


def map_arrays(function: Callable[..., Any], *trees: Any) -> Any:
    return tree_map(lambda *leaves: None if leaves[0] is None else function(*leaves), *trees)


def replaced(cache: Cache, items: Iterator[Any]) -> Cache:
    """A cache with the same nesting, whose layers are these."""
    return [
        CacheList(*replaced(list(layer.caches), items)) if isinstance(layer, CacheList) else next(items)
        for layer in cache
    ]


def _zeros(like: mx.array, slots: int) -> mx.array:
    return mx.zeros((*like.shape[:2], slots, *like.shape[3:]), like.dtype)


def _narrow(window: Any) -> None:
    """mlx-lm leaves all of the last chunk of prompt in a window, however far that is past its width."""
    keys, values, offset, keep, width, _ = window.state
    if keys.shape[-2] > width and not keep:
        window.state = keys[..., -width:, :], values[..., -width:, :], offset, keep, width, width


def _compact(value: Any) -> Any:
    return mx.contiguous(value) if isinstance(value, mx.array) else value


def layers(cache: Cache) -> Iterator[Any]:
    for layer in cache:
        if isinstance(layer, CacheList):
            yield from layers(list(layer.caches))
        else:
            yield layer
