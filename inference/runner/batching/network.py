"""A model's network, tapped so that one pass serves groups of rows in as few operations as it can.

The network sees every token of a pass as a batch row of its own, with its own position. So rows may be fed
different numbers of tokens with no padding, and only the layers that have a cache need to know whose they are
(attention.py, recurrent.py). Called in the ordinary way, with a cache of its own, it works as it always did.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.batching import attention, recurrent
from inference.runner.batching.groups import Grouping
from inference.runner.cache import kv
from inference.runner.fusion.products import Products
from inference.runner.fusion.rope import RopeTables
from inference.runner.fusion.stages import Stages
from inference.runner.fusion.taps import intercept
from inference.runner.models.weights import on_cpu

SHORT_PASS = 64  # Tokens. With so few, Python takes longer to build a pass than a GPU to run a layer of it.


class GroupedNetwork:
    def __init__(self, network: Any, blank: kv.Cache) -> None:
        self.network = network
        # The rewrites, each of which does nothing until the trial at load has switched it on.
        self.products = Products()
        self.stages = Stages(self.products)
        self.rope = RopeTables()
        self.selects_early = False  # Whether tokens that need no logits are dropped after the last layer.

        self.watched: tuple[int, ...] = ()  # The layers whose outputs a draft reads.
        self._hidden: dict[int, mx.array] = {}
        self._stand_ins = [
            recurrent.RecurrentLayer(index, layer, self.stages, self.products)
            if isinstance(layer, ArraysCache)
            else attention.AttentionLayer(index, layer, self.stages)
            for index, layer in enumerate(kv.layers(blank))
        ]
        self._cache = kv.replaced(blank, iter(self._stand_ins))
        self._after_layer: Callable[[int, mx.array], mx.array] | None = None  # Set during a grouped pass.
        self._calls = 0  # Of layers, in this pass. Some models call one layer more than once.
        self._depth = 0  # The calls of a whole pass.
        attention.install(network)
        if any(isinstance(layer, ArraysCache) for layer in self._stand_ins):
            recurrent.install(network)
        layers = {id(layer): (index, layer) for index, layer in enumerate(getattr(network, "layers", ()))}
        for index, layer in layers.values():
            intercept(layer, partial(self._call_layer, index))

    @property
    def is_latent(self) -> bool:
        return any(getattr(layer, "is_latent", False) for layer in self._stand_ins)

    def run(
        self,
        grouping: Grouping,
        inputs: list[mx.array],
        positions: mx.array,
        wanted: mx.array | None,
        *,
        starts_early: bool,
    ) -> mx.array:
        """Builds a pass, and returns the outputs for the `wanted` tokens, or else for all.

        With `starts_early`, the device begins the first layers while Python is still building the others.
        """
        unselected = [] if wanted is None else [wanted]
        # Starting layers can block Python, and so delay the earlier step's tokens. A slow pass starts one.
        early = (0,) if on_cpu() or positions.size > SHORT_PASS else (0, self._depth // 4)

        def select(hidden: mx.array) -> mx.array:
            indices, selection = unselected.pop(), self.products.selection
            if len(selection.adapters) > 1:  # The output matrix may be adapted too.
                selection.select([selection.adapters[index] for index in cast(list[int], indices.tolist())])
            return hidden[indices]

        def after_layer(number: int, hidden: mx.array) -> mx.array:
            if number == self._depth - 1:
                return select(hidden) if unselected and self.selects_early else hidden
            if starts_early and number in early:
                mx.async_eval(hidden)
            return hidden

        for layer in self._stand_ins:
            layer.begin(grouping)
        self.stages.begin(positions.size, [positions, *self.rope.tables(positions)])
        self._after_layer, self._calls = after_layer, 0
        try:
            with self.rope.serving(lambda: self.stages.shared[1:]):
                outputs: mx.array = self.network(*(each[:, None] for each in inputs), cache=self._cache)
        finally:
            self._after_layer, self.stages.shared = None, []
        self._depth = self._calls
        for layer in self._stand_ins:
            layer.end()
        return (outputs[unselected[0]] if unselected else outputs).squeeze(1)

    def forget_adapters(self) -> None:
        """Drops what was compiled for passes with adapters."""
        self.stages.forget_adapters()
        for layer in self._stand_ins:
            if isinstance(layer, recurrent.RecurrentLayer):
                layer.forget_adapters()

    def take_hidden(self) -> mx.array | None:
        """The watched layers' outputs in the latest pass of either kind, side by side, for each token."""
        if not self.watched:
            return None
        outputs, self._hidden = [self._hidden[index] for index in self.watched], {}
        return mx.concatenate(outputs, axis=-1).flatten(0, 1)

    def _call_layer(self, index: int, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        number, after = self._calls, self._after_layer
        self._calls += 1
        output = self.stages.run(number, call, arguments, options) if after else call(*arguments, **options)
        hidden = output[0] if isinstance(output, tuple) else output
        if index in self.watched:
            self._hidden[index] = hidden
        if after and (changed := after(number, hidden)) is not hidden:
            return (changed, *output[1:]) if isinstance(output, tuple) else changed
        return output
