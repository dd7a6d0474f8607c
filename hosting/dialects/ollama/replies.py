"""What the writers send. The docstrings of these classes are part of the OpenAPI description."""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from hosting.dialects.replies import TokenLogprob

DoneReason = Literal["stop", "length", "load", "unload"]


class OllamaFunction(Struct):
    index: int
    name: str
    arguments: dict[str, Any]


class OllamaCall(Struct):
    id: str
    function: OllamaFunction


class OllamaMessage(Struct):
    role: Literal["assistant"] = "assistant"
    content: str = ""
    thinking: str | UnsetType = UNSET
    tool_calls: list[OllamaCall] | UnsetType = UNSET


class OllamaReply(Struct, kw_only=True):
    """A whole reply, or a line of one. Only the last has counts, and durations in nanoseconds."""

    model: str
    created_at: datetime
    done: bool = False
    logprobs: list[TokenLogprob] | UnsetType = UNSET
    done_reason: DoneReason | UnsetType = UNSET
    total_duration: int | UnsetType = UNSET
    load_duration: int | UnsetType = UNSET
    prompt_eval_count: int | UnsetType = UNSET
    prompt_eval_duration: int | UnsetType = UNSET
    eval_count: int | UnsetType = UNSET
    eval_duration: int | UnsetType = UNSET


class OllamaChatReply(OllamaReply, kw_only=True):
    message: OllamaMessage


class OllamaGenerateReply(OllamaReply, kw_only=True):
    response: str
    thinking: str | UnsetType = UNSET


class OllamaEmbeddings(Struct):
    model: str
    embeddings: list[list[float]]
    total_duration: int = 0
    load_duration: int = 0
    prompt_eval_count: int = 0


class OllamaEmbedding(Struct):
    embedding: list[float]
