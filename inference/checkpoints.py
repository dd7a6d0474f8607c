"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import huggingface_hub  # Its parts load when they are used. They would add a fifth to every command's time.

from inference.damage import WEIGHTS, missing_shards
from inference.jobs import ModelSpec

if TYPE_CHECKING:
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    from inference.downloads import Header

COMMIT = re.compile(r"[0-9a-f]{40}")
REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)  # A branch, a tag, or a commit or its start.
HUB_SECONDS = 10  # To say which commit a source names.
SAMPLES, SAMPLE_BYTES = 256, 16_384  # Of each file of weights.
ADAPTER_WEIGHTS = "adapters.safetensors"  # As mlx-lm saves them.
PEFT_WEIGHTS = "adapter_model.safetensors"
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
    PEFT_WEIGHTS,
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


class UnknownRevisionError(SourceError):
    """The hub has the repository, but no such branch, tag or commit."""


class UnknownRepositoryError(SourceError):
    """The hub has no such repository, or hides it from this machine."""


def is_folder(source: str) -> bool:
    """Whether a normalised source names a folder, not a hub repository."""
    return source.startswith("/")


def normalise_source(source: str) -> str:
    """A hub id with any @REVISION, or an absolute path, from what an admin typed or pasted."""
    source = source.strip()
    address = source.removeprefix("https://huggingface.co/").rstrip("/").removesuffix("/tree/main")
    hub_id, at, wanted = re.sub(r"^([^/@]+/[^/@]+)/(tree|commit)/", r"\1@", address).partition("@")
    if source.startswith(("/", "~", ".")) or os.path.isdir(source):  # noqa: PTH112 (this one never raises)
        return _absolute(source)
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(hub_id)
    except ValueError:
        raise SourceError(f"{source!r} is neither a folder nor a hub id such as owner/name.") from None
    if at and not REVISION.fullmatch(wanted):
        raise SourceError(f"{source!r} names no revision. Put a commit, branch or tag after the @.")
    return hub_id + at + (wanted.lower() if COMMIT.fullmatch(wanted.lower()) else wanted)


def split_revision(source: str) -> tuple[str, str | None]:
    """A hub id and what follows its @, if anything. A folder has no revision, whatever its name holds."""
    hub_id, _, wanted = (source, "", "") if is_folder(source) else source.partition("@")
    return hub_id, wanted or None


def at_commit(source: str, commit: str | None) -> str:
    return f"{split_revision(source)[0]}@{commit}" if commit else source


def hub_ids(spec: ModelSpec) -> list[str]:
    return [split_revision(source)[0] for source in spec.sources if not is_folder(source)]


def named_commit(source: str) -> str:
    """The commit that the source spells out in full, or nothing."""
    wanted = split_revision(source)[1] or ""
    return wanted if COMMIT.fullmatch(wanted) else ""


def newest_commit(source: str) -> str:
    """The commit that the hub now gives for a source. Raises SourceError if it gives none."""
    from inference import downloads

    hub_id, wanted = split_revision(source)
    try:
        commit = huggingface_hub.HfApi().repo_info(hub_id, revision=wanted or "main", timeout=HUB_SECONDS).sha
    except huggingface_hub.errors.RevisionNotFoundError:
        message = f"{hub_id} has no commit, branch or tag {wanted or 'main'!r}. Its page lists them."
        raise UnknownRevisionError(message) from None
    except huggingface_hub.errors.RepositoryNotFoundError:
        raise UnknownRepositoryError(
            f"The hub has no {hub_id}, or it is private. Check the spelling. For a private one, set HF_TOKEN "
            "here too, or name its commit, as SOURCE@COMMIT with all 40 digits."
        ) from None
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise SourceError(f"Cannot find the commit of {source}. {downloads.explain(error)}") from None
    if not (commit and COMMIT.fullmatch(commit)):
        raise SourceError(f"The hub named no commit for {source}. Check HF_ENDPOINT.")
    return commit


def cached_commit(source: str) -> str:
    """The commit that a hub source stands for on this machine, or nothing. Asks nobody."""
    if commit := named_commit(source):
        return commit
    if folder := find_local(source):
        return folder.name
    from inference import downloads

    # A download by commit leaves no note of its branch, so the latest one is taken.
    hub_id, wanted = split_revision(source)
    commits = (each for each in downloads.commits_in_cache(hub_id) if each.startswith(wanted or ""))
    return next((each for each in commits if find_local(f"{hub_id}@{each}")), "")


def fetch(source: str, *, with_code: bool = False, progress: "type[tqdm] | None" = None) -> Path:
    """The source's folder, downloaded if this machine lacks it. A cached copy is never refreshed."""
    if is_folder(source):
        _require_folder(source)
        return Path(source)
    patterns = [*DATA_FILES, "*.py"] if with_code else DATA_FILES
    return find_local(source, patterns) or download(source, patterns, progress)


def fetch_model(source: str, *, with_code: bool = False, progress: "type[tqdm] | None" = None) -> Path:
    folder = fetch(source, with_code=with_code, progress=progress)
    if (folder / "adapter_config.json").exists() and not any(folder.glob(WEIGHTS)):
        raise SourceError(f"{source} is an adapter. Give its base as the source, and this as --adapter.")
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
    if not (folder / "adapter_config.json").exists():
        raise SourceError(f"{source} has no adapter_config.json. Choose an adapter from mlx-lm or PEFT.")
    if not adapter_weights(folder).exists():
        raise SourceError(
            f"{source} has no {ADAPTER_WEIGHTS} or {PEFT_WEIGHTS}. Save the adapter as safetensors, "
            "since a .bin file can run code when it is read."
        )
    return folder


def adapter_weights(folder: Path) -> Path:
    return folder / (ADAPTER_WEIGHTS if (folder / ADAPTER_WEIGHTS).exists() else PEFT_WEIGHTS)


def changes_weights(adapter: Path) -> bool:
    """Whether it rescales or replaces its base's weights, as DoRA and full fine-tunes do."""
    config = json.loads((adapter / "adapter_config.json").read_bytes())
    return isinstance(config, dict) and (
        config.get("use_dora") is True or config.get("fine_tune_type") in ("dora", "full")
    )


def adapter_digest(folder: Path) -> str:
    return _digest(shaping_files(folder), whole=True)[:16]


def revision(source: str, folder: Path, adapter: Path | None = None) -> str:
    """Names the files that shape a reply: a commit, or a digest that is the same for copies elsewhere."""
    base = named_commit(source) or _digest(shaping_files(folder))[:16]
    return f"{base}+{adapter_digest(adapter)}" if adapter else base


def shaping_files(folder: Path) -> list[Path]:
    patterns = (*CONFIG_FILES, WEIGHTS, adapter_weights(folder).name, "adapter_config.json")
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _digest(files: list[Path], *, whole: bool = False) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(path.name.encode())
        with path.open("rb") as file:
            if whole or path.suffix != ".safetensors":
                digest.update(hashlib.file_digest(file, "sha256").digest())
                continue
            # Reading all the weights would take minutes. Fine-tunes share their header and size, so the
            # values are sampled too.
            size = path.stat().st_size
            for offset in range(0, size, max(size // SAMPLES, SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()


def find_local(source: str, patterns: list[str] = DATA_FILES) -> Path | None:
    """The source's folder, if this machine has it, or all of its download. Asks nobody."""
    if is_folder(source):
        return Path(source) if Path(source).is_dir() else None
    try:
        hub_id, wanted = split_revision(source)
        options: dict[str, Any] = {"allow_patterns": patterns, "local_files_only": True}
        folder = Path(huggingface_hub.snapshot_download(hub_id, revision=wanted, **options))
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


def download(source: str, patterns: list[str], progress: "type[tqdm] | None") -> Path:
    from inference import downloads

    hub_id, wanted = split_revision(source)
    with _explaining(hub_id):
        return downloads.download(hub_id, wanted or "main", patterns, progress)


def fetch_headers(source: str, with_code: bool, progress: "type[tqdm]") -> "tuple[Path, dict[str, Header]]":
    """Downloads all of a hub source but its weights. Returns its folder, and the header of each shard."""
    from inference import downloads

    patterns = [each for each in DATA_FILES if not each.endswith(".safetensors")] + ["*.py"] * with_code
    folder, (hub_id, _) = download(source, patterns, progress), split_revision(source)
    with _explaining(hub_id):
        headers = downloads.headers(hub_id, folder.name, WEIGHTS)
    if not (headers and (folder / "config.json").exists()):
        raise SourceError(
            f"{source} has no config.json or {WEIGHTS}. Choose an MLX or safetensors checkpoint."
        )
    return folder, headers


@contextmanager
def _explaining(hub_id: str) -> Iterator[None]:
    from inference import downloads

    try:
        yield
    except SourceError:
        raise
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise SourceError(f"Cannot download {hub_id}. {downloads.explain(error)}") from None
