"""What the writer sends. The docstrings of these classes are part of the OpenAPI description."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from hosting.dialects.replies import CompletionUsage
from hosting.gateway.reply import ServiceTier


class CompletionLogprobs(Struct):
    """With `echo`, these begin with the prompt. Nothing predicts its first token, which has nulls."""

    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CompletionChoice(Struct):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: Literal["stop", "length"] | None


class Completion(Struct, tag_field="object", tag="text_completion"):
    """A whole completion, or a chunk of one. A stream ends with `[DONE]`."""

    id: str
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: CompletionUsage | UnsetType | None = UNSET
    service_tier: ServiceTier | UnsetType = UNSET
