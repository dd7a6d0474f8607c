"""The rows that share an attention call: a `Stack` of short ones, or one row `Alone`.

A row alone keeps mlx-lm's own cache, which is never copied for another row's sake. A stack holds rows whose
caches have the same number of blocks, one above the other, so none takes more memory there than it would
alone. Each writes at its own position, and a mask hides the slots that it has not filled. A sliding window is
a ring: position p lies in slot p modulo the window's width.

Masks are the same in all layers of one width, so each is made once for a pass.
"""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.cache import ArraysCache, QuantizedKVCache, RotatingKVCache

from inference.runner.batching.rows import Row, Run
from inference.runner.cache import kv


class Mask:
    """Which keys each query may see, in the form that each kind of attention wants."""

    def __init__(self, make: Callable[[], mx.array], *, is_causal: bool = False) -> None:
        self._make = make
        self._is_causal = is_causal
        self._biases: dict[tuple[int, ...], mx.array] = {}

    @cached_property
    def array(self) -> mx.array:
        return self._make()

    @property
    def cheapest(self) -> mx.array | str:
        """Metal reads an array for every key, whereas the word costs it nothing."""
        return "causal" if self._is_causal else self.array

    def bias(self, scores: mx.array) -> mx.array:
        """To add to scores in which each query has become several, one for each head that shares its keys."""
        if scores.shape not in self._biases:
            bias = mx.where(self.array, 0, mx.array(-mx.inf, scores.dtype))
            if (queries := bias.shape[-2]) > 1:
                bias = mx.repeat(bias, scores.shape[-2] // queries, axis=-2)
            self._biases[scores.shape] = mx.broadcast_to(bias, scores.shape)
        return self._biases[scores.shape]


class Context(NamedTuple):
    """What a group's queries attend to in one layer."""

    keys: Any
    values: Any
    mask: Mask | None


class Alone:
    """One row, for one pass."""

    def __init__(self, row: Row, run: Run | None = None) -> None:
        self.rows = [row]
        self.layers = row.layers
        self.run = run  # If it is fed several tokens.
        self._masks: dict[int | None, Mask] = {}

    def write(self, index: int, keys: mx.array, values: mx.array) -> Context:
        """Keys and values come with the pass's tokens along their first axis."""
        layer = self.layers[index]
        if not self.run:
            all_keys, all_values = layer.update_and_fetch(keys, values)
            return Context(all_keys, all_values, None)
        window = getattr(layer, "max_size", None)
        all_keys, all_values = layer.update_and_fetch(keys.swapaxes(0, 2), values.swapaxes(0, 2))
        if window:
            # Copies, because a later token may be written into the same array objects.
            written = kv.Window.of(layer)._replace(keys=copy.copy(all_keys), values=copy.copy(all_values))
            self.run.rewinds[index] = partial(_rewind_window, written, self.run.feed.count)
        if window not in self._masks:
            count, start = self.run.feed.count, self.run.start
            make = partial(create_causal_mask, count, min(start, window - 1) if window else start, window)
            self._masks[window] = Mask(make, is_causal=not window or start + count <= window)
        return Context(all_keys, all_values, self._masks[window])


def _rewind_window(written: kv.Window, count: int, layer: Any, kept: int) -> None:
    """Fed several tokens, a window is left in order, and wide enough for the first of them."""
    end = written.end - count + kept
    keys, values = written.keys[:, :, :end], written.values[:, :, :end]
    layer.state = written._replace(keys=keys, values=values, offset=written.offset - count + kept, end=end)


class Stack:
    """Rows that are each fed one token, for as long as they are fed together."""

    run = None

    def __init__(self, rows: list[Row]) -> None:
        self.rows: list[Row] = []
        self.slots = rows[0].slots
        self.layers = [copy.copy(layer) for layer in rows[0].layers]
        self._places: dict[int, tuple[mx.array, int, Mask]] = {}
        self._indices: dict[tuple[int, ...], mx.array] = {}
        self.extend(rows)

    def extend(self, rows: list[Row]) -> None:
        for index, layer in enumerate(self.layers):
            parts = [kv.arrays(layer)] if self.rows else []
            parts += [_surrender(row.layers[index], self.slots) for row in rows]
            kv.set_arrays(layer, kv.map_arrays(lambda *each: mx.concatenate(list(each)), *parts))
        self.rows = self.rows + rows

    def release(self, leaving: set[Row]) -> None:
        """Gives rows their arrays back. Nothing is copied until it is evaluated."""
        for at, row in enumerate(self.rows):
            if row in leaving:
                for stacked, layer in zip(self.layers, row.layers, strict=True):
                    _give_back(stacked, at, layer, row.length)
        kept = [at for at, row in enumerate(self.rows) if row not in leaving]
        self.rows, indices = [self.rows[at] for at in kept], mx.array(kept, mx.int32)
        for layer in self.layers if kept else ():
            kv.set_arrays(layer, kv.map_arrays(lambda array: array[indices], kv.arrays(layer)))

    def begin_pass(self) -> None:
        self._places, self._indices = {}, {}

    def write(self, index: int, keys: mx.array, values: mx.array) -> Context:
        layer = self.layers[index]
        width = kv.allocated(layer)
        slots, filled, mask = self._place(width)

        def write(stored: mx.array, token: mx.array) -> mx.array:
            if (shape := (width, *token.shape)) not in self._indices:
                self._indices[shape] = mx.broadcast_to(slots, token.shape)
            # One operation. Indexing by rows and slots would take eleven, for each array of each layer.
            stored[...] = mx.put_along_axis(stored, self._indices[shape], token, axis=2)
            return stored[:, :, :filled]

        if not isinstance(layer, QuantizedKVCache):
            return Context(write(layer.keys, keys), write(layer.values, values), mask)
        new = [mx.quantize(each, group_size=layer.group_size, bits=layer.bits) for each in (keys, values)]
        all_keys, all_values = kv.map_arrays(write, kv.arrays(layer), new)
        return Context(all_keys, all_values, mask)

    def _place(self, width: int) -> tuple[mx.array, int, Mask]:
        """Where this pass writes, and what it may read."""
        if width not in self._places:
            lengths = [row.length for row in self.rows]
            filled = min(max(lengths) + 1, width)
            positions = mx.array(lengths).reshape(-1, 1, 1, 1)
            slots = positions if max(lengths) < width else positions % width
            self._places[width] = slots, filled, Mask(lambda: mx.arange(filled) <= positions)
        return self._places[width]


def _surrender(layer: Any, slots: int) -> Any:
    """Takes a layer's arrays from it, laid out as in a stack."""
    if isinstance(layer, RotatingKVCache):
        width, end = layer.max_size, kv.Window.of(layer).end
        if layer.offset > width:
            shift = (layer.offset - min(end, width)) % width
            kv.set_arrays(layer, [mx.roll(array[:, :, -width:], shift, axis=2) for array in kv.arrays(layer)])
        kv.reallocate(layer, min(slots, width))
    taken = kv.arrays(layer)
    kv.set_arrays(layer, [None] * len(taken))
    return taken


def _give_back(stacked: Any, at: int, layer: Any, length: int) -> None:
    kv.set_arrays(layer, kv.map_arrays(lambda array: mx.contiguous(array[at : at + 1]), kv.arrays(stacked)))
    if isinstance(layer, RotatingKVCache):
        end = length and (length - 1) % layer.max_size + 1
        layer.state = kv.Window.of(layer)._replace(offset=length, end=end)
    elif not isinstance(layer, ArraysCache):
        layer.offset = length


Group = Alone | Stack


class Grouping:
    """A pass's groups, in the order in which the model sees their tokens. Runs come last."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.spans: list[slice] = []  # Which of the pass's tokens are each group's.
        end = 0
        for group in groups:
            start, end = end, end + (group.run.feed.count if group.run else len(group.rows))
            self.spans.append(slice(start, end))
        self._cuts = [span.start for span in self.spans[1:]]

    def split(self, array: mx.array) -> list[mx.array]:
        return list(mx.split(array, self._cuts)) if self._cuts else [array]
