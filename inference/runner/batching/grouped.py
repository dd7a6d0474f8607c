"""A batch in which KV belongs to each row: one pass over the weights, and attention for each group of rows.

Rows of like length share an attention call (groups.py), as each call costs a launch. The batch is whichever
rows a pass is given, and it keeps only their stacks from one pass to the next. A stack none of whose rows is
fed is left as it is, so pausing a whole batch copies nothing.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.batching.groups import Alone, Group, Grouping, Stack
from inference.runner.batching.network import GroupedNetwork
from inference.runner.batching.rows import Feed, Row, Run
from inference.runner.cache import kv

# A stack is copied when its rows change, so long rows stay out of stacks, and a stack's size is bounded.
LONGEST_STACKED = 2048
STACK_TOKENS = 16384
ALONE_PASSES = 16  # A row that had a draft is likely to have another, so it is not stacked at once.


def can_group(cache: kv.Cache) -> bool:
    known = (*kv.ATTENTION, ArraysCache)
    return all(type(layer) in known and not getattr(layer, "keep", 0) for layer in kv.layers(cache))


class Output(NamedTuple):
    """What a pass gives, in the order in which its rows were given. None of it is evaluated."""

    logits: mx.array | None  # For the tokens that need them, if any does.
    runs: dict[Row, Run]
    hidden: mx.array | None = None  # For every token, if a draft watches some layers.


class GroupedBatch:
    def __init__(self, network: GroupedNetwork, *, may_stack: bool = True) -> None:
        self.set_aside: set[Row] = set()  # No longer fed, and pinning shared arrays until they are copied.
        self._network = network
        self._gives_all = getattr(network.network, "gives_every_token", False)  # As a pipeline's stage does.
        self._may_stack = may_stack
        self._stacks: list[Stack] = []
        self._passes = 0

    def forward(self, feeds: dict[Row, Feed], *inputs: mx.array, starts_early: bool = False) -> Output:
        """Each input has the rows' tokens, one row after another, along its first axis."""
        self._passes += 1
        grouping = Grouping(self._regroup(feeds))
        starts = dict(
            zip(feeds, accumulate((feed.count for feed in feeds.values()), initial=0), strict=False)
        )
        order: list[int] = []
        positions: list[int] = []
        adapters: list[str] = []
        ends = {}
        for row in (row for group in grouping.groups for row in group.rows):
            count, position = feeds[row].count, row.length + row.shift
            order += range(starts[row], starts[row] + count)
            positions += range(position, position + count)
            adapters += [row.adapter] * count
            ends[row] = len(order)
        wanted = [
            index
            for row, feed in feeds.items()
            for index in range(ends[row] - (feed.count if self._gives_all else feed.logits), ends[row])
        ]
        as_given = list(range(len(order)))
        with self._network.products.selection.selected(adapters):
            logits = self._network.run(
                grouping,
                list(inputs) if order == as_given else [each[mx.array(order)] for each in inputs],
                mx.array(positions),
                None if wanted in (as_given, []) else mx.array(wanted),
                starts_early=starts_early,
            )
        for row, feed in feeds.items():
            row.length += feed.count
        if (hidden := self._network.take_hidden()) is not None and order != as_given:
            hidden = hidden[mx.argsort(mx.array(order))]
        runs = {group.run.row: group.run for group in grouping.groups if group.run}
        return Output(logits if wanted else None, runs, hidden)

    def release(self, rows: Collection[Row]) -> None:
        """Makes sure that these rows have their own arrays."""
        for stack in self._stacks:
            if leaving := {row for row in stack.rows if row in rows}:
                leaving = set(stack.rows) if len(stack.rows) - len(leaving) == 1 else leaving
                stack.release(leaving)
                self.set_aside |= leaving
        self._stacks = [stack for stack in self._stacks if stack.rows]

    def state(self) -> list[object]:
        return [kv.arrays(layer) for stack in self._stacks for layer in stack.layers]

    def _regroup(self, feeds: dict[Row, Feed]) -> list[Group]:
        def fits(row: Row) -> bool:
            return row in feeds and feeds[row].count == 1 and row.length < row.slots

        stacks = [stack for stack in self._stacks if not feeds.keys().isdisjoint(stack.rows)]
        self.release({row for stack in stacks for row in stack.rows if not fits(row)})
        self.set_aside -= feeds.keys()
        stacks = [stack for stack in stacks if stack.rows]
        stacked = {row for stack in stacks for row in stack.rows}
        singles, runs = [], []
        stackable = defaultdict(list)
        for row, feed in feeds.items():
            if row in stacked:
                continue
            row.make_room(feed.count)
            if feed.has_draft:
                row.alone_until = self._passes + ALONE_PASSES
            if feed.count > 1:
                runs.append(Alone(row, Run(row, row.length, feed)))
            elif self._may_stack and row.slots <= LONGEST_STACKED and row.alone_until < self._passes:
                stackable[row.slots].append(row)
            else:
                singles.append(row)
        for slots, rows in stackable.items():
            singles += self._stack(stacks, rows, slots)
        for stack in stacks:
            stack.begin_pass()
        return [*stacks, *map(Alone, singles), *runs]

    def _stack(self, stacks: list[Stack], rows: list[Row], slots: int) -> list[Row]:
        """Puts rows into these stacks or new ones, and returns the one that is left over, if any."""
        most = STACK_TOKENS // slots
        for stack in stacks:
            if rows and stack.slots == slots and (free := most - len(stack.rows)):
                stack.extend(rows[:free])
                rows = rows[free:]
        while len(rows) > 1:
            stacks.append(Stack(rows[:most]))
            self._stacks.append(stacks[-1])
            rows = rows[most:]
        return rows
