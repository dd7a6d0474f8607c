"""Builds one adapter into a network, with mlx-lm's own layers. That is for a runner that shares nothing."""

from pathlib import Path
from typing import Any

from mlx.utils import tree_unflatten
from mlx_lm.tuner.dora import DoRALinear
from mlx_lm.tuner.lora import LoRAEmbedding, LoRALinear, LoRASwitchLinear
from mlx_lm.utils import load_adapters

from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import MERGE_IT, PeftConfig, UnshareableError, read_config
from inference.runner.models.lora.deltas import Delta, Target, tied_table
from inference.runner.models.lora.files import read_deltas


def wrap(network: Any, folder: Path) -> None:
    config = read_config(folder)
    if isinstance(config, PeftConfig):
        try:
            deltas = read_deltas(folder, network)
        except UnshareableError as error:
            raise LoadError(f"PEFT's layout cannot be served for this adapter. {error} {MERGE_IT}") from None
        modules = dict(network.named_modules())
        layers = [(each.module, _layer(modules, each, delta, config)) for each, delta in deltas.items()]
        network.update_modules(tree_unflatten(layers))
    else:
        load_adapters(network, str(folder))
    network.eval()  # The adapter's dropout starts in training mode.


def _layer(modules: dict[str, Any], target: Target, delta: Delta, config: PeftConfig) -> Any:
    # mlx-lm's layer would adapt both uses of a tied table, and it has another DoRA for a table than PEFT.
    if target.use != "product" and (config.use_dora or target.module == tied_table(modules)):
        raise LoadError(f"PEFT's layout cannot adapt {target.module} in a runner of its own. {MERGE_IT}")
    kinds: dict[str, Any] = {"product": LoRALinear, "experts": LoRASwitchLinear, "lookup": LoRAEmbedding}
    kind = DoRALinear if config.use_dora else kinds[target.use]
    layer = kind.from_base(modules[target.module], r=delta.a.shape[-1], scale=1.0)
    layer.lora_a, layer.lora_b = (
        each.swapaxes(1, 2) if target.use == "experts" else each[0] for each in (delta.a, delta.b)
    )
    if config.use_dora:
        layer.m = delta.magnitude
    return layer
