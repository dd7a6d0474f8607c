"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import huggingface_hub  # Its parts load when they are used. They would add a fifth to every command's time.

from inference.damage import WEIGHTS, missing_shards

if TYPE_CHECKING:
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

ADAPTER_WEIGHTS = "adapters.safetensors"
DATA_FILES = [
    "*.json",
    "*.jsonl",
    "*.jinja",
    "*.txt",
    "*.tiktoken",
    "tiktoken.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "model*.safetensors",
    "*_Dense/model.safetensors",
    ADAPTER_WEIGHTS,
]

# What shapes a reply besides the weights: the config, the template, the tokenizer and the generation config.
CONFIG_FILES = [
    "config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tekken.json",
    "tiktoken.model",
    "*.tiktoken",
    "generation_config.json",
    "*processor_config.json",
    # And what shapes a vector.
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
    "*_Dense/*",
]


class SourceError(Exception):
    """Says in one line what is wrong with a source, and how to mend it."""


def is_folder(source: str) -> bool:
    """Whether a normalised source names a folder, not a hub repository."""
    return source.startswith("/")


def normalise_source(source: str) -> str:
    """A hub id or an absolute path, from what an admin typed or pasted."""
    source = source.strip()
    hub_id = source.removeprefix("https://huggingface.co/").removesuffix("/tree/main").rstrip("/")
    if source.startswith(("/", "~", ".")) or os.path.isdir(source):  # noqa: PTH112 (this one never raises)
        return _absolute(source)
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(hub_id)
    except ValueError:
        raise SourceError(f"{source!r} is neither a folder nor a hub id such as owner/name.") from None
    return hub_id


def fetch(source: str, *, with_code: bool = False, progress: "type[tqdm] | None" = None) -> Path:
    """The source's folder, downloaded if this machine lacks it. A cached copy is never refreshed."""
    if is_folder(source):
        _require_folder(source)
        return Path(source)
    patterns = [*DATA_FILES, "*.py"] if with_code else DATA_FILES
    return find_local(source, patterns) or _download(source, patterns, progress)


def fetch_model(source: str, *, with_code: bool = False, progress: "type[tqdm] | None" = None) -> Path:
    folder = fetch(source, with_code=with_code, progress=progress)
    for pattern in ("config.json", WEIGHTS):
        if not any(folder.glob(pattern)):
            raise SourceError(f"{source} has no {pattern}. Choose an MLX or safetensors checkpoint.")
    if missing := missing_shards(folder):
        raise SourceError(
            f"{source} lacks {len(missing)} of its shards, such as {missing[0]}. Copy it again."
        )
    return folder


def fetch_adapter(source: str, *, progress: "type[tqdm] | None" = None) -> Path:
    folder = fetch(source, progress=progress)
    for name in ("adapter_config.json", ADAPTER_WEIGHTS):
        if not (folder / name).exists():
            raise SourceError(f"{source} has no {name}. Choose an adapter trained by mlx-lm.")
    return folder


def revision(folder: Path) -> str:
    """A digest of the files that shape a reply. It is cheap, and the same for copies on other machines."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in CONFIG_FILES for path in folder.glob(pattern)}):
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    for path in sorted(folder.glob(WEIGHTS)):
        size = path.stat().st_size
        with path.open("rb") as weights:
            # Fine-tunes share their header and size, so sample the values too.
            for offset in range(0, size, size // 16 + 1):
                weights.seek(offset)
                digest.update(weights.read(4096))
    return digest.hexdigest()[:16]


def find_local(source: str, patterns: list[str] = DATA_FILES) -> Path | None:
    """The source's folder, if this machine has it, or all of its download. Asks nobody."""
    if is_folder(source):
        return Path(source) if Path(source).is_dir() else None
    try:
        folder = Path(
            huggingface_hub.snapshot_download(source, allow_patterns=patterns, local_files_only=True)
        )
    except OSError:
        return None
    # The hub's client notices what is missing only in a download for which it has kept a list of files.
    has_config = (folder / "config.json").exists() or (folder / "adapter_config.json").exists()
    has_parts = has_config and any(folder.glob("*.safetensors"))
    links_hold = all(path.exists() for path in folder.iterdir())
    return folder if has_parts and links_hold and not missing_shards(folder) else None


def _absolute(source: str) -> str:
    try:
        path = Path(source).expanduser().resolve()
        with suppress(PermissionError):  # The folder may be a worker's, so only its form is judged here.
            path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise SourceError(f"{source!r} cannot be a folder ({reason}). Give its full path.") from None
    return str(path)


def _require_folder(source: str) -> None:
    try:
        os.scandir(source).close()
    except PermissionError:
        raise SourceError(f"The folder {source} cannot be read. Let Russet's account read it.") from None
    except OSError:
        if Path(source).is_file():
            raise SourceError(f"{source} is a file. Give the folder that holds the checkpoint.") from None
        raise SourceError(f"The folder {source} does not exist. Give a model's folder or a hub id.") from None


def _download(hub_id: str, patterns: list[str], progress: "type[tqdm] | None") -> Path:
    from inference import downloads

    try:
        return downloads.download(hub_id, patterns, progress)
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise SourceError(f"Cannot download {hub_id}. {downloads.explain(error)}") from None
