"""Finds out which of a checkpoint's shards hold one rank's share, so that it downloads and reads no others.

No tensor's name is interpreted. The network is built lazily on all shards, with NaN in place of those that
this machine lacks, and MLX's graph then shows which tensors a weight is made from. For that, a shard's header
is enough, and the hub gives that without the rest.
"""

import glob
import io
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import mlx.core as mx
import msgspec
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from inference import checkpoints, hub_cache
from inference.damage import damaged_files
from inference.downloads import Header
from inference.jobs import ModelSpec
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.weights import open_network

# MLX reads every other type of the format as bytes.
DTYPES = {"BOOL": mx.bool_, "BF16": mx.bfloat16, "F16": mx.float16, "F32": mx.float32} | {
    f"{letter}{bits}": getattr(mx, f"{name}{bits}")
    for letter, name in (("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class SplitCheckpoint(Checkpoint):
    absent: dict[str, Header] = field(default_factory=dict)  # By the name of each shard that is not here.
    own: Collection[str] | None = None  # The shards of this rank's share, once that is known.

    @property
    def shards(self) -> list[Path]:
        return super().shards if self.own is None else [self.folder / name for name in sorted(self.own)]

    def weights_bytes(self, *, widened: bool) -> int:
        tensors = (each for header in self.absent.values() for each in header.values())
        return super().weights_bytes(widened=widened) + sum(
            (each.data_offsets[1] - each.data_offsets[0]) * (2 if widened and "F16" in each.dtype else 1)
            for each in tensors
        )

    def with_shards(self, names: Collection[str], progress: type[tqdm]) -> "SplitCheckpoint":
        """Downloads those of them that are absent."""
        if wanted := [glob.escape(name) for name in names if name in self.absent]:
            hub_id, _ = checkpoints.split_revision(self.spec.source)
            checkpoints.download(f"{hub_id}@{self.folder.name}", wanted, progress)
            for line in damaged_files(self.folder, "*.safetensors"):
                raise checkpoints.SourceError(line)
        return replace(self, absent={name: each for name, each in self.absent.items() if name not in names})


class Opened(NamedTuple):
    network: Any
    tensors: dict[str, list[mx.array]]  # Of each shard. Whoever keeps these keeps whole matrices in memory.


def fetch_outline(spec: ModelSpec, home: str, progress: type[tqdm]) -> SplitCheckpoint:
    """All of a checkpoint but its shards, which a folder or an earlier download may have anyway."""
    if checkpoints.is_folder(spec.source) or checkpoints.find_local(spec.source):
        return SplitCheckpoint.fetch(spec, progress)
    folder, headers = _headers(spec, Path(home).expanduser() / "headers", progress)
    # A digest of the files would differ from rank to rank.
    at_commit = f"{checkpoints.split_revision(spec.source)[0]}@{folder.name}"
    checkpoint = SplitCheckpoint.fetch(
        msgspec.structs.replace(spec, source=at_commit), progress, folder=folder
    )
    return replace(
        checkpoint, absent={name: x for name, x in headers.items() if not (folder / name).exists()}
    )


def open_lazily(checkpoint: SplitCheckpoint) -> Opened:
    """mlx-lm reads whichever shards a folder has, so it is shown one in which the absent ones are empty."""
    tensors, read = dict[str, list[mx.array]](), mx.load

    def load(path: str | Path, *arguments: Any, **options: Any) -> Any:
        if Path(path).parent != Path(folder):  # An adapter's.
            return read(path, *arguments, **options)
        name = Path(path).name
        loaded: Any = _placeholders(checkpoint.absent[name]) if name in checkpoint.absent else read(path)
        tensors[name] = list(loaded.values())
        return loaded

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(mx, "load", load):
        for name in checkpoint.absent:
            Path(folder, name).touch()
        for path in (each for each in checkpoint.folder.iterdir() if each.name not in checkpoint.absent):
            Path(folder, path.name).symlink_to(path)
        return Opened(open_network(replace(checkpoint, folder=Path(folder))), tensors)


def shards_behind(weights: list[mx.array], tensors: dict[str, list[mx.array]]) -> set[str]:
    names = [name for name, arrays in tensors.items() for _ in arrays]
    return {names[place] for place in inputs_of(weights, [x for arrays in tensors.values() for x in arrays])}


def inputs_of(outputs: list[mx.array], candidates: list[mx.array]) -> set[int]:
    """The places of the lazy candidates that the outputs are computed from.

    One that has been evaluated already counts too, since the graph has forgotten what used it.
    """
    graph: Any = io.StringIO()
    named = {f"t{place}": array for place, array in enumerate(candidates)}
    mx.export_to_dot(graph, mx.depends(mx.array(0), outputs), **named)
    found = re.findall(r'^"t(\d+)" ->|rank=source; "t(\d+)"', graph.getvalue(), re.MULTILINE)
    return {int(used or evaluated) for used, evaluated in found}


def _placeholders(header: Header) -> dict[str, mx.array]:
    forms = {name: (each.shape, DTYPES.get(each.dtype, mx.uint8)) for name, each in header.items()}
    return {
        name: mx.full(shape, mx.nan if mx.issubdtype(dtype, mx.floating) else 0, dtype)
        for name, (shape, dtype) in forms.items()
    }


def _headers(spec: ModelSpec, memos: Path, progress: type[tqdm]) -> tuple[Path, dict[str, Header]]:
    """They are remembered, so that a rank starts again without the hub."""
    hub_id, _ = checkpoints.split_revision(spec.source)
    ending = "-with-code.json" if spec.trust_remote_code else ".json"
    folder = hub_cache.repository(hub_id) / "snapshots" / checkpoints.named_commit(spec.source)
    with suppress(OSError, msgspec.DecodeError):
        if (folder / "config.json").exists():
            return folder, msgspec.json.decode(
                (memos / (folder.name + ending)).read_bytes(), type=dict[str, Header]
            )
    folder, headers = checkpoints.fetch_headers(spec.source, spec.trust_remote_code, progress)
    with suppress(OSError):
        memos.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        memos.mkdir(exist_ok=True)
        (memos / (folder.name + ending)).write_bytes(msgspec.json.encode(headers))
    return folder, headers
