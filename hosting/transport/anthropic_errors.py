"""Anthropic's shape of error."""

import msgspec

from hosting.core.errors import ApiError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class AnthropicError(msgspec.Struct):
    type: str
    message: str


class AnthropicErrorBody(msgspec.Struct, tag="error"):
    error: AnthropicError


def anthropic_error(error: ApiError) -> AnthropicErrorBody:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = error.message
    if overflow := error.overflow:
        # Claude Code reads both numbers from these words, and then compacts its history.
        message = f"prompt is too long: {overflow.prompt_tokens} tokens > {overflow.limit} maximum"
    elif error.code == "context_length_exceeded":  # An outside service may give no numbers.
        message = f"prompt is too long. {message}"
    return AnthropicErrorBody(AnthropicError(kind, message))
