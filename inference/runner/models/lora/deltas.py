"""What an adapter adds to the modules of a network, whichever layout it came in."""

import re
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import MERGE_IT, UnshareableError

# An embedding table is used in two ways: to look tokens up and, if it is tied, as the output matrix.
Use = Literal["product", "experts", "lookup", "output"]
USES: dict[str, Use] = {"Linear": "product", "SwitchLinear": "experts", "Embedding": "lookup"}

Modules = dict[str, Any]  # A network's, by name.
Parts = dict[str, dict[str, mx.array]]  # An adapter's tensors, by module and then by role, such as "a".


class Target(NamedTuple):
    module: str  # Its name in the network.
    use: Use


class Delta(NamedTuple):
    """Adds `x @ a @ b` to a module's result. The first axis is for experts, and of length one without any."""

    a: mx.array
    b: mx.array  # With the adapter's scale in it.
    magnitude: mx.array | None = None  # DoRA's.

    def transposed(self) -> "Delta":
        return Delta(self.b.swapaxes(1, 2), self.a.swapaxes(1, 2))


def dimensions(module: Any, use: Use) -> tuple[int, int, int]:
    """Its experts, inputs and outputs."""
    *experts, rows, columns = module.weight.shape
    columns = columns * 32 // module.bits if "scales" in module else columns
    inputs, outputs = (rows, columns) if use == "lookup" else (columns, rows)
    return experts[0] if experts else 1, inputs, outputs


def by_module(tensors: dict[str, mx.array], pattern: re.Pattern[str]) -> Parts:
    """The pattern's first group is the module, and its last is the role."""
    parts: Parts = defaultdict(dict)
    for name, tensor in sorted(tensors.items()):
        if not (match := pattern.fullmatch(name)):
            raise LoadError(f"The adapter holds {name}, which is no LoRA weight. {MERGE_IT}")
        parts[match[1]][match[match.lastindex or 0].lower()] = tensor
    for module, found in parts.items():
        if not ({"a", "b"} <= found.keys() and 2 <= found["a"].ndim == found["b"].ndim <= 3):
            raise LoadError(f"The adapter lacks one of the two matrices of {module}. Copy it again.")
    return parts


def target_of(name: str, modules: Modules) -> Target:
    if name not in modules:
        raise misfit(f"it adapts {name}, and the base has no such module in mlx-lm")
    kind = type(modules[name]).__name__
    if use := USES.get(kind.removeprefix("Quantized")):
        return Target(name, use)
    raise UnshareableError(f"It adapts {name}, which is a {kind}.")


def tied_table(modules: Modules) -> str | None:
    """The name of the embedding table that is the output matrix too, if there is one."""
    if any(name.rpartition(".")[2] == "lm_head" for name in modules):
        return None
    tables = (name for name, module in modules.items() if hasattr(module, "as_linear"))
    return min(tables, key=len, default=None)


def misfit(how: str) -> LoadError:
    return LoadError(
        f"The adapter does not fit this base: {how}. Register it on the model that it was trained on."
    )
