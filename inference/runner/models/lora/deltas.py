"""Reads an adapter's tensors, and finds the module of the network that each belongs to.

Every tensor must have its place. One that is left over, or has the wrong shape, refuses the adapter, since a
reply without it would be wrong with no sign of that.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import mlx.core as mx

from inference.checkpoints import adapter_weights
from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import MERGE_IT, MlxConfig, PeftConfig, UnshareableError, read_config

# An embedding table is used in two ways: to look tokens up and, if it is tied, as the output matrix.
Use = Literal["product", "experts", "lookup", "output"]
USES: dict[str, Use] = {"Linear": "product", "SwitchLinear": "experts", "Embedding": "lookup"}

MLX_TENSOR = re.compile(r"(.+)\.lora_([ab])")
PEFT_TENSOR = re.compile(
    r"(?:base_model\.model\.)?(.+?)\.(?:lora_(?:embedding_)?(A|B|magnitude)(?:_vector)?(?:\.default)?"
    r"(?:\.weight)?|(base_layer)\.(?:weight|bias))"
)
# transformers and mlx-lm nest a language model under different names, and mlx-lm stacks its experts.
WRAPPERS = re.compile(r"^((model|language_model|text_model|transformer|backbone)\.)+")
EXPERT = re.compile(r"(.+)\.experts\.(\d+)\.(\w+)")
EXPERT_NAMES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


class Target(NamedTuple):
    module: str  # Its name in the network.
    use: Use


class Delta(NamedTuple):
    """Adds `x @ a @ b` to a module's result. The first axis is for experts, and of length one without any."""

    a: mx.array
    b: mx.array  # With the adapter's scale in it.
    magnitude: mx.array | None = None  # DoRA's.


def read_deltas(folder: Path, network: Any) -> dict[Target, Delta]:
    """They are unevaluated."""
    config, modules = read_config(folder), dict(network.named_modules())
    tensors = cast(dict[str, mx.array], mx.load(str(adapter_weights(folder))))
    if isinstance(config, PeftConfig):
        deltas = _from_peft(config, _by_module(tensors, PEFT_TENSOR), modules)
    else:
        deltas = _from_mlx(config, _by_module(tensors, MLX_TENSOR), modules)
    if not deltas:
        raise LoadError("The adapter's file holds no LoRA weights. Copy it again.")
    for target, (a, b, _) in deltas.items():
        experts, inputs, outputs = dimensions(modules[target.module], target.use)
        if (a.shape, b.shape) != ((experts, inputs, a.shape[-1]), (experts, a.shape[-1], outputs)):
            raise _misfit(
                f"its {target.module} maps {a.shape[1]} values to {b.shape[-1]}, with the ranks "
                f"{a.shape[-1]} and {b.shape[1]}, and the base's maps {inputs} to {outputs}"
            )
    return deltas


def dimensions(module: Any, use: Use) -> tuple[int, int, int]:
    """Its experts, inputs and outputs."""
    *experts, rows, columns = module.weight.shape
    columns = columns * 32 // module.bits if "scales" in module else columns
    inputs, outputs = (rows, columns) if use == "lookup" else (columns, rows)
    return experts[0] if experts else 1, inputs, outputs


def _by_module(tensors: dict[str, mx.array], pattern: re.Pattern[str]) -> dict[str, dict[str, mx.array]]:
    parts: defaultdict[str, dict[str, mx.array]] = defaultdict(dict)
    for name, tensor in sorted(tensors.items()):
        if not (match := pattern.fullmatch(name)):
            raise LoadError(f"The adapter holds {name}, which is no LoRA weight. {MERGE_IT}")
        # PEFT saves a copy of a frozen embedding table too. A resized one shows in the shape of A or B.
        if match.lastindex == 2:
            parts[match[1]][match[2].lower()] = tensor
    for module, found in parts.items():
        if not ({"a", "b"} <= found.keys() and 2 <= found["a"].ndim == found["b"].ndim <= 3):
            raise LoadError(f"The adapter lacks one of the two matrices of {module}. Copy it again.")
    return parts


def _from_mlx(
    config: MlxConfig, parts: dict[str, dict[str, mx.array]], modules: dict[str, Any]
) -> dict[Target, Delta]:
    assert config.lora_parameters
    deltas = {}
    for name, found in parts.items():
        use = _use_of(name, modules)
        a, b = found["a"], found["b"].astype(mx.float32) * config.lora_parameters.scale
        a, b = (each.swapaxes(1, 2) if each.ndim == 3 else each[None] for each in (a, b))
        deltas[Target(name, use)] = Delta(a, b)
        if use == "lookup" and _tied_table(modules) == name:
            deltas[Target(name, "output")] = _transposed(Delta(a, b))
    return deltas


def _from_peft(
    config: PeftConfig, parts: dict[str, dict[str, mx.array]], modules: dict[str, Any]
) -> dict[Target, Delta]:
    names, table = {WRAPPERS.sub("", name): name for name in modules}, _tied_table(modules)
    deltas: dict[Target, Delta] = {}
    experts: defaultdict[str, dict[int, Delta]] = defaultdict(dict)
    for theirs, found in parts.items():
        if (rank := found["a"].shape[0]) != config.rank(theirs):
            raise LoadError(
                f"The adapter's {theirs} has the rank {rank}, and its adapter_config.json says "
                f"{config.rank(theirs)}. Copy both files from the same training run."
            )
        b = found["b"].astype(mx.float32) * config.scale(theirs)
        delta = Delta(found["a"].T[None], b.T[None], found.get("magnitude"))
        if config.use_dora != ("magnitude" in found):
            raise LoadError(f"The adapter's {theirs} and its use_dora disagree. Copy both its files again.")
        name, expert = WRAPPERS.sub("", theirs), EXPERT.fullmatch(WRAPPERS.sub("", theirs))
        if name == "lm_head" and table:
            deltas[Target(table, "output")] = delta
        elif expert and name not in names:
            stacked = f"{expert[1]}.switch_mlp.{EXPERT_NAMES.get(expert[3], expert[3])}"
            experts[names.get(stacked, theirs)][int(expert[2])] = delta
        else:
            name = names.get(name, theirs)
            deltas[Target(name, _use_of(name, modules))] = delta
    for name, each in experts.items():
        deltas[Target(name, _use_of(name, modules))] = _stacked(name, each, modules[name].weight.shape[0])
    if config.ensure_weight_tying and table and (lookup := deltas.get(Target(table, "lookup"))):
        deltas.setdefault(Target(table, "output"), _transposed(lookup))
    return deltas


def _use_of(name: str, modules: dict[str, Any]) -> Use:
    if name not in modules:
        raise _misfit(f"it adapts {name}, and the base has no such module in mlx-lm")
    kind = type(modules[name]).__name__
    if use := USES.get(kind.removeprefix("Quantized")):
        return use
    raise UnshareableError(f"It adapts {name}, which is a {kind}.")


def _tied_table(modules: dict[str, Any]) -> str | None:
    """The name of the embedding table that is the output matrix too, if there is one."""
    if any(name.rpartition(".")[2] == "lm_head" for name in modules):
        return None
    tables = (name for name, module in modules.items() if hasattr(module, "as_linear"))
    return min(tables, key=len, default=None)


def _transposed(delta: Delta) -> Delta:
    return Delta(delta.b.swapaxes(1, 2), delta.a.swapaxes(1, 2))


def _stacked(name: str, deltas: dict[int, Delta], count: int) -> Delta:
    """An expert that was not trained gets zeros, and so does the rest of a lower rank."""
    if max(deltas) >= count:
        raise _misfit(f"it adapts expert {max(deltas)} of {name}, and the base has {count}")
    rank, some = max(each.a.shape[-1] for each in deltas.values()), next(iter(deltas.values()))
    blank = Delta(mx.zeros_like(some.a), mx.zeros_like(some.b))
    padded = [with_rank(deltas.get(index, blank), rank) for index in range(count)]
    return Delta(mx.concatenate([each.a for each in padded]), mx.concatenate([each.b for each in padded]))


def with_rank(delta: Delta, rank: int) -> Delta:
    """The same, padded with zeros."""
    more = 0, rank - delta.a.shape[-1]
    return Delta(mx.pad(delta.a, [(0, 0), (0, 0), more]), mx.pad(delta.b, [(0, 0), more, (0, 0)]))


def _misfit(how: str) -> LoadError:
    return LoadError(
        f"The adapter does not fit this base: {how}. Register it on the model that it was trained on."
    )
