"""Recurrent layers in a batch whose rows each keep their own state.

The rows that are fed one token run together, on their states joined for the step. A row that is fed several
must take them in order, so `install` wraps the modules that hold such state, to run that row by itself. State
cannot be trimmed: to roll the row back, the module runs again from the earlier state, on the tokens that
stay.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.batching.attention import Span
from inference.runner.batching.groups import Row
from inference.runner.cache import kv

Rewind = Callable[[int], object]  # Leaves a layer as if it had been fed only so many of the step's tokens.


class GroupedState(ArraysCache):
    """Stands for one recurrent layer's cache, for one step. The rows that are fed one token come first."""

    def __init__(self, spans: list[Span], index: int) -> None:
        super().__init__(len(spans[0].group.layers[index].cache))
        self._rewinds: dict[Row, Rewind] = {}
        self.runs = [span for span in spans if span.group.rows[0].count > 1]
        self._singles = spans[: len(spans) - len(self.runs)]
        self._index = index
        if states := [span.group.layers[index].cache for span in self._singles]:
            self.cache = kv.map_arrays(lambda *each: mx.concatenate(list(each)), *states)

    def hand_back(self) -> dict[Row, Rewind]:
        """Gives each group its new state. Returns how to roll back the rows that were fed several tokens."""
        if len(self._rewinds) < len(self.runs):
            raise NotImplementedError(
                "The model keeps recurrent state outside of the modules that were wrapped."
            )
        for group, tokens in self._singles:
            group.layers[self._index].cache = [None if each is None else each[tokens] for each in self.cache]
        # They refer to this object, and a cycle would keep its arrays until the next collection.
        rewinds, self._rewinds = self._rewinds, {}
        return rewinds

    def run(self, module: Callable[[mx.array, ArraysCache], mx.array], inputs: mx.array) -> mx.array:
        outputs = [module(inputs[: self.runs[0].tokens.start], self)] if self._singles else []
        for group, tokens in self.runs:
            layer, ours = group.layers[self._index], inputs[tokens].swapaxes(0, 1)
            rewind = functools.partial(_run_from, list(layer.cache), module, layer, ours)
            self._rewinds[group.rows[0]] = rewind
            outputs.append(rewind(ours.shape[1]).swapaxes(0, 1))
        return mx.concatenate(outputs)


def _run_from(
    state: list[Any], module: Callable[..., mx.array], layer: ArraysCache, inputs: mx.array, count: int
) -> mx.array:
    layer.cache = list(state)
    return module(inputs[:, :count], layer)


def install(network: Any) -> None:
    """Wraps each innermost module that takes a cache. Nothing changes unless a row is fed several tokens."""
    for module in network.modules():
        if _takes_cache(module) and sum(map(_takes_cache, module.modules())) == 1:
            module.__class__ = _wrapped(module.__class__)


def _takes_cache(module: Any) -> bool:
    return callable(module) and "cache" in inspect.signature(module.__call__).parameters


@functools.cache
def _wrapped(kind: Any) -> type:
    @functools.wraps(kind.__call__)
    def call(self: Any, *args: Any, **named: Any) -> Any:
        state = next((each for each in (*args, *named.values()) if isinstance(each, GroupedState)), None)
        if state is None or not state.runs:
            return kind.__call__(self, *args, **named)
        inputs, *others = args

        def with_cache(part: mx.array, cache: ArraysCache) -> Any:
            ours = {name: cache if each is state else each for name, each in named.items()}
            return kind.__call__(self, part, *(cache if each is state else each for each in others), **ours)

        return state.run(with_cache, inputs)

    return type(kind.__name__, (kind,), {"__call__": call})
