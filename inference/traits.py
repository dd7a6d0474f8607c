"""A model's context and whether it reasons, told from its files, so that a gateway can list them unloaded."""

import json
from pathlib import Path
from typing import Any

from msgspec import Struct

from inference.jobs import ModelSpec
from toolcalls import FORMATS

CONTEXT_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_sequence_length",
    "max_context_length",
    "model_max_length",
    "seq_length",
)
UNSTATED_CONTEXT_LENGTH = 32_768  # Recurrent models have no limit of their own.
# Their configs leave out whatever equals transformers' default.
DEFAULT_CONTEXT_LENGTHS = {"gemma3": 131_072, "gemma3_text": 131_072}


class Traits(Struct, frozen=True):
    """None is not known."""

    context_length: int | None = None
    reasons: bool | None = None


def read_traits(folder: Path, spec: ModelSpec) -> Traits:
    """Raises OSError or ValueError if the files cannot be read. A runner knows better whether it reasons."""
    files = (folder / "chat_template.jinja", folder / "tokenizer_config.json")
    text = spec.chat_template or "".join(path.read_text("utf-8") for path in files if path.exists())
    openers = filter(None, (format.reasoning_opener for format in FORMATS.values()))
    config = json.loads((folder / "config.json").read_bytes())
    return Traits(context_length(config, spec), any(opener in text for opener in openers))


def context_length(config: dict[str, Any], spec: ModelSpec) -> int:
    config = config | (config.get("text_config") or {})
    default = DEFAULT_CONTEXT_LENGTHS.get(config.get("model_type", ""))
    length = next((int(config[key]) for key in CONTEXT_KEYS if config.get(key)), default)
    if length is None:
        return spec.context_limit or UNSTATED_CONTEXT_LENGTH
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if "yarn" in (rope.get("type"), rope.get("rope_type")):
        # Qwen's instructions for a longer context add this section and leave the stated length alone.
        length = max(length, int(rope.get("original_max_position_embeddings", 0) * rope.get("factor", 1)))
    return min(length, spec.context_limit or length)
