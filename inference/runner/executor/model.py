"""A model's weights in memory, and what the loop needs to know about its caches.

How a model can batch is found by trial as it loads: by group if it can, else padded, else not at all. Nothing
in those trials is evaluated, so they take no memory.
"""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, make_prompt_cache

from inference.runner.batching import attention, recurrent
from inference.runner.batching.grouped import GroupedCache, can_group
from inference.runner.batching.padded import PaddedCache
from inference.runner.cache import kv, quantized
from inference.runner.executor.draft_networks import DraftModel
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.device import is_device_error
from inference.runner.models.weights import on_cpu
from inference.runner.vision.encoder import Encoder

logger = logging.getLogger(__name__)

TRIAL_ROWS = 11  # No model has this many heads, so a misshapen mask cannot broadcast by luck.
# These take a token's position from the padded length, and so are wrong in a batch without failing.
MISPLACED_BY_PADDING = {"afm7"}
NOT_QUANTIZABLE = "This model's KV cannot be quantized: {}. Register it with --kv-bits off."


class Model:
    def __init__(self, network: Any, kv_bits: int | None = None, encoder: Encoder | None = None) -> None:
        self.network = network
        self.encoder = encoder
        self.draft: DraftModel | None = None
        self.weights_bytes = kv.array_bytes(network.parameters()) + (encoder.bytes if encoder else 0)
        self._quantization: tuple[list[int | None], int] | None = None
        cache = self._warm_up()
        if kv_bits:
            self._quantization = _group_sizes(cache), kv_bits
            try:
                cache = self._warm_up()
            except AttributeError as error:
                raise LoadError(NOT_QUANTIZABLE.format("it reads its cache in a way of its own")) from error
        self.blank = kv.blank(cache)
        self._own_layers = len(cache)
        self.can_run_ahead = not on_cpu()  # There, starting a step takes as long as finishing it.
        self.can_always_trim = kv.can_always_trim(cache)
        self.is_grouped = can_group(cache) and _passes(self._try_groups, "run attention by group")
        # Whether `GroupedCache.forward` may be given counts, and a row be rolled back.
        self.can_feed_several = self.is_grouped and _passes(self._try_several, "feed a row several tokens")
        self.can_batch = self.is_grouped or _passes(self._try_padding, "run a padded batch")
        if encoder and encoder.has_grid and not self.is_grouped:
            raise LoadError("This vision model places its tokens in a way that Russet cannot batch.")
        if not self.can_batch:
            logger.warning("This model cannot batch, and will answer one request at a time.")
        self.footprint = dataclasses.replace(kv.footprint(cache), is_padded=not self.is_grouped)

    def add_draft(self, draft: DraftModel) -> None:
        """From here on, a sequence's cache is the model's layers and then the draft's."""
        cache = self.new_cache()
        self.read([0], cache)
        cache += draft.warm_up()
        self.draft = draft
        self.weights_bytes += draft.weights_bytes
        self.blank = kv.blank(cache)
        self.can_always_trim = kv.can_always_trim(cache)
        self.footprint = kv.footprint(cache)

    def split(self, cache: kv.Cache) -> tuple[kv.Cache, kv.Cache]:
        """The model's own layers, and the draft's."""
        return cache[: self._own_layers], cache[self._own_layers :]

    def new_cache(self) -> kv.Cache:
        cache: kv.Cache = make_prompt_cache(self.network)
        cache = quantized.convert(cache, *self._quantization) if self._quantization else cache
        return cache + self.draft.new_cache() if self.draft else cache

    def new_batch_cache(self) -> GroupedCache | PaddedCache:
        blank, _ = self.split(self.blank)
        return GroupedCache(self.network, blank) if self.is_grouped else PaddedCache(self.network)

    def read(self, tokens: list[int], cache: kv.Cache) -> mx.array:
        """Adds tokens to a cache. Their logits are returned unevaluated, and cost nothing unless used."""
        logits: mx.array = self.network(mx.array([tokens]), cache=quantized.readable(cache))
        kv.evaluate(cache)
        return logits[0]

    def _warm_up(self) -> kv.Cache:
        """Shows the cache's shapes, and compiles kernels before any request has to wait for them."""
        cache = self.new_cache()
        self.read([0, 0], cache)
        logits = self.network(mx.array([[0]]), cache=quantized.readable(cache))
        mx.eval(logits)
        self.width: int = logits.shape[-1]
        return cache

    def _try_groups(self) -> None:
        attention.install(self.network)
        self._trial_batch().forward(mx.array([0] * TRIAL_ROWS))

    def _try_several(self) -> None:
        if any(isinstance(layer, ArraysCache) for layer in kv.layers(self.blank)):
            recurrent.install(self.network)
        batch = self._trial_batch()
        batch.forward(mx.array([0] * (TRIAL_ROWS + 2)), [3] + [1] * (TRIAL_ROWS - 1))
        batch.roll_back(0, 1)

    def _trial_batch(self) -> GroupedCache:
        batch = GroupedCache(self.network, self.blank)
        batch.add([self.new_cache() for _ in range(TRIAL_ROWS)], [0] * TRIAL_ROWS)
        return batch

    def _try_padding(self) -> None:
        if getattr(self.network, "model_type", None) in MISPLACED_BY_PADDING:
            raise NotImplementedError("Padding would change its output.")
        caches = [self.new_cache() for _ in range(TRIAL_ROWS)]
        self.read([0, 0], caches[0])
        batch = PaddedCache(self.network)
        batch.add(caches, [2] + [0] * (TRIAL_ROWS - 1))
        batch.forward(mx.array([0] * TRIAL_ROWS))
        batch.keep([0])


def _passes(trial: Callable[[], None], what: str) -> bool:
    try:
        trial()
    except Exception as error:
        if is_device_error(error):  # It says nothing about the model.
            raise
        logger.info("This model cannot %s: %r", what, error)
        return False
    return True


def _group_sizes(cache: kv.Cache) -> list[int | None]:
    if not any(sizes := quantized.group_sizes(cache)):
        why = f"it has no full attention with heads that are a multiple of {min(quantized.GROUP_SIZES)} wide"
        raise LoadError(NOT_QUANTIZABLE.format(why))
    return sizes
