"""Finds out, as a model loads, how it can be run. No list of names decides.

A model batches by group if it can, else padded, else not at all. Those trials only build graphs, so they take
no memory. A model that batches by group is then rewritten to take fewer operations (fusion/), and keeps the
rewrites only if a few real passes give the logits and the KV that they gave before.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import QuantizedKVCache

from inference.runner.batching import kernels
from inference.runner.batching.grouped import GroupedBatch
from inference.runner.batching.network import GroupedNetwork
from inference.runner.batching.padded import PaddedBatch
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv, quantized
from inference.runner.fusion.selection import Selection
from inference.runner.models.device import is_device_error

logger = logging.getLogger(__name__)

ROWS = 11  # No model has this many heads, so a misshapen mask cannot broadcast by luck.
# These take a token's position from the padded length, and so are wrong in a batch without failing.
MISPLACED_BY_PADDING = {"afm7"}
FAR_POSITION = 2**20  # Past any limit at which a model may change how it counts positions.
# The error that rounding may cause, as a share of an array's norm. A wrong rewrite is off by far more.
FLOAT32_ERROR = 0.002
COARSE_ERROR = 0.1


def group(network: Any, blank: kv.Cache) -> GroupedNetwork | None:
    grouped = GroupedNetwork(network, blank)
    return grouped if succeeds(partial(_build, grouped, blank, Feed()), "run attention by group") else None


def feeds_several(network: GroupedNetwork, blank: kv.Cache) -> bool:
    return succeeds(partial(_build, network, blank, Feed(3, 3)), "feed a row several tokens")


def pads(network: Any, new_cache: Callable[[], kv.Cache]) -> bool:
    def trial() -> None:
        if getattr(network, "model_type", None) in MISPLACED_BY_PADDING:
            raise NotImplementedError("Padding would change its output.")
        rows = [Row(new_cache(), 0) for _ in range(ROWS)]
        network(mx.array([[0, 0]]), cache=quantized.readable(rows[0].cache))
        batch = PaddedBatch(network, Selection())
        batch.forward(dict.fromkeys(rows, Feed()), mx.array([0] * ROWS))
        batch.release(rows[1:])

    return succeeds(trial, "run a padded batch")


def rewrite(
    network: GroupedNetwork,
    blank: kv.Cache,
    width: int,
    all_agree: Callable[[bool], bool],
    *,
    feeds_several: bool,
) -> None:
    """Switches on all the rewrites, or all but compiling, or none."""
    rehearse = partial(_rehearse, network, blank, width, feeds_several)
    expected: list[mx.array] = []

    def join() -> None:
        expected.extend(rehearse(0))
        mx.eval(expected)
        build = partial(_build, network, blank, Feed())
        network.products.join(network.network, build)
        if not kernels.is_fused():
            network.rope.learn(build, lambda: network.stages.shared[0])
        network.selects_early = True

    def prove(*, compiled: bool) -> None:
        network.stages.is_on = compiled
        # Sizes are compiled when they come a second time. That must happen on other tokens and positions
        # than those of the proof, or a value that was wrongly taken for a constant would go unnoticed.
        for _ in range(2 if compiled else 0):
            rehearse(1)
        is_coarse = any(isinstance(layer, QuantizedKVCache) for layer in kv.layers(blank))
        is_coarse |= any(array.itemsize < 4 for array in expected)
        if not all_agree(_agree(rehearse(0), expected, COARSE_ERROR if is_coarse else FLOAT32_ERROR)):
            raise ValueError("The results differ.")

    if succeeds(join, "have its products joined"):
        if succeeds(partial(prove, compiled=True), "be compiled"):
            return
        if succeeds(partial(prove, compiled=False), "be rewritten"):
            logger.warning(
                "This model's layers cannot be compiled, so its steps are slower than they could be."
            )
            return
    logger.warning("This model cannot be rewritten, so its steps are slower than they could be.")
    network.selects_early = False
    network.products.separate()
    network.rope.forget()


def _build(network: GroupedNetwork, blank: kv.Cache, first: Feed) -> None:
    rows = [Row(kv.blank(blank), 0, shift=index * FAR_POSITION) for index in range(ROWS)]
    feeds = dict.fromkeys(rows, Feed()) | {rows[0]: first}
    for run in GroupedBatch(network).forward(feeds, mx.array([0] * (ROWS - 1 + first.count))).runs.values():
        run.roll_back(1)


def _rehearse(
    network: GroupedNetwork, blank: kv.Cache, width: int, feeds_several: bool, variant: int
) -> list[mx.array]:
    """A chunk beside a plain row, a stack, and a row alone. Returns the logits and caches, unevaluated."""
    one, other = (Row(kv.blank(blank), 0, shift=shift + 7 * variant) for shift in (0, 5))
    passes = [{one: Feed(), other: Feed()}, {other: Feed()}]
    if feeds_several:
        passes.insert(0, {one: Feed(2), other: Feed()})
    batch, results, first = GroupedBatch(network), [], 50 * variant
    for feeds in passes:
        count = sum(feed.count for feed in feeds.values())
        tokens = [(37 * index + 11) % width for index in range(first, first + count)]
        results.append(batch.forward(feeds, mx.array(tokens)).logits)
        first += count
    arrays = kv.arrays_in([results, [layer.state for layer in (*one.layers, *other.layers)]])
    return [array for array in arrays if mx.issubdtype(array.dtype, mx.floating)]


def _agree(arrays: list[mx.array], expected: list[mx.array], error: float) -> bool:
    def is_close(ours: mx.array, theirs: mx.array) -> mx.array:
        ours, theirs = (mx.nan_to_num(each.astype(mx.float32), posinf=0, neginf=0) for each in (ours, theirs))
        return mx.square(ours - theirs).sum() <= error**2 * mx.square(theirs).sum()

    pairs = list(zip(arrays, expected, strict=True))
    return all(a.shape == b.shape for a, b in pairs) and bool(
        mx.stack([is_close(*pair) for pair in pairs]).all()
    )


def succeeds(trial: Callable[[], object], what: str) -> bool:
    try:
        trial()
    except Exception as error:
        if is_device_error(error):  # It says nothing about the model.
            raise
        logger.info("This model cannot %s: %r", what, error)
        return False
    return True
