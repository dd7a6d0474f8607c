"""Finds the file at fault in a checkpoint, which the libraries' own errors seldom name. Needs no MLX."""

import importlib.util
import json
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

WEIGHTS = "model*.safetensors"
SHARD = re.compile(r"(model.*-)(\d{1,6})(-of-(\d{1,6})\.safetensors)")
# Each line is enough for a vocabulary.
VOCABULARIES = (
    ("tokenizer.json",),
    ("*.model",),
    ("*.tiktoken",),
    ("tekken.json",),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    ("tokenization*.py",),  # The checkpoint's own code, which knows its own files.
)
UNMERGED_TOKENS = 2000  # At most so many of a vocabulary's tokens are single bytes, or special.
MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


def missing_shards(folder: Path) -> list[str]:
    """Those that the names of the others, or the index, call for."""
    present = {path.name for path in folder.glob(WEIGHTS) if path.exists()}
    series = {
        (shard[1], len(shard[2]), shard[3], int(shard[4])) for shard in map(SHARD.fullmatch, present) if shard
    }
    expected: set[str] = set()
    for stem, digits, ending, count in series:
        names = [f"{stem}{number:0{digits}}{ending}" for number in range(count + 1)]
        expected.update(names[:-1] if names[0] in present else names[1:])  # A few count from zero.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # mlx-lm needs no index.
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        listed = {name for name in index["weight_map"].values() if fnmatch(name, WEIGHTS)}
        if listed & present:  # Many conversions carry the index of the checkpoint that they were made from.
            expected |= listed
    return sorted(expected - present)


def missing_tokenizer(folder: Path) -> str | None:
    """Given no vocabulary, transformers makes up a tokenizer that knows no word, and reports no error."""

    def has(pattern: str) -> bool:
        return any(path.exists() for path in folder.glob(pattern))  # A link may lead nowhere.

    if any(all(map(has, patterns)) for patterns in VOCABULARIES):
        return None
    if has("vocab.json") or has("merges.txt"):
        return f"tokenizer.json, and no {'merges.txt' if has('vocab.json') else 'vocab.json'}"
    return "tokenizer.json, and no other vocabulary, such as tokenizer.model, vocab.txt or vocab.json"


def cut_vocabulary(folder: Path) -> str | None:
    """A list of words or merges that was cut short still loads, and then spells texts with other tokens."""
    if (folder / "tokenizer.json").exists():
        return None
    if (path := folder / "merges.txt").exists() and (folder / "vocab.json").exists():
        expected = len(json.loads((folder / "vocab.json").read_bytes())) - UNMERGED_TOKENS
    elif (path := folder / "vocab.txt").exists():
        expected = vocabulary_size(folder) or 0
    else:
        return None
    if (lines := path.read_bytes().count(b"\n")) >= 0.9 * expected:  # Tables of embeddings are padded.
        return None
    return f"{path.name} is damaged: it ends after {lines:,} of about {expected:,} lines. {_hint(path)}"


def vocabulary_size(folder: Path) -> int | None:
    """The number of tokens that the weights know, if the config states it."""
    with suppress(FileNotFoundError):
        config = json.loads((folder / "config.json").read_bytes())
        return (config.get("text_config") or config).get("vocab_size") or None
    return None


def tensor_sizes(path: Path) -> dict[str, tuple[str, int]]:
    """The type and bytes of each tensor, by name. Raises ValueError unless the file holds them all."""
    with path.open("rb") as file:
        try:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length) if length <= MAX_HEADER_BYTES else b"")
            header.pop("__metadata__", None)
            tensors = [(each["dtype"], *each["data_offsets"]) for each in header.values()]
            needed = file.tell() + max((end for _, _, end in tensors), default=0)
        except (struct.error, ValueError, LookupError, TypeError, AttributeError):
            raise ValueError("it is not a safetensors file") from None
    if (size := path.stat().st_size) < needed:
        raise ValueError(f"it ends after {size:,} of its {needed:,} bytes")
    return {name: (dtype, end - start) for name, (dtype, start, end) in zip(header, tensors, strict=True)}


def _check_json(path: Path) -> None:
    """As strictly as transformers and mlx-lm read it, which refuse a byte-order mark."""
    read_by_russet = path.name in ("generation_config.json", "chat_template.json")
    if not isinstance(json.loads(path.read_bytes() if read_by_russet else path.read_text("utf-8")), dict):
        raise ValueError("it is not a JSON object")


def _check_syntax(path: Path) -> None:
    json.loads(path.read_bytes())


def _check_template(path: Path) -> None:
    if not importlib.util.find_spec("jinja2"):  # It comes with the runner's libraries.
        return
    import jinja2

    source = re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", path.read_text("utf-8"))  # transformers' own tag.
    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None


def _check_not_empty(path: Path) -> None:
    if not path.stat().st_size:
        raise ValueError("it is empty")


CHECKS: dict[str, Callable[[Path], object]] = {
    WEIGHTS: tensor_sizes,
    "adapters.safetensors": tensor_sizes,
    "adapter_model.safetensors": tensor_sizes,
    "config.json": _check_json,
    "generation_config.json": _check_json,
    "adapter_config.json": _check_json,
    "tokenizer.json": _check_json,
    "tokenizer_config.json": _check_json,
    "special_tokens_map.json": _check_json,
    "added_tokens.json": _check_json,
    "vocab.json": _check_json,
    "chat_template.json": _check_json,
    "chat_template.jinja": _check_template,
    "modules.json": _check_syntax,
    "*sentence*.json": _check_syntax,
    "tokenizer.model": _check_not_empty,
    "tiktoken.model": _check_not_empty,
}


def damaged_files(folder: Path, pattern: str = "*") -> Iterator[str]:
    """A line for each, with a hint. Of the weights it reads only the headers."""
    for path in sorted([*folder.glob(pattern), *folder.glob(f"[0-9]_*/{pattern}")]):
        check = next((check for name, check in CHECKS.items() if fnmatch(path.name, name)), None)
        name = path.relative_to(folder)
        try:
            if check:
                check(path)
        except OSError as error:
            yield f"{name} cannot be read ({error.strerror}). Check {path}."
        except ValueError as error:
            yield f"{name} is damaged: {str(error).rstrip('.')}. {_hint(path)}"


def _hint(path: Path) -> str:
    if "snapshots" in path.parts[-4:-2]:  # In the hub's cache, where the file is a link to its content.
        return f"Delete {path.resolve()}, and the next load downloads it again."
    return f"Replace {path} with a good copy."
