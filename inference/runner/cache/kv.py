"""Operations on one sequence's mlx-lm cache, whatever kinds of layer it has."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, QuantizedKVCache, RotatingKVCache

from inference.runner.cache.footprint import Footprint, capacity
from inference.runner.models.weights import on_cpu

Cache = list[Any]  # One item for each layer.
FULL_ATTENTION: tuple[Any, ...] = (KVCache, QuantizedKVCache)
ATTENTION: tuple[Any, ...] = (*FULL_ATTENTION, RotatingKVCache)

GROWTH_TOKENS = 2048  # More than the window of any cache of a model's own kind, so that only growth goes on.


class Window(NamedTuple):
    """A sliding window's `state`, whose fields mlx-lm does not name."""

    keys: mx.array
    values: mx.array
    offset: int
    keep: int  # How many of the first tokens never leave it.
    width: int
    end: int  # The slot after the latest token's.

    @classmethod
    def of(cls, layer: RotatingKVCache) -> "Window":
        return cls(*layer.state)


def submit(*trees: Any) -> None:
    """Has the arrays computed. A GPU does that while Python goes on."""
    (mx.eval if on_cpu() else mx.async_eval)(*trees)


def compact(cache: Cache) -> list[mx.array]:
    """Replaces views, which keep a whole chunk's or batch's arrays alive. Returns all, unevaluated."""
    for layer in layers(cache):
        if type(layer) is RotatingKVCache and not layer.empty():
            _narrow(layer)
        if not isinstance(layer, FULL_ATTENTION):
            vars(layer).update(tree_map(_compact, vars(layer)))
    return arrays_in([layer.state for layer in layers(cache)])


def size(cache: Cache) -> int:
    return array_bytes([layer.state for layer in layers(cache)])


def array_bytes(tree: Any) -> int:
    return sum(array.nbytes for array in arrays_in(tree))


def arrays_in(tree: Any) -> list[mx.array]:
    if isinstance(tree, (list, tuple, dict)):
        items = tree.values() if isinstance(tree, dict) else tree
        return [array for item in items for array in arrays_in(item)]
    return [tree] if isinstance(tree, mx.array) else []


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


def footprint(cache: Cache, read: Callable[[list[int], Cache], object]) -> Footprint:
    """Measured on a cache that holds a few tokens. `read` adds tokens to a cache, and evaluates nothing."""
    fixed_bytes = 0
    token_bytes: Counter[int | None] = Counter()
    for layer in layers(cache):
        if getattr(layer, "keys", None) is not None:
            token_bytes[getattr(layer, "max_size", None)] += size([layer]) // allocated(layer)
        elif not _is_of_own_kind(layer):
            fixed_bytes += size([layer])
    if any(map(_is_of_own_kind, layers(cache))):
        # Nothing says which of such a layer's arrays grow. MLX knows their shapes without computing them.
        longer, sizes = copy.deepcopy(cache), []
        for _ in range(2):
            read([0] * GROWTH_TOKENS, longer)
            sizes.append(size(list(filter(_is_of_own_kind, layers(longer)))))
        token_bytes[None] += -((sizes[0] - sizes[1]) // GROWTH_TOKENS)
        fixed_bytes += max(2 * sizes[0] - sizes[1], 0)
    return Footprint(fixed_bytes, dict(token_bytes))


def _is_of_own_kind(layer: Any) -> bool:
    return not isinstance(layer, (ArraysCache, *ATTENTION)) and getattr(layer, "keys", None) is None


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


def resize(cache: Cache, length: int) -> None:
    """Gives the full-attention layers the room for `length` tokens, in whole blocks, and no more.

    Left to itself, mlx-lm copies a layer for each chunk that it grows by.
    """
    for layer in layers(cache):
        if isinstance(layer, FULL_ATTENTION):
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


def _narrow(layer: RotatingKVCache) -> None:
    """mlx-lm leaves all of the last chunk of prompt in a window, however far that is past its width."""
    window = Window.of(layer)
    if window.keys.shape[-2] > window.width and not window.keep:
        keys, values = (array[..., -window.width :, :] for array in (window.keys, window.values))
        layer.state = window._replace(keys=keys, values=values, end=window.width)


def _compact(value: Any) -> Any:
    return mx.contiguous(value) if isinstance(value, mx.array) else value


def layers(cache: Cache) -> Iterator[Any]:
    for layer in cache:
        if isinstance(layer, CacheList):
            yield from layers(list(layer.caches))
        else:
            yield layer
