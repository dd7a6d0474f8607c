"""How a checkpoint is built, for clients that show it. Hosts tell it, as a gateway may lack the files."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from inference.damage import WEIGHTS, tensor_sizes
from inference.traits import TEXT_SECTIONS


class Build(Struct, frozen=True, omit_defaults=True):
    """Empty or 0 is not known."""

    family: str = ""
    parameters: int = 0
    bits: int = 0  # Of most weights, if they are quantized.
    width: int = 0


def read_build(folder: Path) -> Build:
    """Reads only the config and the headers of the weights."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        text: dict[str, Any] = next(filter(None, map(config.get, TEXT_SECTIONS)), config)
        quantization = config.get("quantization") or {}
        tensors = {name: each for path in folder.glob(WEIGHTS) for name, each in tensor_sizes(path).items()}
        return Build(
            str(config.get("model_type") or "")[:100],
            _count(tensors, quantization),
            int(quantization.get("bits") or 0),
            int(text.get("hidden_size") or 0),
        )
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return Build()  # Its runner names the damaged file.


def _count(tensors: dict[str, tuple[str, int]], quantization: dict[str, Any]) -> int:
    """A quantized layer packs several weights into a number, and its scales and biases are no parameters."""
    total = 0
    for name, (dtype, size) in tensors.items():
        layer, _, part = name.rpartition(".")
        if not (quantization and f"{layer}.scales" in tensors) or part == "bias":
            total += size * 8 // int(next(iter(re.findall(r"\d+", dtype)), 8))
        elif part == "weight":
            own = quantization.get(layer)
            total += size * 8 // int((own if isinstance(own, dict) else quantization)["bits"])
    return total
