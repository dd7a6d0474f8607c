"""What an adapter's config says, in mlx-lm's layout or in PEFT's. It needs no MLX."""

import math
import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from inference.checkpoints import PEFT_WEIGHTS, adapter_weights
from inference.runner.models.checkpoint import LoadError

MERGE_IT = "Merge the adapter into its base, and register the result."
# With any of these, PEFT computes something else than the base's product plus a low-rank one.
UNSERVED_OPTIONS = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)
# Other starts, such as PiSSA's, change the base's weights. The adapter is right only on that changed base.
PLAIN_STARTS = ("true", "gaussian", "eva", "orthogonal", "mica", "nora")


class UnshareableError(Exception):
    """The adapter may well work, but only in a runner of its own. The message says why."""


class LoraParameters(Struct):
    scale: float


class MlxConfig(Struct):
    fine_tune_type: Literal["lora", "dora", "full"] | None = None
    lora_parameters: LoraParameters | None = None


class PeftConfig(Struct):
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    use_dora: bool = False
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None
    ensure_weight_tying: bool = False
    target_parameters: list[str] | None = None
    peft_version: str | None = None

    def targets(self, parameter: str) -> bool:
        return any(f".{parameter}".endswith(f".{each}") for each in self.target_parameters or ())

    def is_older_than(self, *version: int) -> bool:
        """PEFT has noted its version since 0.18."""
        return tuple(map(int, re.findall(r"\d+", self.peft_version or "0"))) < version

    def rank(self, module: str) -> int:
        return int(_for_module(self.rank_pattern, module, self.r))

    def scale(self, module: str) -> float:
        rank, alpha = self.rank(module), _for_module(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def read_config(folder: Path) -> MlxConfig | PeftConfig:
    text = (folder / "adapter_config.json").read_text("utf-8-sig")
    try:
        if adapter_weights(folder).name == PEFT_WEIGHTS:
            _refuse_unserved(msgspec.json.decode(text, type=dict[str, Any]))
            return msgspec.json.decode(text, type=PeftConfig)
        config = msgspec.json.decode(text, type=MlxConfig)
    except msgspec.ValidationError as error:
        raise LoadError(f"The adapter's adapter_config.json cannot be used: {error}.") from None
    if config.fine_tune_type != "full" and not config.lora_parameters:
        raise LoadError(
            "The adapter's adapter_config.json has no lora_parameters, which mlx-lm's layout needs. "
            f"If PEFT trained it, name its weights {PEFT_WEIGHTS}."
        )
    return config


def _refuse_unserved(config: dict[str, Any]) -> None:
    unserved = [name for name in UNSERVED_OPTIONS if config.get(name)]
    if str(config.get("peft_type") or "LORA").upper() != "LORA":
        unserved.insert(0, "peft_type")
    if config.get("bias") not in (None, "none"):
        unserved.append("bias")
    if str(config.get("init_lora_weights") or True).lower() not in PLAIN_STARTS:
        unserved.append("init_lora_weights")
    for name in unserved:
        value = msgspec.json.encode(config[name]).decode()[:100]
        raise LoadError(f"The adapter was trained with {name} = {value}, which is not plain LoRA. {MERGE_IT}")


def _for_module(patterns: dict[str, Any] | None, module: str, default: float) -> float:
    """As in PEFT, the first pattern counts that matches the end of the module's name, from a dot on."""
    matching = (value for key, value in (patterns or {}).items() if re.match(rf"(.*\.)?({key})$", module))
    return next(matching, default)
