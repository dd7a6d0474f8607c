"""Reads an adapter's tensors, and finds the module of the network that each belongs to.

Every tensor must have its place. One that is left over, or has the wrong shape, refuses the adapter, since a
reply without it would be wrong with no sign of that.
"""

import re
from pathlib import Path
from typing import Any, cast

import mlx.core as mx

from inference.checkpoints import adapter_weights
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import PeftConfig, read_config
from inference.runner.models.lora.deltas import (
    Delta,
    Modules,
    Target,
    by_module,
    dimensions,
    misfit,
    target_of,
    tied_table,
)
from inference.runner.models.lora.peft import from_peft

MLX_TENSOR = re.compile(r"(.+)\.lora_([ab])")


def read_deltas(folder: Path, network: Any) -> dict[Target, Delta]:
    """They are unevaluated."""
    config, modules = read_config(folder), dict(network.named_modules())
    tensors = cast(dict[str, mx.array], mx.load(str(adapter_weights(folder))))
    if isinstance(config, PeftConfig):
        deltas = from_peft(config, tensors, network)
    else:
        assert config.lora_parameters
        deltas = _from_mlx(config.lora_parameters.scale, tensors, modules)
    if not deltas:
        raise LoadError("The adapter's file holds no LoRA weights. Copy it again.")
    for target, (a, b, _) in deltas.items():
        experts, inputs, outputs = dimensions(modules[target.module], target.use)
        if (a.shape, b.shape) != ((experts, inputs, a.shape[-1]), (experts, a.shape[-1], outputs)):
            raise misfit(
                f"its {target.module} maps {a.shape[1]} values to {b.shape[-1]}, with the ranks "
                f"{a.shape[-1]} and {b.shape[1]}, and the base's maps {inputs} to {outputs}"
            )
    return deltas


def _from_mlx(scale: float, tensors: dict[str, mx.array], modules: Modules) -> dict[Target, Delta]:
    deltas = {}
    for name, found in by_module(tensors, MLX_TENSOR).items():
        a, b = found["a"], found["b"].astype(mx.float32) * scale
        a, b = (each.swapaxes(1, 2) if each.ndim == 3 else each[None] for each in (a, b))
        deltas[target := target_of(name, modules)] = Delta(a, b)
        if target.use == "lookup" and tied_table(modules) == name:
            deltas[Target(name, "output")] = Delta(a, b).transposed()
    return deltas
