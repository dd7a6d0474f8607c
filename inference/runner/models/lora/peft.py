"""Translates PEFT's tensors, which are named and shaped for transformers' modules, to mlx-lm's.

Experts come in two forms. With transformers 4 each is a module, adapted as any other. With transformers 5 a
layer's are stacked in two parameters, of which one fuses gate and up. The config then names those in
`target_parameters`.
"""

import re
from collections import defaultdict
from typing import Any

import mlx.core as mx

from inference.runner.models.checkpoint import LoadError
from inference.runner.models.lora.config import MERGE_IT, PeftConfig
from inference.runner.models.lora.deltas import (
    Delta,
    Target,
    by_module,
    dimensions,
    misfit,
    target_of,
    tied_table,
)

TENSOR = re.compile(
    r"(?:base_model\.model\.)?(.+?)\.(?:lora_(?:embedding_)?(A|B|magnitude)(?:_vector)?(?:\.default)?"
    r"(?:\.weight)?|base_layer\.(weight|bias))"
)
# The two libraries, and their versions, call the same modules by different names.
SPELLINGS = {
    r"^((model|language_model|text_model|transformer|backbone)\.)+": "",
    r"\bblock_sparse_moe\b": "mlp",
    r"\b(switch_mlp|experts\.switch_glu)\b": "experts",
    r"(experts(\.\d+)?)\.w1$": r"\1.gate_proj",
    r"(experts(\.\d+)?)\.w2$": r"\1.down_proj",
    r"(experts(\.\d+)?)\.w3$": r"\1.up_proj",
}
ONE_EXPERT = re.compile(r"(.+\.experts)\.(\d+)\.(\w+)")
FUSED_EXPERTS = ("gate_up_proj", "down_proj")  # PEFT wraps them in this order, the second around the first.
ROUNDING = 0.01  # Of a row's largest value, between 16 and 32 bits.
COMPARED_ROWS = 4096  # At a time, so that no whole table is ever widened.


def from_peft(config: PeftConfig, tensors: dict[str, mx.array], network: Any) -> dict[Target, Delta]:
    modules = dict(network.named_modules())
    names, table = {_plain(name): name for name in modules}, tied_table(modules)
    deltas: dict[Target, Delta] = {}
    experts: defaultdict[Target, dict[int, Delta]] = defaultdict(dict)
    for theirs, found in by_module(tensors, TENSOR).items():
        name = _plain(theirs)
        if config.use_dora != ("magnitude" in found):
            raise LoadError(f"The adapter's {theirs} and its use_dora disagree. Copy both its files again.")
        if fused := re.fullmatch(r"(.+\.experts)(\.base_layer)?", name):
            gate, up, down = (
                target_of(names.get(f"{fused[1]}.{each}_proj", theirs), modules)
                for each in ("gate", "up", "down")
            )
            count = dimensions(modules[down.module], "experts")[0]
            deltas |= _fused(config, theirs, found, count, (gate, up, down), network.model_type)
            continue
        delta = _scaled(config, f"{theirs}.weight" if config.targets(f"{theirs}.weight") else theirs, found)
        if name not in names and (expert := ONE_EXPERT.fullmatch(name)):
            target = target_of(names.get(f"{expert[1]}.{expert[3]}", theirs), modules)
            experts[target][int(expert[2])] = delta
            continue
        if table and name == "lm_head":
            target = Target(table, "output")
        else:
            target = target_of(names.get(name, theirs), modules)
        deltas[target] = delta
        if _differs(found, modules[target.module]):
            raise LoadError(f"The adapter was trained with another {theirs} than this base has. {MERGE_IT}")
    for target, each in experts.items():
        deltas[target] = _stacked(target.module, each, dimensions(modules[target.module], target.use)[0])
    if config.ensure_weight_tying and table and (lookup := deltas.get(Target(table, "lookup"))):
        deltas.setdefault(Target(table, "output"), lookup.transposed())
    return deltas


def _plain(name: str) -> str:
    for pattern, plain in SPELLINGS.items():
        name = re.sub(pattern, plain, name)
    return name


def _scaled(config: PeftConfig, name: str, found: dict[str, mx.array], experts: int = 1) -> Delta:
    """A has the experts one after another, and B has them interleaved."""
    a, b, rank = found["a"], found["b"].astype(mx.float32) * config.scale(name), config.rank(name)
    if not a.shape[0] == b.shape[1] == rank * experts:
        raise LoadError(
            f"The adapter's {name} has the rank {a.shape[0] / experts:g}, and its adapter_config.json says "
            f"{rank}. Copy both files from the same training run."
        )
    a, b = a.reshape(experts, rank, -1).swapaxes(1, 2), b.reshape(-1, rank, experts).T
    return Delta(a, b, found.get("magnitude"))


def _fused(
    config: PeftConfig,
    theirs: str,
    found: dict[str, mx.array],
    experts: int,
    targets: tuple[Target, Target, Target],
    model_type: str,
) -> dict[Target, Delta]:
    module, (gate, up, down) = theirs.removesuffix(".base_layer"), targets
    wrapped = [f"{module}.{each}" for each in FUSED_EXPERTS if config.targets(f"{module}.{each}")]
    if len(wrapped) <= (module != theirs):
        raise LoadError(f"The adapter's {theirs} is not in its target_parameters. Copy both its files again.")
    name = wrapped[-1 if module == theirs else 0]
    delta = _scaled(config, name, found, experts)
    # gpt-oss stores its experts' inputs first, and PEFT once took all models to do so.
    if model_type != "gpt_oss" and config.is_older_than(0, 19):
        delta = delta.transposed()
    if name.endswith(".down_proj"):
        return {down: delta}
    a, b, _ = delta
    half = b.shape[-1] // 2
    halves = (b[..., ::2], b[..., 1::2]) if model_type == "gpt_oss" else (b[..., :half], b[..., half:])
    return {gate: Delta(a, halves[0]), up: Delta(a, halves[1])}


def _stacked(name: str, deltas: dict[int, Delta], count: int) -> Delta:
    """An expert that was not trained gets zeros, and so does the rest of a lower rank."""
    if max(deltas) >= count:
        raise misfit(f"it adapts expert {max(deltas)} of {name}, and the base has {count}")
    rank, some = max(each.a.shape[-1] for each in deltas.values()), next(iter(deltas.values()))
    blank = Delta(mx.zeros_like(some.a), mx.zeros_like(some.b))
    ordered = [deltas.get(index, blank) for index in range(count)]
    return Delta(
        mx.concatenate([mx.pad(a, [(0, 0), (0, 0), (0, rank - a.shape[2])]) for a, _, _ in ordered]),
        mx.concatenate([mx.pad(b, [(0, 0), (0, rank - b.shape[1]), (0, 0)]) for _, b, _ in ordered]),
    )


def _differs(found: dict[str, mx.array], module: Any) -> bool:
    """PEFT saves an adapted table itself too, and loads that over the base's. Usually the two are the same.

    They may differ by rounding, or by the base's quantization. A rank of a split model has NaN for a table
    that it does not hold, and leaves the verdict to the one that does.
    """
    if "bias" in found and _is_off(found["bias"], module.get("bias", 0), ROUNDING):
        return True
    if (saved := found.get("weight")) is None:
        return False
    if saved.shape != dimensions(module, "lookup")[1:]:
        return True
    tolerance = max(2.0 ** (2 - module.bits), 0.125) if "scales" in module else ROUNDING
    for start in range(0, len(saved), COMPARED_ROWS):
        rows = slice(start, start + COMPARED_ROWS)
        ours = module.weight[rows]
        if "scales" in module:
            biases = None if module.get("biases") is None else module.biases[rows]
            ours = mx.dequantize(
                ours, module.scales[rows], biases, module.group_size, module.bits, module.mode
            )
        if _is_off(saved[rows], ours, tolerance):
            return True
    return False


def _is_off(theirs: mx.array, ours: mx.array, tolerance: float) -> bool:
    theirs = theirs.astype(mx.float32)
    # The rows of unused tokens can be too small for 16 bits to hold.
    return bool((mx.abs(theirs - ours).max(-1) > tolerance * mx.abs(theirs).max(-1) + 1e-5).any())
