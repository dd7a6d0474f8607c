"""What the writer sends. The docstrings of these classes are part of the OpenAPI description."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from hosting.dialects.replies import CompletionUsage, TokenLogprob
from hosting.gateway.reply import ServiceTier
from inference.events import FinishReason


class FunctionDelta(Struct):
    arguments: str
    name: str | UnsetType = UNSET


class CustomDelta(Struct):
    input: str
    name: str | UnsetType = UNSET


class CallDelta(Struct):
    """A call's first delta has its id, type and name."""

    index: int
    function: FunctionDelta | UnsetType = UNSET
    id: str | UnsetType = UNSET
    type: Literal["function", "custom"] | UnsetType = UNSET
    custom: CustomDelta | UnsetType = UNSET


class ChatDelta(Struct):
    role: Literal["assistant"] | UnsetType = UNSET
    content: str | UnsetType = UNSET
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[CallDelta] | UnsetType = UNSET


class WrittenFunction(Struct):
    name: str
    arguments: str


class WrittenCall(Struct, tag="function"):
    id: str
    function: WrittenFunction


class WrittenCustom(Struct):
    name: str
    input: str


class WrittenCustomCall(Struct, tag="custom"):
    id: str
    custom: WrittenCustom


class ChatAnswer(Struct):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[WrittenCall | WrittenCustomCall] | UnsetType = UNSET


class ChatLogprobs(Struct):
    content: list[TokenLogprob]
    refusal: None


class ChatChoice(Struct):
    index: int
    message: ChatAnswer
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason


class ChunkChoice(Struct):
    index: int
    delta: ChatDelta
    finish_reason: FinishReason | None
    logprobs: ChatLogprobs | UnsetType = UNSET


class ChatCompletion(Struct, tag_field="object", tag="chat.completion"):
    id: str
    created: int
    model: str
    choices: list[ChatChoice]
    usage: CompletionUsage
    service_tier: ServiceTier | UnsetType = UNSET


class ChatChunk(Struct, tag_field="object", tag="chat.completion.chunk"):
    """The stream ends with `[DONE]`. One that fails has an error's body just before."""

    id: str
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: CompletionUsage | UnsetType | None = UNSET
    service_tier: ServiceTier | UnsetType = UNSET
