"""Attention by group, inside a model that knows nothing of groups.

A model hands new keys and values to its cache, and passes what comes back to mlx-lm's
`scaled_dot_product_attention`. Here the cache is an `AttentionLayer`, what comes back is a pair of handles,
and `install` replaces that function with one that knows them. A model that does anything else with a handle
raises, which is how the trial at load finds out that it needs the padded batch.
"""

import sys
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models import base
from mlx_lm.models.cache import KVCache, RotatingKVCache

from inference.runner.batching import kernels
from inference.runner.batching.groups import Context, Grouping
from inference.runner.cache import kv
from inference.runner.fusion.stages import Stages


class AttentionLayer:
    """Stands for one attention layer's cache, in every pass. Compiled stages refer to it."""

    def __init__(self, index: int, blank: Any, stages: Stages) -> None:
        self.is_latent = False  # Known once a pass has been built.
        self._index = index
        self._blank = blank
        self._stages = stages
        self._unwritten: tuple[mx.array, ...] = ()
        self._grouping = Grouping([])
        self._contexts: list[Context] = []  # A later layer may attend to this one's KV too.

    def begin(self, grouping: Grouping) -> None:
        self._grouping, self._contexts, self._unwritten = grouping, [], ()

    def end(self) -> None:
        """Lets go of the pass's arrays, or the next pass could not write into them."""
        was_written = self._contexts and not self._unwritten
        self.begin(Grouping([]))
        if not was_written:
            raise NotImplementedError("The model has a cache that it does not attend to.")

    @property
    def offset(self) -> mx.array:
        return self._stages.shared[0]

    def make_mask(self, count: int, return_array: bool = False, window_size: int | None = None) -> None:
        """Each group makes its own."""
        if window_size not in (None, getattr(self._blank, "max_size", None)):
            raise NotImplementedError("The attention window is not that of the cache.")

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple["Keys", "Values"]:
        """They are written when they are first attended to, so that a layer's stages are cut only once."""
        self._unwritten = keys, values
        return Keys(self), Values(values.shape[-1], values.dtype)

    def attend(
        self, queries: mx.array, scale: float, sinks: mx.array | None, rotary: mx.array | None
    ) -> mx.array:
        """`rotary` is the part of latent attention's queries that carries their positions."""
        new, self._unwritten = self._unwritten or (None, None), ()
        tokens, heads, _, width = queries.shape
        kernel: kernels.Kernel
        if rotary is not None:
            self.is_latent = True
            kernel, extra = partial(kernels.latent, self._blank, scale), rotary
        elif sinks is None and type(self._blank) in (KVCache, RotatingKVCache) and not kernels.is_fused():
            kernel, extra = kernels.folded, None
            queries = (queries * scale).reshape(tokens, kv.arrays(self._blank)[0].shape[1], -1, width)
        else:
            kernel, extra = partial(kernels.standard, self._blank, scale), sinks
        output: mx.array = self._stages.outside(partial(self._attend_by_group, kernel), queries, extra, *new)
        return output.reshape(tokens, heads, 1, -1)

    def _attend_by_group(
        self,
        kernel: kernels.Kernel,
        queries: mx.array,
        extra: mx.array | None,
        keys: mx.array | None,
        values: mx.array | None,
    ) -> mx.array:
        groups, split = self._grouping.groups, self._grouping.split
        if keys is not None and values is not None:
            new = zip(groups, split(keys), split(values), strict=True)
            self._contexts = [group.write(self._index, *pair) for group, *pair in new]
        extras = split(extra) if self.is_latent and extra is not None else [extra] * len(groups)
        parts = zip(groups, split(queries), self._contexts, extras, strict=True)
        outputs = [kernel(ours, context, extra, bool(group.run)) for group, ours, context, extra in parts]
        return mx.concatenate(outputs) if len(outputs) > 1 else outputs[0]


class Keys:
    def __init__(self, layer: AttentionLayer) -> None:
        self.layer = layer


class Values:
    def __init__(self, width: int, dtype: mx.Dtype) -> None:
        self._width = width
        self._dtype = dtype

    def swapaxes(self, *_: int) -> mx.array:
        """Latent attention multiplies its rotary queries by this, and passes the product on as a mask.

        With the identity, that mask is the queries themselves, for each group to score against its own keys.
        """
        return mx.eye(self._width, dtype=self._dtype)


def install(network: Any) -> None:
    """In every Python module that one of the network's parts comes from."""
    for name in {kind.__module__ for part in network.modules() for kind in type(part).__mro__}:
        names = getattr(sys.modules.get(name), "__dict__", {})
        if names.get("scaled_dot_product_attention") is base.scaled_dot_product_attention:
            names["scaled_dot_product_attention"] = _attention


def _attention(
    queries: mx.array,
    keys: Any,
    values: Any,
    cache: Any,
    scale: float,
    mask: Any,
    sinks: mx.array | None = None,
) -> mx.array:
    if not isinstance(keys, Keys):
        return base.scaled_dot_product_attention(queries, keys, values, cache, scale, mask, sinks)
    if (values is keys) != (mask is not None):
        raise NotImplementedError("The model has an attention mask of its own.")
    return keys.layer.attend(queries, scale, sinks, rotary=mask)
