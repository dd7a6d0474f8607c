"""What a model's files say about it, read without loading the weights."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from inference import checkpoints
from inference.damage import damaged_files, tensor_sizes
from inference.jobs import ModelSpec
from inference.kinds import Kind, check_servable, kind_of
from inference.traits import context_length


class LoadError(Exception):
    """Says in one line why a model cannot be loaded, and what to do."""


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    folder: Path
    adapter: Path | None
    revision: str
    context_length: int
    sampling_defaults: dict[str, float]
    kind: Kind = "text"
    shared_adapter: str = ""  # The adapter's digest, if it runs beside others and is not built in.

    @classmethod
    def fetch(
        cls,
        spec: ModelSpec,
        progress: type[tqdm] | None = None,
        *,
        is_draft: bool = False,
        folder: Path | None = None,
    ) -> Self:
        """A draft needs no tokenizer, and reads no pictures. A `folder` is taken as it is, shards or none."""
        folder = folder or checkpoints.fetch_model(
            spec.source, with_code=spec.trust_remote_code, progress=progress
        )
        adapter = checkpoints.fetch_adapter(spec.adapter, progress=progress) if spec.adapter else None
        # MLX would read short weights without a word, so these are checked whether or not anything fails.
        _refuse_damage([folder, adapter], "*.safetensors")
        with naming_damage(folder, adapter):
            return cls(
                spec=spec,
                folder=folder,
                adapter=adapter,
                revision=checkpoints.revision(spec.source, folder, adapter),
                context_length=context_length(folder, spec) or 0,  # Only a draft may state none.
                sampling_defaults=_sampling_defaults(folder / "generation_config.json"),
                kind=kind_of(folder, spec) if is_draft else check_servable(folder, spec),
            )

    @property
    def shards(self) -> list[Path]:
        """The files of weights that this runner reads."""
        return list(self.folder.glob("model*.safetensors"))

    def weights_bytes(self, *, widened: bool) -> int:
        """The size of the weights in memory, as they are or with 16-bit floats widened to 32."""
        files = self.shards
        if self.adapter:
            files.append(checkpoints.adapter_weights(self.adapter))
        return sum(
            size * (2 if widened and dtype in ("F16", "BF16") else 1)
            for path in files
            for dtype, size in tensor_sizes(path).values()
        )

    def for_registration(self, spec: ModelSpec, progress: type[tqdm] | None = None) -> Self:
        """Another registration of this base. Its revision names the base as it was when it was loaded."""
        check_servable(self.folder, spec)
        own = replace(self, spec=spec, context_length=context_length(self.folder, spec) or 0)
        if not spec.adapter:
            return own
        adapter = checkpoints.fetch_adapter(spec.adapter, progress=progress)
        _refuse_damage([adapter], "adapter*")
        digest = checkpoints.adapter_digest(adapter)
        return replace(own, adapter=adapter, revision=f"{self.revision}+{digest}", shared_adapter=digest)


def one_line(error: BaseException) -> str:
    """Why a load has failed, for an admin."""
    text = " ".join(str(error).split())[:500]
    return (
        text if isinstance(error, checkpoints.SourceError | LoadError) else f"{type(error).__name__}: {text}"
    )


@contextmanager
def naming_damage(*folders: Path | None) -> Iterator[None]:
    """Replaces an error with the name of a damaged file in these folders, if there is one."""
    try:
        yield
    except (checkpoints.SourceError, LoadError):
        raise
    except Exception:
        _refuse_damage(folders)
        raise


def _refuse_damage(folders: Iterable[Path | None], pattern: str = "*") -> None:
    for folder in filter(None, folders):
        for line in damaged_files(folder, pattern):
            raise checkpoints.SourceError(line)


def _sampling_defaults(path: Path) -> dict[str, float]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    if config.get("do_sample") is False:
        config["temperature"] = 0
    return {name: value for name, value in config.items() if isinstance(value, int | float)}
