"""A model's context and what it can do, told from its files, so that a gateway can list them unloaded."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from inference.gaps import gap_form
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
    "max_target_positions",  # Whisper's decoder, as transformers names it,
    "n_text_ctx",  # and as OpenAI does.
)
TEXT_SECTIONS = ("text_config", "llm_config", "language_config")  # Of a vision model's config.
# Such a section leaves out whatever equals transformers' default for its model type.
DEFAULT_CONTEXT_LENGTHS = {
    "gemma": 8192,
    "gemma2": 8192,
    "gemma3_text": 131_072,
    "llama": 2048,
    "mistral": 131_072,
    "qwen2": 32_768,
}
ADDED_TOKENS_BYTES = 2**18  # A tokenizer's files list these before its megabytes of vocabulary.
NO_LIMIT = 10**8  # A tokenizer that was given no length saves a far larger number.


class Traits(Struct, frozen=True):
    """None is not known."""

    context_length: int | None = None
    reasons: bool | None = None
    fills_gaps: bool | None = None
    refuses_tools: bool = False  # Its tool format has failed its proof, which only a runner can tell.


def read_traits(folder: Path, spec: ModelSpec) -> Traits:
    """Raises OSError or ValueError if the files cannot be read. A runner knows better whether it reasons."""
    files = (folder / "chat_template.jinja", folder / "tokenizer_config.json")
    text = spec.chat_template or "".join(path.read_text("utf-8") for path in files if path.exists())
    signs = filter(None, (format.reasoning_sign for format in FORMATS.values()))
    return Traits(context_length(folder, spec), any(sign in text for sign in signs), _fills_gaps(folder))


def _fills_gaps(folder: Path) -> bool:
    heads = b""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            heads += file.read(ADDED_TOKENS_BYTES)
    return bool(
        gap_form(
            lambda token: any(json.dumps(token, ensure_ascii=x).encode() in heads for x in (False, True))
        )
    )


def context_length(folder: Path, spec: ModelSpec) -> int | None:
    """None if neither the files nor an admin has stated one."""
    config = json.loads((folder / "config.json").read_bytes())
    section: dict[str, Any] = next(filter(None, map(config.get, TEXT_SECTIONS)), {})
    is_gemma3 = config.get("model_type") in ("gemma3", "gemma3_text")
    default = DEFAULT_CONTEXT_LENGTHS.get("gemma3_text" if is_gemma3 else section.get("model_type", ""))
    config = config | section
    length = next((int(config[key]) for key in CONTEXT_KEYS if config.get(key)), default)
    if length is None:
        return spec.context_limit or _tokenizers_length(folder)
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if "yarn" in (rope.get("type"), rope.get("rope_type")):
        # Qwen's instructions for a longer context add this section and leave the stated length alone.
        length = max(length, int(rope.get("original_max_position_embeddings", 0) * rope.get("factor", 1)))
    return min(length, spec.context_limit or length)


def _tokenizers_length(folder: Path) -> int | None:
    with suppress(FileNotFoundError):
        length = json.loads((folder / "tokenizer_config.json").read_bytes()).get("model_max_length")
        if isinstance(length, int | float) and 1 < length < NO_LIMIT:
            return int(length)
    return None
