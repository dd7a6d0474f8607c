"""What a model is for, and what to say when it is asked for something else.

The kind and the pooling decide a model's results, so neither is guessed. Each is what an admin has stated, or
else what the files say. Where the files leave it open, the model is refused with the option that settles it.

A runner reports its model's kind, and refuses the wrong work. The catalog remembers the kind, so that a
gateway can refuse such work without loading the model.
"""

import importlib.util
import json
import re
import shlex
import sys
from pathlib import Path, PurePath
from typing import Any, Literal, cast, get_args

from inference.checkpoints import SourceError
from inference.damage import cut_vocabulary, missing_tokenizer, tensor_sizes
from inference.jobs import Embed, Input, ModelSpec, Rerank, Transcribe
from inference.problems import JobError
from inference.traits import context_length

Kind = Literal["text", "vision", "embedding", "reranker", "speech"]
KINDS = get_args(Kind)
# What an admin may state, and the name that sentence-transformers has for it.
POOLINGS = {"cls": "cls", "mean": "mean", "last": "lasttoken", "max": "max"}

# These read each text once and give numbers for it.
POOLING_KINDS = ("embedding", "reranker")
# These hold no conversation, and so have no template, tool format or KV.
SINGLE_PURPOSE_KINDS = (*POOLING_KINDS, "speech")
ENCODERS = ("bert", "roberta", "camembert", "xlm-roberta", "xlm_roberta", "modernbert")
VISION_WEIGHTS = re.compile("vis|vit|image|patch|projector")

_GENERATES = "It replies at /v1/chat/completions, /v1/responses, /v1/messages and /v1/completions"
_USES = {
    "text": f"a text model. {_GENERATES}",
    "vision": f"a vision model. {_GENERATES}",
    "embedding": "an embedding model. It turns texts into vectors, at /v1/embeddings",
    "reranker": "a reranker. It scores documents against a query, at /v1/rerank",
    "speech": "a speech model. It turns recordings into text, at /v1/audio/transcriptions",
}


def kind_of(folder: Path, spec: ModelSpec) -> Kind:
    """Raises SourceError if that is in doubt, and OSError or ValueError if the files cannot be read."""
    stated = spec.kind or ("embedding" if spec.pooling else None)
    if not stated:
        return detect_kind(folder, spec.source)
    if spec.pooling and stated != "embedding":
        raise SourceError("Only an embedding model has a pooling. Remove it, with --pooling ''.")
    possible = _possible_kinds(_config_of(folder))
    if stated not in possible and not (stated == "embedding" and pooling_file(folder)):
        option = "--kind" if spec.kind else "--pooling"
        raise SourceError(
            f"Its files are those of the kind {' or '.join(possible)}, not {stated}. "
            f"Let them decide, with {option} ''."
        )
    return cast(Kind, stated)


def detect_kind(folder: Path, source: str) -> Kind:
    """From the files alone. It raises as `kind_of` does."""
    config = _config_of(folder)
    steps = {module["type"].rpartition(".")[2] for module in modules_of(folder)}
    if "Pooling" in steps:
        return "embedding"
    if "LogitScore" in steps:
        return "reranker"
    if config.get("model_type") == "qwen3":
        if config.get("architectures") == ["Qwen3Model"]:  # It has no layer that would choose a token.
            return "embedding"
        names = f"{_repository_name(source)} {PurePath(config.get('_name_or_path') or '').name}".lower()
        # Conversions of Qwen3-Embedding and Qwen3-Reranker have a chat model's files. A name cannot settle
        # which this is, but it is reason enough to ask.
        if len(_possible_kinds(config)) > 1 and ("rerank" in names or "embed" in names):
            raise SourceError(
                "Its files do not say whether this Qwen3 model replies, embeds or reranks. State that with "
                "--kind text, --kind reranker, or --kind embedding --pooling last."
            )
    kind = _possible_kinds(config)[0]
    return "text" if kind == "vision" and _lacks_vision_weights(folder) else kind


def _lacks_vision_weights(folder: Path) -> bool:
    """Many a conversion has left them behind, and kept their section of the config."""
    names = [name for path in folder.glob("*.safetensors") for name in tensor_sizes(path)]
    return bool(names) and not any(map(VISION_WEIGHTS.search, names))


def _possible_kinds(config: dict[str, Any]) -> tuple[Kind, ...]:
    """What the architecture can do. The first is what it does when nothing says otherwise."""
    model_type = config.get("model_type")
    if "".join(config.get("architectures") or ()).endswith("ForSequenceClassification"):
        return ("reranker",)
    if model_type in ENCODERS or (model_type == "gemma3_text" and config.get("use_bidirectional_attention")):
        return ("embedding",)
    if model_type == "whisper":
        return ("speech",)
    if model_type == "qwen3":
        return ("text", "embedding", "reranker")
    return ("vision", "text") if config.get("vision_config") else ("text",)


def _config_of(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_bytes())
    if not isinstance(config, dict):
        raise ValueError("config.json holds no JSON object")
    return config


def pooling_file(folder: Path) -> Path | None:
    steps = (module for module in modules_of(folder) if module["type"].rpartition(".")[2] == "Pooling")
    paths = (folder / step["path"] / "config.json" for step in steps)
    return next((path for path in paths if path.exists()), None)


def modules_of(folder: Path) -> list[dict[str, Any]]:
    """The steps from text to output, as sentence-transformers lists them. Each has a `type` and a `path`."""
    if (path := folder / "modules.json").exists():
        return list(json.loads(path.read_bytes()))
    # Without the list, its folders still name the steps, such as 1_Pooling and 2_Dense.
    names = sorted(path.name for path in folder.glob("[0-9]_[A-Z]*") if path.is_dir())
    return [{"type": name.partition("_")[2], "path": name} for name in names]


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


def check_servable(folder: Path, spec: ModelSpec, *, here: bool = True) -> Kind:
    """The kind of a model that lacks nothing that its results depend on. It raises as `kind_of` does.

    `here` says that this machine would run the model, so that what is installed on it counts too.
    """
    kind = kind_of(folder, spec)
    if missing := missing_tokenizer(folder) or _missing_settings(folder, kind):
        raise SourceError(f"{spec.source} has no {missing}. Copy the whole checkpoint.")
    if damage := cut_vocabulary(folder):
        raise SourceError(damage)
    if context_length(folder, spec) is None:
        raise SourceError(
            "Its files state no context length, and past the one that it was trained for, a model writes "
            "nonsense. State it with --context-limit TOKENS, as its model card says."
        )
    if kind == "embedding" and not (spec.pooling or pooling_file(folder)):
        raise SourceError(
            "It has no 1_Pooling/config.json, which would say how to pool its tokens into a vector. State "
            "that with --pooling cls, mean, last or max, as its model card says: BGE takes cls, MiniLM, E5 "
            "and EmbeddingGemma take mean, and Qwen3-Embedding takes last."
        )
    if here and kind != "text" and (reason := missing_extra(f"A model of the kind {kind}")):
        without_pictures = " To serve it without pictures, state --kind text." if kind == "vision" else ""
        raise SourceError(reason + without_pictures)
    return kind


def _missing_settings(folder: Path, kind: Kind) -> str | None:
    """Without them a tokenizer still loads, but may lose its chat template, its BOS or its letter case."""
    enough = ["tokenizer_config.json", "tekken.json", *(["tokenizer.json"] if kind in POOLING_KINDS else [])]
    if any((folder / name).exists() for name in enough) or _config_of(folder).get("model_type") == "gpt2":
        return None  # GPT-2 was published without any.
    return "tokenizer_config.json"


def check_kind(model: str, kind: str, given: Input) -> None:
    """Raises JobError if a model of this kind cannot do the work. An unknown kind passes."""
    if isinstance(given, Embed):
        fits, hint = kind == "embedding", "For vectors, name an embedding model"
    elif isinstance(given, Rerank):
        fits, hint = kind == "reranker", "To rank documents, name a reranker"
    elif isinstance(given, Transcribe):
        fits, hint = kind == "speech", "For a transcript, name a speech model"
    else:
        fits, hint = kind not in SINGLE_PURPOSE_KINDS, "For a reply, name a text model"
    if kind in _USES and not fits:
        message = f"The model {model!r} is {_USES[kind]}. {hint}: `GET /v1/models` gives each model's kind."
        if kind == "text":  # A Qwen3 reranker whose name gives no hint is taken for one.
            message += " If that is wrong, an admin can state it with --kind."
        raise JobError("invalid_request", message, "model")


def _repository_name(source: str) -> str:
    path = PurePath(source)
    return path.parent.parent.name if path.parent.name == "snapshots" else path.name  # In the hub's cache.
