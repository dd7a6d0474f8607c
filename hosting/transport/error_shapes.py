"""Chooses the shape in which a request's errors are told."""

from collections.abc import Mapping
from typing import Any

from django.http import JsonResponse
from msgspec import Struct, to_builtins

from hosting.core.errors import ApiError
from hosting.gateway.dialect import Json
from hosting.transport.anthropic_errors import anthropic_error


class OpenAIError(Struct):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIErrorBody(Struct):
    error: OpenAIError


class OllamaErrorBody(Struct):
    error: str


def openai_error(error: ApiError) -> OpenAIErrorBody:
    return OpenAIErrorBody(OpenAIError(**error.as_openai()))


def error_body(scope: Mapping[str, Any], error: ApiError) -> Json:
    if scope["path"].startswith("/api/"):
        return {"error": error.message}
    body: Json = to_builtins(anthropic_error(error) if speaks_anthropic(scope) else openai_error(error))
    return body


class ErrorResponse(JsonResponse):
    """Keeps its error, for the consumer to record as a refusal."""

    def __init__(self, scope: Mapping[str, Any], error: ApiError) -> None:
        super().__init__(error_body(scope, error), status=error.status, headers=error.headers)
        self.error = error


def speaks_anthropic(scope: Mapping[str, Any]) -> bool:
    """By its route, or by the header that Anthropic's clients also send to the routes that all share."""
    path: str = scope["path"]
    return path.startswith("/v1/messages") or any(
        name == b"anthropic-version" for name, _ in scope["headers"]
    )
