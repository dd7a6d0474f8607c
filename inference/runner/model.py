"""A model's weights in memory, and what the loop needs to know about its caches."""

import logging
from typing import Any, NamedTuple, Self

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_adapters, load_model, maybe_set_recommended_wired_limit

from inference.runner import kv
from inference.runner.batch_cache import BatchCache
from inference.runner.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

MAX_BUFFER_POOL_BYTES = 512 * 2**20
TRIAL_ROWS = 11  # No model has this many heads, so a misshapen mask cannot broadcast by luck.
# These take a token's position from the padded length, and so are wrong in a batch without failing.
MISPLACED_BY_PADDING = {"afm7"}


class WeightsPlan(NamedTuple):
    bytes: int
    widened: bool


def plan_weights(checkpoint: Checkpoint, budget: int) -> WeightsPlan:
    """A CPU's BLAS serves float32 alone, so weights are widened there if half of the budget holds them."""
    widened = _on_cpu() and checkpoint.weights_bytes(widened=True) <= budget // 2
    return WeightsPlan(checkpoint.weights_bytes(widened=widened), widened)


def _on_cpu() -> bool:
    return mx.default_device() == mx.Device(mx.cpu)


def _column_major(weight: mx.array) -> mx.array:
    """The same matrix, laid out as OpenBLAS reads it fastest."""
    return mx.contiguous(weight.T).T if weight.ndim == 2 and weight.dtype == mx.float32 else weight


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
        self.can_run_ahead = not _on_cpu()  # There, starting a step takes as long as finishing it.
        self.can_batch = self._runs_batches(cache)
        self.can_always_trim = kv.can_always_trim(cache)

    @classmethod
    def load(cls, checkpoint: Checkpoint, plan: WeightsPlan, budget: int) -> Self:
        # MLX keeps freed buffers for reuse, by default until they fill the machine.
        mx.set_cache_limit(min(budget // 32, MAX_BUFFER_POOL_BYTES))
        maybe_set_recommended_wired_limit()
        trusted = checkpoint.spec.trust_remote_code
        network, _ = load_model(checkpoint.folder, lazy=True, trust_remote_code=trusted)
        if checkpoint.adapter:
            network = load_adapters(network, str(checkpoint.adapter))
            network.eval()  # The adapter's dropout starts in training mode.
        if plan.widened:
            network.set_dtype(mx.float32)
            network.apply(_column_major)
        mx.eval(network.parameters())
        mx.clear_cache()
        return cls(network)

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
