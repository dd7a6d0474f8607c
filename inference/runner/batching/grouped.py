"""A batch in which KV belongs to each row: one pass over the weights, and attention for each group of rows.

The model sees every token of a step as a batch row of its own, with its own position. So rows may be fed
different numbers of tokens with no padding, and only the layers that have a cache need to know whose they are
(attention.py, recurrent.py). Rows of like length share an attention call (groups.py), as each costs a launch.
"""

from collections import defaultdict
from itertools import accumulate
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, QuantizedKVCache

from inference.runner.batching.attention import GroupedLayer, Span
from inference.runner.batching.groups import Alone, Group, Row, Stack
from inference.runner.batching.recurrent import GroupedState, Rewind
from inference.runner.cache import kv
from inference.runner.cache.footprint import capacity

# A stack is copied when its rows change, so long rows stay out of stacks, and a stack's size is bounded.
LONGEST_STACKED = 2048
STACK_TOKENS = 16384
ALONE_STEPS = 16  # A row that was fed several tokens is likely to be again, so it is not stacked at once.


def can_group(cache: kv.Cache) -> bool:
    known = (*kv.ATTENTION, ArraysCache)
    return all(type(layer) in known and not getattr(layer, "keep", 0) for layer in kv.layers(cache))


class Layout(NamedTuple):
    """How the model sees a step's tokens."""

    spans: list[Span]
    rows: list[Row]
    order: mx.array | None  # If it is not the one in which they were given.


class GroupedCache:
    """Rows are numbered in the order in which they were added."""

    def __init__(self, network: Any, blank: kv.Cache, *, may_stack: bool = True) -> None:
        self._may_stack = may_stack
        self._network = network
        self._blank = blank
        self._is_quantized = any(isinstance(layer, QuantizedKVCache) for layer in kv.layers(blank))
        self._rows: list[Row] = []
        self._stacks: list[Stack] = []
        self._rewinds: list[dict[Row, Rewind]] = []
        self._steps = 0
        self._layout = Layout([], [], None)
        self._layout_until = (
            0  # The last step that it serves, if no row joins, leaves or is fed several tokens.
        )

    def add(self, caches: list[kv.Cache], lengths: list[int], shifts: list[int] | None = None) -> None:
        self._layout_until = 0
        for cache, length, shift in zip(caches, lengths, shifts or [0] * len(caches), strict=True):
            self._rows.append(Row(cache if length else kv.blank(self._blank), length, shift))

    def extract(self, index: int) -> kv.Cache:
        """The cache of a row that `keep` is about to drop."""
        row = self._rows[index]
        if row.stack:
            row.stack.release(row)
        return row.cache

    def keep(self, indices: list[int]) -> None:
        kept = set(indices)
        self._layout, self._layout_until = Layout([], [], None), 0
        for index, row in enumerate(self._rows):
            if index not in kept:
                row.stack = None
                for rewinds in self._rewinds:
                    rewinds.pop(row, None)
        self._rows = [self._rows[index] for index in indices]
        self._compact()
        if not self._rows:
            self._rewinds = []

    def forward(self, tokens: mx.array, counts: list[int] | None = None) -> mx.array:
        """Feeds each row its count of the tokens, or one, and returns the logits that follow every token."""
        self._steps += 1
        self._rewinds = []
        if counts or self._steps > self._layout_until:
            self._lay_out(counts)
        for stack in self._stacks:
            stack.begin_step()
        if tokens.size == 1 and not self._is_quantized and not self._rows[0].shift:
            logits: mx.array = self._network(tokens[None], cache=self._rows[0].cache)[0]
        else:
            logits = self._run(tokens)
        for row in self._rows:
            row.length += row.count
        return logits

    def roll_back(self, index: int, count: int) -> None:
        """Forgets the last tokens that the latest step fed a row. The first of them always stays."""
        row = self._rows[index]
        if not 0 <= count < row.count:
            raise ValueError(f"Cannot take back {count} of a step's {row.count} tokens.")
        if count:
            row.length -= count
            row.count -= count
            Alone(row).trim(count)
            for rewinds in self._rewinds:
                rewinds[row](row.count)

    def in_order(self, array: mx.array) -> mx.array:
        """Puts what the model computed for the latest step's tokens in the order that they were given."""
        return array if self._layout.order is None else array[mx.argsort(self._layout.order)]

    def evaluate(self) -> None:
        holders: list[Row | Stack] = [*self._stacks, *(row for row in self._rows if not row.stack)]
        mx.eval([kv.arrays(layer) for holder in holders for layer in holder.layers])

    def _lay_out(self, counts: list[int] | None) -> None:
        for row, count in zip(self._rows, counts or [1] * len(self._rows), strict=True):
            row.count = count
            if count > 1:
                row.alone_until = self._steps + ALONE_STEPS
        starts = dict(zip(self._rows, accumulate((row.count for row in self._rows), initial=0), strict=False))
        spans, rows = [], []
        order: list[int] = []
        for group in self._regroup():
            first = len(order)
            rows += group.rows
            order += [starts[row] + index for row in group.rows for index in range(row.count)]
            spans.append(Span(group, slice(first, len(order))))
        self._layout = Layout(spans, rows, None if order == sorted(order) else mx.array(order))
        # Until a row has filled its last block, or may be stacked again.
        ends = [self._steps + row.slots - row.length - 1 for row in rows]
        ends += [row.alone_until for row in rows if row.alone_until >= self._steps]
        self._layout_until = 0 if counts else min(ends)

    def _run(self, tokens: mx.array) -> mx.array:
        spans, rows, order = self._layout
        if tokens.size == len(rows):
            offsets = mx.array([row.length + row.shift for row in rows])
        else:
            offsets = mx.array([row.length + row.shift + each for row in rows for each in range(row.count)])
        layers = [
            GroupedState(spans, index)
            if isinstance(layer, ArraysCache)
            else GroupedLayer(spans, index, offsets)
            for index, layer in enumerate(spans[0].group.layers)
        ]
        inputs = tokens if order is None else tokens[order]
        logits: mx.array = self._network(inputs[:, None], cache=kv.replaced(self._blank, iter(layers)))[:, -1]
        self._rewinds = [layer.hand_back() for layer in layers if isinstance(layer, GroupedState)]
        return self.in_order(logits)

    def _regroup(self) -> list[Group]:
        """Stacks first, and last the rows that are fed several tokens."""
        for row in self._rows:
            if row.stack and (row.count > 1 or capacity(row.length + 1) != row.slots):
                row.stack.release(row)
        self._compact()
        loose = defaultdict(list)
        for row in self._rows:
            if not row.stack:
                row.make_room()
                if self._may_stack and row.slots <= LONGEST_STACKED and row.alone_until < self._steps:
                    loose[row.slots].append(row)
        for slots, rows in loose.items():
            self._stack(rows, slots)
        alone = sorted((row for row in self._rows if not row.stack), key=lambda row: row.count > 1)
        return [*self._stacks, *map(Alone, alone)]

    def _stack(self, rows: list[Row], slots: int) -> None:
        most = STACK_TOKENS // slots
        for stack in self._stacks:
            if rows and stack.slots == slots and (free := most - len(stack.rows)):
                stack.extend(rows[:free])
                rows = rows[free:]
        while len(rows) > 1:
            self._stacks.append(Stack(rows[:most]))
            rows = rows[most:]

    def _compact(self) -> None:
        for stack in self._stacks:
            left = [row for row in stack.rows if row.stack]
            if len(left) == 1:
                stack.release(left[0])
            stack.compact()
        self._stacks = [stack for stack in self._stacks if stack.rows]
