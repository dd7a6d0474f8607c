"""What a model is for, told from its files, and what to say when it is asked for something else.

A runner reports its model's kind, and refuses the wrong work. The catalog remembers the kind, so that a
gateway can refuse such work without loading the model.
"""

import importlib.util
import json
import shlex
import sys
from pathlib import Path, PurePath
from typing import Any, Literal

from inference.jobs import Embed, Input, Rerank
from inference.problems import JobError

Kind = Literal["text", "vision", "embedding", "reranker"]

# These read each text once and give numbers for it. The others generate.
POOLING_KINDS = ("embedding", "reranker")
ENCODERS = ("bert", "roberta", "camembert", "xlm-roberta", "xlm_roberta", "modernbert")
RENAMED_BY_MLX_LM = ("llava", "qwen2_5_vl", "gemma4_unified")  # It has these under other names.

_GENERATES = "It replies at /v1/chat/completions, /v1/responses, /v1/messages and /v1/completions"
_USES = {
    "text": f"a text model. {_GENERATES}",
    "vision": f"a vision model. {_GENERATES}",
    "embedding": "an embedding model. It turns texts into vectors, at /v1/embeddings",
    "reranker": "a reranker. It scores documents against a query, at /v1/rerank",
}


def detect_kind(folder: Path, source: str) -> Kind:
    """Raises OSError or ValueError if the files cannot be read."""
    config = json.loads((folder / "config.json").read_bytes())
    if not isinstance(config, dict):
        raise ValueError("config.json holds no JSON object")
    model_type = config.get("model_type")
    architecture = "".join(config.get("architectures") or ())
    steps = {module["type"].rpartition(".")[2] for module in modules_of(folder)}
    if "Pooling" in steps:
        return "embedding"
    if architecture.endswith("ForSequenceClassification") or "LogitScore" in steps:
        return "reranker"
    if model_type in ENCODERS or (model_type == "gemma3_text" and config.get("use_bidirectional_attention")):
        return "embedding"
    if model_type == "qwen3":
        # Qwen3-Reranker has a chat model's files, and so has many a conversion of Qwen3-Embedding.
        names = f"{_repository_name(source)} {PurePath(config.get('_name_or_path') or '').name}".lower()
        if "rerank" in names:
            return "reranker"
        if "embedding" in names or architecture == "Qwen3Model":
            return "embedding"
    return "vision" if config.get("vision_config") else "text"


def modules_of(folder: Path) -> list[dict[str, Any]]:
    """The steps from text to output, as sentence-transformers lists them. Each has a `type` and a `path`."""
    if (path := folder / "modules.json").exists():
        return list(json.loads(path.read_bytes()))
    return [{"type": "Pooling", "path": "1_Pooling"}] if (folder / "1_Pooling").is_dir() else []


def has_extra() -> bool:
    return importlib.util.find_spec("mlx_vlm") is not None


def missing_extra(what: str) -> str | None:
    """What to install, if this machine lacks the extra. `what` needs it, such as "Reading pictures"."""
    if has_extra():
        return None
    return (
        f"{what} needs the extra russet[full]. In Russet's checkout, run `make install`, "
        f"or `{shlex.quote(sys.executable)} -m pip install '.[full]'`."
    )


def why_not_loadable(kind: str, folder: Path | None = None) -> str | None:
    """A vision model without the extra is still served as text, if mlx-lm loads it."""
    if kind == "vision" and folder and (reason := missing_extra("This vision model")):
        return None if _mlx_lm_knows(folder) else reason
    if kind not in POOLING_KINDS:
        return None
    return missing_extra("An embedding model" if kind == "embedding" else "A reranker")


def check_kind(model: str, kind: str, given: Input) -> None:
    """Raises JobError if a model of this kind cannot do the work. An unknown kind passes."""
    if isinstance(given, Embed):
        fits, hint = kind == "embedding", "For vectors, name an embedding model"
    elif isinstance(given, Rerank):
        fits, hint = kind == "reranker", "To rank documents, name a reranker"
    else:
        fits, hint = kind not in POOLING_KINDS, "For a reply, name a text model"
    if kind in _USES and not fits:
        message = f"The model {model!r} is {_USES[kind]}. {hint}: `GET /v1/models` gives each model's kind."
        raise JobError("invalid_request", message, "model")


def _mlx_lm_knows(folder: Path) -> bool:
    """Told without importing it, which a gateway never does."""
    config = json.loads((folder / "config.json").read_bytes())
    package = importlib.util.find_spec("mlx_lm")
    if not (package and package.origin) or "model_file" in config:
        return True
    modules = (path.stem for path in Path(package.origin).parent.glob("models/*.py"))
    return config.get("model_type") in (*modules, *RENAMED_BY_MLX_LM)


def _repository_name(source: str) -> str:
    path = PurePath(source)
    return path.parent.parent.name if path.parent.name == "snapshots" else path.name  # In the hub's cache.
