"""Says which adapter each token of a pass has, in the form that products and compiled code need.

Adapters' weights are stacked in banks (adapters/bank.py), and a bank finds each token's row in `rows`. Those
arrays are inputs of whatever is compiled, so one graph serves every mix of adapters. A pass in which no token
has an adapter selects nothing, and builds exactly the graph of a model that has none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import mlx.core as mx

Adapters = tuple[str, ...]  # Their digests. The empty string stands for no adapter.


class Selection:
    def __init__(self) -> None:
        self.adapters: Adapters = ()  # One for each token, or one for them all, or none.
        # The count from zero to their number, and then their rows in the banks of each lineup.
        self.rows: list[mx.array] = []
        self.lineups: tuple[Adapters, ...] = ()  # Which adapters a bank holds, for every kind of bank.

    @property
    def form(self) -> tuple[int, bool]:
        """Code that was compiled for one form must not run for another."""
        return len(self.rows), len(self.adapters) > 1

    def select(self, adapters: Sequence[str]) -> None:
        distinct = set(adapters)
        self.adapters = tuple(adapters) if len(distinct) > 1 else tuple(distinct - {""})
        self.rows[:] = _rows(self.adapters, self.lineups) if self.adapters else ()

    @contextmanager
    def selected(self, adapters: Sequence[str]) -> Iterator[None]:
        earlier = self.adapters
        self.select(adapters)
        try:
            yield
        finally:
            self.select(earlier)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For the present form. The result reads `rows` afresh at each call."""
        return mx.compile(function, inputs=self.rows) if self.rows else mx.compile(function)


@lru_cache(maxsize=64)  # A batch's steps ask for the same until a row joins or leaves.
def _rows(adapters: Adapters, lineups: tuple[Adapters, ...]) -> list[mx.array]:
    """An adapter that is not in a lineup gets the row after its last, which holds zeros."""
    rows = [list(range(len(adapters)))]
    for lineup in lineups:
        places = {adapter: place for place, adapter in enumerate(lineup)}
        rows.append([places.get(adapter, len(lineup)) for adapter in adapters])
    return [mx.array(each, mx.uint32) for each in rows]
