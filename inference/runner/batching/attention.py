"""Attention by group, inside a model that knows nothing of groups.

A model hands new keys and values to its cache, and passes what comes back to mlx-lm's
`scaled_dot_product_attention`. Here the cache is a `GroupedLayer`, what comes back is a pair of handles, and
`install` replaces that function with one that knows them. A model that does anything else with a handle
raises, which is how the trial at load finds out that it needs the padded batch.
"""

import sys
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models import base
from mlx_lm.models.cache import QuantizedKVCache

from inference.runner.batching.groups import Context, Group
from inference.runner.cache.quantized import dequantize


class Span(NamedTuple):
    """A group, and which of the step's tokens are its own."""

    group: Group
    tokens: slice


class GroupedLayer:
    """Stands for one attention layer's cache, for one step."""

    def __init__(self, spans: list[Span], index: int, positions: mx.array) -> None:
        self.offset = positions
        self._spans = spans
        self._index = index
        self._layer = spans[0].group.layers[index]
        self._contexts: list[Context] = []

    def make_mask(self, count: int, return_array: bool = False, window_size: int | None = None) -> None:
        """Each group makes its own."""
        if window_size not in (None, getattr(self._layer, "max_size", None)):
            raise NotImplementedError("The attention window is not that of the cache.")

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple["Keys", "Values"]:
        parts = zip(self._spans, self._split(keys), self._split(values), strict=True)
        self._contexts = [span.group.write(self._index, *new) for span, *new in parts]
        return Keys(self), Values(values)

    def attend(
        self, queries: mx.array, scale: float, sinks: mx.array | None, rotary: mx.array | None
    ) -> mx.array:
        """`rotary` is the part of latent attention's queries that carries their positions."""
        outputs = []
        rotaries = [None] * len(self._spans) if rotary is None else self._split(rotary)
        for span, context, ours, our_rotary in zip(
            self._spans, self._contexts, self._split(queries), rotaries, strict=True
        ):
            is_run = ours.shape[0] > len(span.group.rows)  # Several tokens of one row.
            ours = ours.swapaxes(0, 2) if is_run else ours
            if our_rotary is None:
                output = self._attention(ours, context, scale, sinks)
            else:
                output = self._latent(
                    ours, our_rotary.swapaxes(0, 2) if is_run else our_rotary, context, scale
                )
            outputs.append(output.swapaxes(0, 2) if is_run else output)
        return mx.concatenate(outputs) if len(outputs) > 1 else outputs[0]

    def _attention(
        self, queries: mx.array, context: Context, scale: float, sinks: mx.array | None = None
    ) -> mx.array:
        keys, values, mask = context
        layer = self._layer
        if isinstance(layer, QuantizedKVCache):
            if sinks is None:
                return base.quantized_scaled_dot_product_attention(
                    queries * scale, keys, values, 1.0, mask, layer.group_size, layer.bits
                )
            keys, values = dequantize(keys, layer), dequantize(values, layer)
        return mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=scale, mask=mask, sinks=sinks
        )

    def _latent(self, queries: mx.array, rotary: mx.array, context: Context, scale: float) -> mx.array:
        """The cache's keys are the latents, which serve as values too. Its values are the rotary keys."""
        latents, rotary_keys, mask = context
        if isinstance(self._layer, QuantizedKVCache):
            rotary_keys = dequantize(rotary_keys, self._layer)
        rows, heads, count, _ = queries.shape
        # All heads read the same latents, so they are folded into one that reads them once.
        folded = (rows, 1, heads * count, -1)
        scores = (rotary.reshape(folded) @ rotary_keys.swapaxes(-1, -2)).reshape(rows, heads, count, -1)
        if mask is not None:
            scores = mx.where(mask, scores, mx.finfo(scores.dtype).min)
        output = self._attention(
            queries.reshape(folded), Context(latents, latents, scores.reshape(folded)), scale
        )
        return output.reshape(queries.shape)

    def _split(self, array: mx.array) -> list[mx.array]:
        return [array[span.tokens] for span in self._spans] if len(self._spans) > 1 else [array]


class Keys:
    def __init__(self, layer: GroupedLayer) -> None:
        self.layer = layer


class Values:
    def __init__(self, new: mx.array) -> None:
        self._new = new

    def swapaxes(self, *_: int) -> mx.array:
        """Latent attention multiplies its rotary queries by this, and passes the product on as a mask.

        With the identity, that mask is the queries themselves, for each group to score against its own keys.
        """
        return mx.eye(self._new.shape[-1], dtype=self._new.dtype)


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
