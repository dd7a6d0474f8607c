"""Random adapters in both layouts, each strong enough to change what a model says."""

import json
import re

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers
from mlx_lm.utils import load_model


def lora(base, folder, *, seed=1, rank=2, keys=None, layers=2, kind="lora", size=0.3, dtype=mx.float32):
    """As mlx-lm saves one. Without `keys` it adapts every product of the last layers."""
    parameters = {"rank": rank, "scale": 1.5, "dropout": 0.5} | ({"keys": keys} if keys else {})
    model, _ = load_model(base, lazy=True)
    linear_to_lora_layers(model, layers, parameters, use_dora=kind == "dora")
    mx.random.seed(seed)
    weights = {
        name: (mx.random.normal(array.shape) * size + name.endswith(".m")).astype(dtype)
        for name, array in tree_flatten(model.parameters())
        if name.endswith((".lora_a", ".lora_b", ".m"))
    }
    config = {"fine_tune_type": kind, "num_layers": layers, "lora_parameters": parameters}
    return _save(folder, "adapters.safetensors", weights, config)


def as_peft(adapter, folder, divisor=lambda module: 1.0, **config):
    """The same adapter as PEFT saves it. Its B is divided by what the config will scale it with."""
    theirs = json.loads((adapter / "adapter_config.json").read_text())["lora_parameters"]
    weights = {}
    for name, array in mx.load(str(adapter / "adapters.safetensors")).items():
        module, _, part = name.rpartition(".")
        array = array * theirs["scale"] / divisor(module) if part == "lora_b" else array
        letter, module = part[-1].upper(), f"base_model.model.{module}"
        if part == "m":
            weights[f"{module}.lora_magnitude_vector"] = array
        elif "embed_tokens" in module:
            weights[f"{module}.lora_embedding_{letter}"] = array.T
        elif array.ndim == 3:
            for index, each in enumerate(array):
                weights[f"{re.sub('switch_mlp', f'experts.{index}', module)}.lora_{letter}.weight"] = each
        else:
            weights[f"{module}.lora_{letter}.weight"] = array.T
    usual = {"peft_type": "LORA", "r": theirs["rank"], "lora_alpha": theirs["rank"], "bias": "none"}
    return _save(folder, "adapter_model.safetensors", weights, usual | config)


def with_tensors(folder, tensors):
    """Adds tensors to an adapter in PEFT's layout, or replaces them."""
    weights = mx.load(path := str(folder / "adapter_model.safetensors"))
    mx.eval(weights)
    mx.save_safetensors(path, weights | {name: mx.array(each) for name, each in tensors.items()})
    return folder


def _save(folder, name, weights, config):
    folder.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(str(folder / name), weights)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
