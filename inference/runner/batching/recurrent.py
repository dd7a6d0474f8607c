"""Recurrent layers in a batch whose rows each keep their own state.

The rows that are fed one token run together, on their states joined for the pass. A row that is fed several
must take them in order, so `install` taps the modules that hold such state (the mixers), to run that row by
itself. The products that go into and out of a mixer are still computed once, for all of the pass's tokens.

State cannot be trimmed. To end a row within its run, the mixer runs again from an earlier state, on the
tokens that stay.
"""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.batching.groups import Grouping
from inference.runner.cache import kv
from inference.runner.fusion.products import Multiply, Products
from inference.runner.fusion.selection import Form
from inference.runner.fusion.stages import Stages
from inference.runner.fusion.taps import intercept

Mixer = Callable[[mx.array, ArraysCache], mx.array]
State = list[Any]


class RecurrentLayer(ArraysCache):
    """Stands for one recurrent layer's cache, in every pass. It holds the state of the rows without a run."""

    def __init__(self, index: int, blank: ArraysCache, stages: Stages, products: Products) -> None:
        super().__init__(len(blank.cache))
        self._index = index
        self._stages = stages
        self._products = products
        self._compiled: dict[Form, Callable[..., tuple[mx.array, State]]] = {}
        self.begin(Grouping([]))

    def begin(self, grouping: Grouping) -> None:
        pairs = list(zip(grouping.groups, grouping.spans, strict=True))
        self._singles = [(group.layers[self._index], span) for group, span in pairs if not group.run]
        self._runs = [(group.run, span) for group, span in pairs if group.run]
        states = [layer.cache for layer, _ in self._singles] or [[None] * len(self.cache)]
        self.cache = kv.map_arrays(lambda *each: mx.concatenate(list(each)), *states)

    def end(self) -> None:
        """Gives each group its new state."""
        for layer, span in self._singles:
            layer.cache = [None if each is None else each[span] for each in self.cache]
        is_whole = all(self._index in run.rewinds for run, _ in self._runs)
        self.begin(Grouping([]))
        if not is_whole:
            raise NotImplementedError(
                "The model keeps recurrent state outside of the modules that are tapped."
            )

    def forget_adapters(self) -> None:
        self._compiled = {form: each for form, each in self._compiled.items() if not form.rank}

    def mix(self, mixer: Mixer, inputs: mx.array) -> Any:
        return self._stages.outside(partial(self._mix, mixer), inputs)

    def _mix(self, mixer: Mixer, inputs: mx.array) -> mx.array:
        if not self._runs:
            advance: Callable[..., tuple[mx.array, State]] = partial(_advance, mixer)
            if self._stages.is_compiling:
                selection = self._products.selection
                if selection.form not in self._compiled:
                    self._compiled[selection.form] = selection.compile(advance)
                advance = self._compiled[selection.form]
            output, self.cache = advance(inputs, self.cache)
            return output
        parts, outputs = MixerParts(mixer, inputs, self._products), []
        if self._singles:
            output, self.cache = parts.advance(slice(0, self._runs[0][1].start), self.cache, is_run=False)
            outputs.append(output)
        for run, span in self._runs:
            layer = run.row.layers[self._index]
            states = {0: layer.cache}  # By the count of tokens. Stopping at marks saves running them twice.
            for start, end in pairwise(sorted({0, *run.feed.marks, run.feed.count})):
                output, states[end] = parts.advance(
                    slice(span.start + start, span.start + end), states[start]
                )
                outputs.append(output)
            layer.cache = list(states[run.feed.count])
            run.rewinds[self._index] = partial(_rewind, parts, span.start, states)
        return parts.finish(outputs)


class MixerParts:
    """Runs a mixer on parts of a pass's tokens, while its first and last products see them all at once."""

    def __init__(self, mixer: Mixer, inputs: mx.array, products: Products) -> None:
        self._mixer = mixer
        self._inputs = inputs
        self._products = products
        self._adapters = products.selection.adapters  # A run may be rewound after its pass is over.
        self._first: dict[Multiply, list[mx.array]] = {}
        self._last: Multiply | None = None  # Left out by `advance`, and applied by `finish`.

    def advance(self, span: slice, state: State, *, is_run: bool = True) -> tuple[mx.array, State]:
        def as_seen(array: mx.array) -> mx.array:
            return array.swapaxes(0, 1) if is_run else array

        inputs, later = as_seen(self._inputs[span]), []
        selected, adapters = self._products.selection.selected, self._adapters

        def hook(multiply: Multiply, x: mx.array, *others: Any, **options: Any) -> list[mx.array]:
            if x is not inputs or others:
                later.append((multiply, x, results := multiply(x, *others, **options)))
                return results
            if multiply not in self._first:
                with selected(adapters):
                    self._first[multiply] = multiply(self._inputs)
            return [as_seen(each[span]) for each in self._first[multiply]]

        with self._products.hooked(hook), selected(adapters[span] if len(adapters) > 1 else adapters):
            output, state = _advance(self._mixer, inputs, state)
        if later and later[-1][2][0] is output:
            self._last, output, _ = later[-1]
        return as_seen(output), state

    def finish(self, outputs: list[mx.array]) -> mx.array:
        joined = mx.concatenate(outputs)
        return self._last(joined)[0] if self._last else joined


def _advance(mixer: Mixer, inputs: mx.array, state: State) -> tuple[mx.array, State]:
    layer = ArraysCache(len(state))
    layer.cache = list(state)
    return mixer(inputs, layer), layer.cache


def _rewind(parts: MixerParts, first: int, states: dict[int, State], layer: Any, kept: int) -> None:
    known = max(count for count in states if count <= kept)
    state = (
        states[kept] if known == kept else parts.advance(slice(first + known, first + kept), states[known])[1]
    )
    layer.cache = list(state)


def install(network: Any) -> None:
    """Taps each innermost module that takes a cache. Nothing changes unless that is a `RecurrentLayer`."""
    for module in [each for each in network.modules() if _takes_cache(each)]:
        if sum(map(_takes_cache, module.modules())) == 1:
            intercept(module, _mix)


def _takes_cache(module: Any) -> bool:
    return callable(module) and any(
        "cache" in inspect.signature(kind.__call__).parameters
        for kind in type(module).__mro__
        if "__call__" in vars(kind)
    )


def _mix(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    given: dict[int | str, Any] = dict([*enumerate(arguments), *options.items()])
    cache_at = next((at for at, each in given.items() if isinstance(each, RecurrentLayer)), None)
    if cache_at is None:
        return call(*arguments, **options)
    inputs_at, positional = next(iter(given)), range(len(arguments))
    inputs = given.pop(inputs_at)

    def mixer(part: mx.array, cache: ArraysCache) -> Any:
        ours = given | {inputs_at: part, cache_at: cache}
        return call(*(ours[at] for at in positional), **{at: ours[at] for at in ours if isinstance(at, str)})

    return given[cache_at].mix(mixer, inputs)
