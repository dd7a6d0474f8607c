"""The arithmetic of one group's attention.

Queries come with the pass's tokens along their first axis, and outputs leave in the same shape. In a stack
each token belongs to another row of the keys. In a run all belong to the one row.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models import base
from mlx_lm.models.cache import QuantizedKVCache

from inference.runner.batching.groups import Context
from inference.runner.cache.quantized import dequantize
from inference.runner.models.weights import on_cpu

# Metal spreads long keys over the whole GPU only for so many queries, and so many queries times the heads
# that share a key. Past either limit one core reads all of a head's keys, or the kernel is not fused at all.
FAST_QUERIES = 8
FAST_QUERY_HEADS = 32
# Each piece of a draft reads the keys again. Past these sizes, the kernel for prompts is taken to be faster.
MOST_IN_PIECES = 32
FEWEST_KEYS_FOR_PIECES = 1024
# A longer run has quantized KV widened for it, so that a GPU never holds all of its scores at once.
MOST_ON_QUANTIZED = 64

# Takes the queries, their context, sinks or rotary queries if the model has any, and whether they are a run.
Kernel = Callable[[mx.array, Context, Any, bool], mx.array]


def is_fused() -> bool:
    return not on_cpu()


def standard(
    layer: Any, scale: float, queries: mx.array, context: Context, sinks: mx.array | None, is_run: bool
) -> mx.array:
    keys, values, mask = context
    queries, count = (queries.swapaxes(0, 2), len(queries)) if is_run else (queries, 1)
    if isinstance(layer, QuantizedKVCache) and (sinks is not None or count > MOST_ON_QUANTIZED):
        keys, values = dequantize(keys, layer), dequantize(values, layer)
    if not isinstance(keys, mx.array):
        output = _attention(layer, scale, queries, keys, values, mask and mask.array)
    elif mask and is_run and count <= MOST_IN_PIECES and keys.shape[2] >= FEWEST_KEYS_FOR_PIECES:
        output = _in_pieces(scale, queries, keys, values, mask.cheapest, sinks)
    else:
        output = _attention(layer, scale, queries, keys, values, mask and mask.cheapest, sinks)
    return output.swapaxes(0, 2) if is_run else output


def folded(queries: mx.array, context: Context, _: None, is_run: bool) -> mx.array:
    """For a CPU, where MLX's attention is a dozen operations that read the keys once for each head.

    The queries are already scaled, and the heads that share a key have become so many queries of one head.
    """
    keys, values, mask = context
    count, heads, shared, width = queries.shape
    if is_run:
        queries = queries.swapaxes(0, 1).reshape(1, heads, -1, width)
    scores = queries @ keys.swapaxes(2, 3)
    output: mx.array = mx.softmax(scores + mask.bias(scores) if mask else scores, -1, precise=True) @ values
    return output.reshape(heads, count, shared, -1).swapaxes(0, 1) if is_run else output


def latent(
    layer: Any, scale: float, queries: mx.array, context: Context, rotary: mx.array, is_run: bool
) -> mx.array:
    """The cache's keys are the latents, which serve as values too. Its values are the rotary keys."""
    latents, rotary_keys, mask = context
    if isinstance(layer, QuantizedKVCache):
        rotary_keys = dequantize(rotary_keys, layer)
    # All heads read the same latents, so they are folded into one that reads them once.
    shape = (1 if is_run else len(queries), 1, -1)
    scores = rotary.reshape(*shape, rotary.shape[-1]) @ rotary_keys.swapaxes(2, 3)
    scores = scores + mask.bias(scores) if mask else scores
    output = _attention(layer, scale, queries.reshape(*shape, queries.shape[-1]), latents, latents, scores)
    return output.reshape(queries.shape)


def _in_pieces(
    scale: float, queries: mx.array, keys: mx.array, values: mx.array, mask: Any, sinks: mx.array | None
) -> mx.array:
    count, earlier = queries.shape[2], keys.shape[2] - queries.shape[2]
    size = min(FAST_QUERIES, FAST_QUERY_HEADS * keys.shape[1] // queries.shape[1]) or count
    outputs = []
    for start in range(0, count, size):
        ours, seen = slice(start, start + size), slice(earlier + start + size)
        our_mask = mask if isinstance(mask, str) else mask[ours, seen]
        piece = queries[:, :, ours], keys[:, :, seen], values[:, :, seen]
        outputs.append(mx.fast.scaled_dot_product_attention(*piece, scale=scale, mask=our_mask, sinks=sinks))
    return mx.concatenate(outputs, axis=2)


def _attention(
    layer: Any,
    scale: float,
    queries: mx.array,
    keys: Any,
    values: Any,
    mask: Any,
    sinks: mx.array | None = None,
) -> mx.array:
    if isinstance(keys, mx.array):
        return mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=scale, mask=mask, sinks=sinks
        )
    return base.quantized_scaled_dot_product_attention(
        queries * scale, keys, values, 1.0, mask, layer.group_size, layer.bits
    )
