"""Takes a sequence's cache apart for keeping, and puts it together again.

Full attention, quantized or not, has a row for each token, and a row never changes. So rows can be cut
anywhere, and shared by all prompts that begin alike. A sliding window or a recurrent state is good for one
position only. A snapshot holds those layers: it is a cache whose rows are left out.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.cache import kv

# By "LAYER.keys.PART" or "LAYER.values.PART". Tokens run along the last axis but one.
Rows = dict[str, mx.array]

# Copies are made this much at a time, and their sources freed, so that a long context is never held twice.
COPY_BYTES = 256 * 2**20


def rows_of(cache: kv.Cache) -> Rows:
    """They may run on past the last token."""
    return {
        f"{index}.{side}.{part}": array
        for index, layer in enumerate(kv.layers(cache))
        if _has_rows(layer) and not layer.empty()
        for side, held in (("keys", layer.keys), ("values", layer.values))
        for part, array in enumerate([held] if isinstance(held, mx.array) else held)
    }


def has_row_each(cache: kv.Cache, tokens: int) -> bool:
    """False for a model that adds or pools positions, whose rows cannot be cut by token."""
    return all(layer.empty() or layer.offset == tokens for layer in filter(_has_rows, kv.layers(cache)))


def drop_rows(cache: kv.Cache) -> None:
    for layer in filter(_has_rows, kv.layers(cache)):
        layer.keys = layer.values = None


def snapshot_of(cache: kv.Cache) -> kv.Cache:
    snapshot = copy.deepcopy(cache)
    drop_rows(snapshot)
    kv.submit(kv.compact(snapshot))
    return snapshot


def revive(cache: kv.Cache, layers: list[dict[str, Any]]) -> kv.Cache:
    """Makes a snapshot of a new cache, given the attributes of each layer."""
    for layer, attributes in zip(kv.layers(cache), layers, strict=True):
        vars(layer).update(attributes)
    return cache


def assemble(cache: kv.Cache, rows: Rows, length: int) -> kv.Cache:
    """Puts rows into a new cache, or into a copy of a snapshot."""
    for index, layer in enumerate(kv.layers(cache)):
        if f"{index}.keys.0" in rows:
            layer.keys, layer.values = (_side(rows, f"{index}.{side}") for side in ("keys", "values"))
            layer.offset = length
    return cache


def cut(rows: Rows, start: int, end: int) -> Rows:
    """A copy, since a view would keep the whole alive. It costs nothing until it is evaluated."""
    return {name: mx.contiguous(array[..., start:end, :]) for name, array in rows.items()}


def join(parts: Sequence[Rows], length: int, room: int = 0) -> Rows:
    """The first `length` rows of them all, then `room` more. It costs nothing until it is evaluated."""
    joined = {}
    for name in parts[0]:
        *whole, last = (part[name] for part in parts)
        rest = length - sum(array.shape[-2] for array in whole)
        zeros = [mx.zeros((*last.shape[:-2], room, last.shape[-1]), last.dtype)] if room else []
        joined[name] = mx.contiguous(mx.concatenate([*whole, last[..., :rest, :], *zeros], axis=-2))
    return joined


def evaluate(parts: Sequence[Rows]) -> None:
    due: list[mx.array] = []
    size = 0
    for name in parts[0] if parts else ():
        arrays = [part[name] for part in parts]
        due += arrays
        size += size_of(arrays)
        if size >= COPY_BYTES:
            mx.eval(due)
            due, size = [], 0
    kv.submit(due)


def rows_fit(rows: Rows, count: int, blank: kv.Cache) -> bool:
    """Whether these are `count` rows of the model whose empty cache is `blank`."""
    wanted = {
        name: (each.dtype, (*each.shape[:-2], count, each.shape[-1])) for name, each in rows_of(blank).items()
    }
    return wanted == {name: (each.dtype, each.shape) for name, each in rows.items()}


def snapshot_fits(snapshot: kv.Cache, length: int, blank: kv.Cache) -> bool:
    """The same for a snapshot after `length` tokens. Any size will do along the axis where tokens go."""
    for layer, empty in zip(kv.layers(snapshot), kv.layers(blank), strict=True):
        if isinstance(empty, kv.ATTENTION) and layer.offset != length:
            return False
        if isinstance(empty, (*kv.ATTENTION, ArraysCache)) and not _has_rows(empty):
            for array, like in zip(*(kv.arrays_in(kv.arrays(each)) for each in (layer, empty)), strict=True):
                sizes = zip(array.shape, like.shape, strict=True)
                if array.dtype != like.dtype or any(wanted not in (0, size) for size, wanted in sizes):
                    return False
    return True


def size_of(arrays: Iterable[mx.array]) -> int:
    return sum(array.nbytes for array in arrays)


def _has_rows(layer: Any) -> bool:
    return isinstance(layer, kv.FULL_ATTENTION)


def _side(rows: Rows, name: str) -> Any:
    """Quantized keys or values are three arrays: the numbers, their scales and their biases."""
    return tuple(rows[f"{name}.{part}"] for part in range(3)) if f"{name}.1" in rows else rows[f"{name}.0"]
