"""The rows that share an attention call: a `Stack` of short ones, or one row `Alone`.

A row alone keeps mlx-lm's own cache, which is never copied for another row's sake. A stack holds rows whose
caches have the same number of blocks, one above the other, so none takes more memory there than it would
alone. Each writes at its own position, and a mask hides the slots that it has not filled. A sliding window is
a ring: position p lies in slot p modulo the window's width.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.cache import ArraysCache, QuantizedKVCache, RotatingKVCache

from inference.runner.cache import kv
from inference.runner.cache.footprint import capacity


class Context(NamedTuple):
    """What a group's queries attend to in one layer."""

    keys: Any
    values: Any
    mask: mx.array | None


@dataclass(eq=False, slots=True)
class Row:
    cache: kv.Cache  # Without its arrays while the row is in a stack.
    length: int
    shift: int = 0  # From a token's index to its position. Some models give a picture fewer positions.
    slots: int = 0
    count: int = 1  # How many tokens this step feeds it.
    alone_until: int = 0  # A step's number.
    stack: "Stack | None" = None
    layers: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.layers = list(kv.layers(self.cache))

    def make_room(self) -> None:
        """For this step's tokens."""
        if (slots := capacity(self.length + self.count)) == self.slots:
            return
        self.slots = slots
        kv.resize(self.cache, slots)
        for layer in self.layers:
            if isinstance(layer, RotatingKVCache) and self.length <= layer.max_size:
                kv.reallocate(layer, min(slots, layer.max_size))


class Alone:
    def __init__(self, row: Row) -> None:
        self.rows = [row]
        self.layers = row.layers

    def write(self, index: int, keys: mx.array, values: mx.array) -> Context:
        """Keys and values come with the step's tokens along their first axis."""
        layer, count = self.layers[index], keys.shape[0]
        mask = None
        if count > 1:
            window = getattr(layer, "max_size", None)
            earlier = min(layer.offset, window - 1) if window else layer.offset
            mask = create_causal_mask(count, earlier, window)
            keys, values = keys.swapaxes(0, 2), values.swapaxes(0, 2)
        all_keys, all_values = layer.update_and_fetch(keys, values)
        return Context(all_keys, all_values, mask)

    def trim(self, count: int) -> None:
        """Takes the last of this step's tokens out of the attention layers."""
        for layer in self.layers:
            if isinstance(layer, RotatingKVCache):
                # Fed several tokens, a window is left in order, and wide enough for the first of them.
                keys, values = (array[:, :, :-count] for array in kv.arrays(layer))
                layer.state = keys, values, layer.offset - count, layer.keep, layer.max_size, keys.shape[2]
            elif not isinstance(layer, ArraysCache):
                layer.trim(count)


class Stack:
    def __init__(self, rows: list[Row]) -> None:
        self.rows: list[Row] = []
        self.slots = rows[0].slots
        self.layers = [copy.copy(layer) for layer in rows[0].layers]
        self._places: dict[int, tuple[mx.array, int, mx.array]] = {}
        self.extend(rows)

    def extend(self, rows: list[Row]) -> None:
        for index, layer in enumerate(self.layers):
            parts = [kv.arrays(layer)] if self.rows else []
            parts += [_surrender(row.layers[index], self.slots) for row in rows]
            kv.set_arrays(layer, kv.map_arrays(lambda *each: mx.concatenate(list(each)), *parts))
        self.rows = self.rows + rows
        for row in rows:
            row.stack = self

    def release(self, row: Row) -> None:
        """Gives a row its arrays back. Its place stays until `compact`."""
        at = self.rows.index(row)
        for stacked, layer in zip(self.layers, row.layers, strict=True):
            own = kv.map_arrays(lambda array: mx.contiguous(array[at : at + 1]), kv.arrays(stacked))
            kv.set_arrays(layer, own)
            if isinstance(layer, RotatingKVCache):
                end = row.length and (row.length - 1) % layer.max_size + 1
                layer.state = *own, row.length, layer.keep, layer.max_size, end
            elif not isinstance(layer, ArraysCache):
                layer.offset = row.length
        row.stack = None

    def compact(self) -> None:
        kept = [at for at, row in enumerate(self.rows) if row.stack is self]
        if len(kept) < len(self.rows):
            self.rows = [self.rows[at] for at in kept]
            indices = mx.array(kept, mx.int32)
            for layer in self.layers:
                kv.set_arrays(layer, kv.map_arrays(lambda array: array[indices], kv.arrays(layer)))

    def begin_step(self) -> None:
        self._places = {}

    def write(self, index: int, keys: mx.array, values: mx.array) -> Context:
        layer = self.layers[index]
        slots, filled, mask = self._place(kv.allocated(layer))
        new: Any = keys, values
        if isinstance(layer, QuantizedKVCache):
            new = [mx.quantize(each, group_size=layer.group_size, bits=layer.bits) for each in new]

        def write(stored: mx.array, token: mx.array) -> mx.array:
            # Two operations. Indexing by rows and slots would take eleven, for each array of each layer.
            stored[...] = mx.put_along_axis(stored, slots, token, axis=2)
            return stored[:, :, :filled]

        all_keys, all_values = kv.map_arrays(write, kv.arrays(layer), new)
        return Context(all_keys, all_values, mask)

    def _place(self, width: int) -> tuple[mx.array, int, mx.array]:
        """Where this step writes, and what it may read: the same in all layers of one width."""
        if width not in self._places:
            lengths = [row.length for row in self.rows]
            filled = min(max(lengths) + 1, width)
            positions = mx.array(lengths).reshape(-1, 1, 1, 1)
            slots = positions if max(lengths) < width else positions % width
            self._places[width] = slots, filled, mx.arange(filled) <= positions
        return self._places[width]


def _surrender(layer: Any, slots: int) -> Any:
    """Takes a layer's arrays from it, laid out as in a stack."""
    if isinstance(layer, RotatingKVCache):
        width, end = layer.max_size, layer.state[-1]
        if layer.offset > width:
            shift = (layer.offset - min(end, width)) % width
            kv.set_arrays(layer, [mx.roll(array[:, :, -width:], shift, axis=2) for array in kv.arrays(layer)])
        kv.reallocate(layer, min(slots, width))
    taken = kv.arrays(layer)
    kv.set_arrays(layer, [None] * len(taken))
    return taken


Group = Alone | Stack
