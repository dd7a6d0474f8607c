"""Loads a checkpoint's tokenizer, with its chat template from wherever the checkpoint keeps that."""

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from inference.checkpoints import SourceError
from inference.damage import damaged_files, vocabulary_size

# Where transformers finds none of the files that a tokenizer's class reads, it makes up a token or two.
FEWEST_WORDS = 8


def load_tokenizer(folder: Path, *, trusted: bool) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    except Exception as error:
        raise SourceError(_explain(error, folder, trusted)) from error
    words = len(tokenizer) - len(tokenizer.added_tokens_decoder)
    if words < FEWEST_WORDS:
        raise SourceError(f"The tokenizer in {folder} knows no words. Copy the checkpoint's tokenizer.json.")
    if words > (size := vocabulary_size(folder) or words):  # MLX would read past its table, without a word.
        raise SourceError(
            f"The tokenizer in {folder} is another model's: it has {words:,} words, and the weights have "
            f"{size:,}. Copy the checkpoint's own tokenizer files."
        )
    # Vision models keep it with their processor, where transformers' tokenizers do not look.
    if not tokenizer.chat_template:
        tokenizer.chat_template = read_settings(folder / "chat_template.json").get("chat_template")
    return tokenizer


def read_settings(path: Path) -> dict[str, Any]:
    """One of a checkpoint's JSON files. A missing one counts as empty."""
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _explain(error: Exception, folder: Path, trusted: bool) -> str:
    if damage := next(damaged_files(folder), None):
        return damage
    hints = []
    if any(folder.glob("*tiktoken*")) and not importlib.util.find_spec("tiktoken"):
        hints.append(f"It needs the package tiktoken: run `{sys.executable} -m pip install tiktoken`.")
    if not trusted and "auto_map" in read_settings(folder / "tokenizer_config.json"):
        hints.append(
            "It is the checkpoint's own Python: read that, and add the model with --trust-remote-code."
        )
    if hints:
        return f"Cannot load the tokenizer. {' '.join(hints)}"
    names = ("*token*", "vocab*", "merges.txt")
    files = ", ".join(sorted({path.name for name in names for path in folder.glob(name)})) or "no file"
    return f"Cannot load the tokenizer from {files} in {folder}. {type(error).__name__}: {error}"
