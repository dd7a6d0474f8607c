"""What services answer, as loosely as they write it. Unknown fields are ignored, and null is as absent."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=2**30)]  # A record's column takes no more.


class Function(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class ContentPart(Struct):
    text: str | None = None
    thinking: "str | list[ContentPart] | None" = None


class Delta(Struct):
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallDelta] | None = None


class TokenLogprob(Struct):
    token: str = ""
    logprob: float | None = None
    bytes: list[Annotated[int, Meta(ge=0, le=255)]] | None = None
    top_logprobs: "list[TokenLogprob] | None" = None


class Logprobs(Struct):
    """A chat's are in `content`, and a completion's in the three columns."""

    content: list[TokenLogprob] | None = None
    tokens: list[str | int] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None


class Choice(Struct):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None  # From a service that does not stream.
    text: str | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM names the stop string here.


class Details(Struct):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class TokenCounts(Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    prompt_cache_hit_tokens: Count | None = None  # DeepSeek's name for cached tokens.


class Item(Struct):
    """A vector, or a document's score."""

    index: int | None = None
    embedding: bytes | list[float] | None = None
    relevance_score: float | None = None


class Chunk(Struct):
    """An event of a stream, or a whole answer."""

    choices: list[Choice] | None = None
    data: list[Item] | None = None
    results: list[Item] | None = None
    usage: Any = None  # Read apart, since counts that make no sense need not cost the client its reply.
    error: Any = None
    object: str | None = None
