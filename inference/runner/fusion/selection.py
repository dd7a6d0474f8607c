"""Says which adapter each token of a pass has, in the form that products and compiled code need.

Adapters' weights are in banks (adapters/bank.py), and a bank finds each token's part through `picks`. Those
arrays are inputs of whatever is compiled, so one graph serves every mix of the same `form`. A pass in which
no token has an adapter selects nothing, and builds exactly the graph of a model that has none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import mlx.core as mx

Adapters = tuple[str, ...]  # Their digests. The empty string stands for no adapter.
Picks = dict[str, mx.array]


class Form(NamedTuple):
    """Code that was compiled for one form must not run for another."""

    rank: int = 0  # The highest in the pass.
    is_mixed: bool = False
    is_masked: bool = False  # Some token lacks a block that its bank reads, or has one of a lower rank.


class Selection:
    def __init__(self) -> None:
        self.adapters: Adapters = ()  # One for each token, or one for them all, or none.
        self.form = Form()
        self.picks: list[Picks] = []  # For each layout of bank.
        self.pick: Callable[[Adapters], tuple[Form, list[Picks]]] = lambda _: (Form(), [])

    def select(self, adapters: Sequence[str]) -> None:
        distinct = set(adapters)
        self.adapters = tuple(adapters) if len(distinct) > 1 else tuple(distinct - {""})
        self.form, self.picks[:] = self.pick(self.adapters) if self.adapters else (Form(), [])

    @contextmanager
    def selected(self, adapters: Sequence[str]) -> Iterator[None]:
        earlier = self.adapters
        self.select(adapters)
        try:
            yield
        finally:
            self.select(earlier)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For the present form. The result reads `picks` afresh at each call."""
        return mx.compile(function, inputs=self.picks) if self.picks else mx.compile(function)
