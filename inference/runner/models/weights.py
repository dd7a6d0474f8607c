"""Loads a checkpoint's weights, in the form that this device computes with fastest."""

from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.utils import load_model

from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.lora.wrapping import wrap

MAX_BUFFER_POOL_BYTES = 512 * 2**20


class WeightsPlan(NamedTuple):
    bytes: int
    widened: bool


def plan_weights(checkpoint: Checkpoint, budget: int) -> WeightsPlan:
    """A CPU's BLAS serves float32 alone, so weights are widened there if half of the budget holds them."""
    widened = on_cpu() and checkpoint.weights_bytes(widened=True) <= budget // 2
    return WeightsPlan(checkpoint.weights_bytes(widened=widened), widened)


def on_cpu() -> bool:
    return mx.default_device() == mx.Device(mx.cpu)


def wire_memory(share: float, budget: int) -> None:
    """Keeps macOS from paging the weights out. Wiring all that it allows has panicked the kernel."""
    working_set = mx.device_info().get("max_recommended_working_set_size")  # Only Metal has one.
    if working_set and share:
        mx.set_wired_limit(min(int(share * int(working_set)), budget))


def laid_out(weight: mx.array) -> mx.array:
    """The same weights. On a CPU a matrix is stored column by column, which OpenBLAS reads faster."""
    is_for_blas = on_cpu() and weight.ndim == 2 and weight.dtype == mx.float32
    return mx.contiguous(weight.T).T if is_for_blas else weight


def load_network(checkpoint: Checkpoint, plan: WeightsPlan, budget: int) -> Any:
    return materialise(open_network(checkpoint), plan, budget)


def open_network(checkpoint: Checkpoint) -> Any:
    """Each weight is read only when something that needs it is evaluated."""
    trusted = checkpoint.spec.trust_remote_code
    network, _ = load_model(checkpoint.folder, lazy=True, trust_remote_code=trusted)
    if checkpoint.adapter:
        wrap(network, checkpoint.adapter)
    return network


def materialise(network: Any, plan: WeightsPlan, budget: int) -> Any:
    """Reads the weights of a network that was loaded lazily."""
    limit_buffer_pool(budget)
    if plan.widened:
        widen(network)
    mx.eval(network.parameters())
    mx.clear_cache()
    return network


def widen(network: Any) -> None:
    network.set_dtype(mx.float32)
    network.apply(laid_out)


def limit_buffer_pool(budget: int) -> None:
    """MLX keeps freed buffers for reuse, by default until they fill the machine."""
    mx.set_cache_limit(min(budget // 32, MAX_BUFFER_POOL_BYTES))
