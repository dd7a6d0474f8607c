"""Compiles each layer of a network, in stages that end wherever the layer uses its cache.

Attention's shapes change at every step, so it cannot be compiled. Everything around it depends only on the
number of tokens in the pass. So code that needs a cache calls `Stages.outside`, and a layer is cut there:

- Stage 0 traces the layer's own code until it calls `outside`, and returns that call with its arguments.
- The call is made for real, with this pass's caches.
- Stage 1 traces the layer's code again from its start. This time `outside` returns at once with the result,
  which is an input of the stage. So does each product that stage 0 has computed. The compiler drops whatever
  is then unused, so the weights are read once.

A compiled stage never runs the layer's Python again. All that differs between two passes must therefore reach
it as an array: as an argument of the layer, in `Stages.shared`, or in the selection of adapters. The trial at
load checks that it does.
"""

import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map

from inference.runner.fusion.products import Multiply, Products
from inference.runner.fusion.selection import Form

KEPT_SIZES = 32  # A deep model's graphs take a megabyte or two for each number of tokens.
ARRAY = object()  # Marks an array's place among a layer's arguments.

# Gives the call that follows it, that call's arrays and the stage's products; or None and the layer's output.
Stage = Callable[..., tuple[Callable[..., Any] | None, Any, list[list[mx.array]]]]

# A pass's number of tokens. One with adapters is compiled apart, for each form of their selection.
Size = int | tuple[int, Form]


class Cut(BaseException):
    """Ends a trace. It is no `Exception`, so that no model's code can catch it."""


class Trace:
    """One run of a layer's Python, in which the results of the earlier stages are known."""

    def __init__(self, known: list[Any]) -> None:
        self.known = known[::-1]
        self.products: list[list[mx.array]] = []  # Those that this stage computes.

    def multiply(self, multiply: Multiply, *arguments: Any, **options: Any) -> list[mx.array]:
        if self.known:
            return list(self.known.pop())
        self.products.append(multiply(*arguments, **options))
        return list(map(copy.copy, self.products[-1]))


class Stages:
    def __init__(self, products: Products) -> None:
        self.is_on = False
        self.is_warm = True  # Whether this pass takes as long as later ones of its size will.
        self.shared: list[mx.array] = []  # What any layer may read in this pass, such as the positions.
        self._products = products
        self._seen: deque[Size] = deque(maxlen=KEPT_SIZES)  # The latest sizes that ran without compiling.
        self._sizes: OrderedDict[Size, dict[int, list[Stage]]] = OrderedDict()
        # The stages for this pass's size, by the number of the layer's call.
        self._layers: dict[int, list[Stage]] | None = None
        self._trace: Trace | None = None

    @property
    def is_compiling(self) -> bool:
        return self._layers is not None

    def begin(self, tokens: int, shared: list[mx.array]) -> None:
        """Starts a pass. Compiling takes longer than running once, so it waits until a size comes again."""
        self.shared = shared
        selection = self._products.selection
        size = (tokens, selection.form) if selection.picks else tokens
        self._layers, self.is_warm = None, not self.is_on or size in self._sizes
        if self.is_on and (size in self._sizes or size in self._seen):
            self._layers = self._sizes.setdefault(size, {})
            self._sizes.move_to_end(size)
            if len(self._sizes) > KEPT_SIZES:
                self._sizes.popitem(last=False)
        elif self.is_on:
            self._seen.append(size)

    def forget_adapters(self) -> None:
        """A compiled stage holds the adapters' weights that it was traced with."""
        self._layers = None
        for size in [each for each in self._sizes if not isinstance(each, int)]:
            del self._sizes[size]
        self._seen = deque((each for each in self._seen if isinstance(each, int)), KEPT_SIZES)

    def outside(self, call: Callable[..., Any], *arrays: mx.array | None) -> Any:
        """Makes a call that cannot be compiled. It is kept for later passes, so it must hold no array."""
        if not self._trace:
            return call(*arrays)
        if self._trace.known:
            return self._trace.known.pop()
        raise Cut(call, arrays)

    def run(self, number: int, layer: Callable[..., Any], arguments: Any, options: Any) -> Any:
        """Calls the pass's layer of this number."""
        if self._layers is None:
            return layer(*arguments, **options)
        stages = self._layers.setdefault(number, [])
        inputs, done = list(_arrays((arguments, options))), 0
        known: list[Any] = []
        while True:
            if done == len(stages):
                blanked = tree_map(lambda x: ARRAY if isinstance(x, mx.array) else x, (arguments, options))
                stages.append(self._products.selection.compile(partial(self._trace_stage, layer, blanked)))
            call, outputs, products = stages[done](self.shared, inputs, known)
            if not call:
                return outputs
            known += [*products, call(*outputs)]
            done += 1

    def _trace_stage(
        self,
        layer: Callable[..., Any],
        blanked: Any,
        shared: list[mx.array],
        inputs: list[mx.array],
        known: list[Any],
    ) -> Any:
        # Copies, because a layer's `x += y` changes the array object, which is the compiler's input.
        given, trace = map(copy.copy, inputs), Trace(tree_map(copy.copy, known))
        arguments, options = tree_map(lambda x: next(given) if x is ARRAY else x, blanked)
        real, self.shared, self._trace = self.shared, shared, trace
        try:
            with self._products.hooked(trace.multiply):
                return None, layer(*arguments, **options), []
        except Cut as cut:
            return *cut.args, trace.products
        finally:
            self.shared, self._trace = real, None


def _arrays(tree: Any) -> Iterator[mx.array]:
    """In the order of `tree_map`, at a fraction of its cost."""
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, mx.array):
            yield item
        elif isinstance(item, (list, tuple, dict)):
            yield from _arrays(item)
