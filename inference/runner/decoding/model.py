"""A model's weights in memory, and what the loop needs to know about its caches."""

import logging
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from inference.runner.cache import kv
from inference.runner.cache.batch_cache import BatchCache
from inference.runner.models.weights import on_cpu

logger = logging.getLogger(__name__)

TRIAL_ROWS = 11  # No model has this many heads, so a misshapen mask cannot broadcast by luck.
# These take a token's position from the padded length, and so are wrong in a batch without failing.
MISPLACED_BY_PADDING = {"afm7"}


class Model:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.weights_bytes = kv.array_bytes(network.parameters())
        # A trial run, which also compiles kernels before any request has to wait for them.
        cache = self.new_cache()
        self.read([0, 0], cache)
        logits = network(mx.array([[0]]), cache=cache)
        mx.eval(logits)
        self.width: int = logits.shape[-1]
        self.footprint = kv.footprint(cache)
        self.can_run_ahead = not on_cpu()  # There, starting a step takes as long as finishing it.
        self.can_batch = self._runs_batches(cache)
        self.can_always_trim = kv.can_always_trim(cache)

    def new_cache(self) -> kv.Cache:
        return make_prompt_cache(self.network)

    def read(self, tokens: list[int], cache: kv.Cache) -> None:
        """Adds tokens to a cache. Their logits are never evaluated, and so cost nothing."""
        self.network(mx.array([tokens]), cache=cache)
        kv.evaluate(cache)

    def _runs_batches(self, cache: kv.Cache) -> bool:
        """Found by trial: some caches cannot merge, and some models fail on a merged one.

        Nothing is evaluated, so the trial takes no memory.
        """
        if getattr(self.network, "model_type", None) in MISPLACED_BY_PADDING:
            return False
        try:
            batch = BatchCache()
            batch.add([cache, *(self.new_cache() for _ in range(TRIAL_ROWS - 1))])
            self.network(mx.array([[0]] * TRIAL_ROWS), cache=batch.layers)
            batch.keep([0])
        except Exception as error:
            logger.warning("This model cannot batch, and will answer one request at a time: %r", error)
            return False
        return True
