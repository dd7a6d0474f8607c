"""Why a job cannot be done, in words meant for the client."""

from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

ProblemCode = Literal[
    "invalid_request",
    "context_length_exceeded",
    "overloaded",
    "unavailable",
    "internal",
    # These come only from an outside service.
    "rate_limit_exceeded",
    "content_filter",
    "upstream_error",
]
LONGEST_RETRY_SECONDS = 86_400


class Overflow(Struct, frozen=True):
    prompt_tokens: int
    limit: int


class Problem(Struct, frozen=True, omit_defaults=True):
    code: ProblemCode
    message: str
    param: str | None = None  # As the chat API names the field.
    overflow: Overflow | None = None
    retry_after: Annotated[float, Meta(ge=0, le=LONGEST_RETRY_SECONDS)] | None = None  # Seconds.


class JobError(Exception):
    def __init__(
        self,
        code: ProblemCode,
        message: str,
        param: str | None = None,
        overflow: Overflow | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, param, overflow, retry_after)

    @classmethod
    def context_overflow(cls, prompt_tokens: int, limit: int, why: str = "") -> Self:
        # Agents match the opening words, and then compact their history.
        message = (
            f"This model's maximum context length is {limit} tokens{why}. However, your messages resulted "
            f"in {prompt_tokens} tokens, which leaves no room for a reply. Shorten the messages or tools."
        )
        return cls("context_length_exceeded", message, "messages", Overflow(prompt_tokens, limit))


class DeclinedError(JobError):
    """The cause lies with this host, such as too little memory, so the gateway tries another."""
