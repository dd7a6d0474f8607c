"""How a checkpoint wants its texts read and pooled, as the files of sentence-transformers say."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from inference.jobs import NO_DRAFT
from inference.kinds import POOLINGS, modules_of, pooling_file
from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.prompts.tokens.loading import read_settings

# By `model_type`. RoBERTa and CamemBERT are XLM-RoBERTa with another vocabulary.
FAMILIES = {
    "bert": "bert",
    "roberta": "xlm_roberta",
    "camembert": "xlm_roberta",
    "xlm-roberta": "xlm_roberta",
    "xlm_roberta": "xlm_roberta",
    "modernbert": "modernbert",
    "qwen3": "qwen3",
    "gemma3_text": "gemma3",
}
STEPS = {"Transformer", "Pooling", "Dense", "Normalize", "LogitScore"}  # Those of modules.json that can run.
# By the flag that asks for each, in the order in which several are joined.
POOLING_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class Dense(NamedTuple):
    weights: Path
    activation: str
    width: int


@dataclass(frozen=True)
class PoolingConfig:
    family: str
    model: dict[str, Any]  # The checkpoint's config.json.
    max_length: int
    lower_case: bool
    prompts: dict[str, str]
    default_prompt: str
    pools_prompt: bool
    modes: tuple[str, ...]
    dense: tuple[Dense, ...]
    normalises: bool
    verdicts: list[int | None]  # The tokens for yes and no, where a reranker names them.

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        folder = checkpoint.folder
        config = read_settings(folder / "config.json")
        family = _family(config, checkpoint)
        steps = [(each["type"].rpartition(".")[2], folder / each["path"]) for each in modules_of(folder)]
        if unknown := {name for name, _ in steps} - STEPS:
            raise LoadError(
                f"Its modules.json has a step that Russet cannot run: {', '.join(sorted(unknown))}."
            )
        pooling = read_settings(path) if (path := pooling_file(folder)) else {}
        stated = checkpoint.spec.pooling
        modes = (POOLINGS[stated],) if stated else _modes(pooling)
        if checkpoint.kind == "embedding" and not modes:
            raise LoadError(f"{path} names no pooling. State it with --pooling cls, mean, last or max.")
        scoring = [read_settings(path / "config.json") for name, path in steps if name == "LogitScore"]
        reading = read_settings(folder / "sentence_bert_config.json")
        prompting = read_settings(folder / "config_sentence_transformers.json")
        prompts = prompting.get("prompts") or {}
        positions = config.get("max_position_embeddings")
        if family == "xlm_roberta":  # Its positions start after the padding token's id.
            positions = config["max_position_embeddings"] - config.get("pad_token_id", 1) - 1
        return cls(
            family=family,
            model=config,
            max_length=min(
                filter(None, [checkpoint.context_length, positions, reading.get("max_seq_length")])
            ),
            lower_case=bool(reading.get("do_lower_case")),
            prompts=prompts,
            default_prompt=prompts.get(prompting.get("default_prompt_name"), ""),
            pools_prompt=pooling.get("include_prompt", True),
            modes=modes,
            # mlx-vlm's EmbeddingGemma holds its own, as do the weights of its conversions.
            dense=tuple(_dense(path) for name, path in steps if name == "Dense" and family != "gemma3"),
            normalises="Normalize" in dict(steps) or not (folder / "modules.json").exists(),
            verdicts=[each.get(f"{word}_token_id") for each in scoring if each for word in ("true", "false")],
        )

    @property
    def width(self) -> int:
        """Of a whole vector."""
        return self.dense[-1].width if self.dense else int(self.model["hidden_size"]) * len(self.modes)


def _family(config: dict[str, Any], checkpoint: Checkpoint) -> str:
    model_type = config.get("model_type", "")
    family = FAMILIES.get(model_type)
    if family is None or (family, checkpoint.kind) == ("gemma3", "reranker"):
        raise LoadError(
            f"Its architecture is {model_type!r}. Choose an embedding model or reranker built on BERT, "
            "RoBERTa, XLM-RoBERTa, ModernBERT or Qwen3, or choose EmbeddingGemma."
        )
    if family == "qwen3" and "Qwen3ForSequenceClassification" in (config.get("architectures") or ()):
        raise LoadError("It is Qwen3 converted to a classifier. Choose Qwen3-Reranker as it was published.")
    is_bidirectional = bool(config.get("use_bidirectional_attention")) or config.get("is_causal") is False
    if family in ("qwen3", "gemma3") and is_bidirectional != (family == "gemma3"):
        raise LoadError(
            f"Its attention is {'bidirectional' if is_bidirectional else 'causal'}, which Russet cannot run "
            "in this architecture. Choose Qwen3-Embedding or EmbeddingGemma."
        )
    if checkpoint.adapter:
        raise LoadError("An embedding model or reranker takes no adapter. Merge it into the weights.")
    if checkpoint.spec.draft not in (None, NO_DRAFT):
        raise LoadError("An embedding model or reranker takes no draft. Register it with --draft ''.")
    return family


def _modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    named = pooling.get("pooling_mode") or [mode for flag, mode in POOLING_MODES.items() if pooling.get(flag)]
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := set(modes) - set(POOLING_MODES.values()):
        raise LoadError(f"Its pooling is one that Russet cannot run: {', '.join(sorted(unknown))}.")
    return modes


def _dense(folder: Path) -> Dense:
    config, weights = read_settings(folder / "config.json"), folder / "model.safetensors"
    if not (config and weights.exists()):
        raise LoadError(f"{folder} needs config.json and model.safetensors. Copy the whole checkpoint.")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    return Dense(weights, activation, config["out_features"])
