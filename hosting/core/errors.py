"""The one error that reaches API clients. Each dialect gives it its own shape."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Self

from django.db import InterfaceError, OperationalError

from hosting.core.database_faults import log_fault
from inference.problems import Overflow, Problem

logger = logging.getLogger(__name__)

DATABASE_AWAY = (OperationalError, InterfaceError)

STATUS_OF_PROBLEM = {
    "invalid_request": 400,
    "context_length_exceeded": 400,
    "overloaded": 503,
    "unavailable": 503,
    "internal": 500,
    "rate_limit_exceeded": 429,
    "content_filter": 400,
    "upstream_error": 502,
}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        retry_after: float | None = None,
        overflow: Overflow | None = None,
        cause: str = "",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.overflow = overflow
        self.cause = cause  # For the admin's list of refusals. No client sees it.
        self.headers = dict(headers or {})
        self.retry_after = retry_after  # None: nobody knows.
        if status in (429, 503) or retry_after is not None:
            self.headers["retry-after"] = str(2 if retry_after is None else max(1, math.ceil(retry_after)))

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        status = STATUS_OF_PROBLEM[problem.code]
        return cls(
            status,
            problem.code,
            problem.message,
            problem.param,
            overflow=problem.overflow,
            retry_after=problem.retry_after,
        )

    @property
    def type(self) -> str:
        if self.status == 429:
            return "insufficient_quota" if self.code == "insufficient_quota" else "rate_limit_error"
        return "server_error" if self.status >= 500 else "invalid_request_error"

    def as_openai(self) -> dict[str, Any]:
        return {"message": self.message, "type": self.type, "param": self.param, "code": self.code}


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def unsupported(param: str, hint: str) -> ApiError:
    """For a field that would change the answer: it is refused, never ignored."""
    return ApiError(400, "unsupported_parameter", f"`{param}` is not supported. {hint}", param)


def quoted(text: str) -> str:
    """A client's text, made short and printable for a message."""
    return repr(text if len(text) <= 80 else text[:80] + "…")


def as_api_error(error: Exception) -> ApiError:
    """What to tell the client about any exception. A bug is logged, and its details stay here."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, DATABASE_AWAY):
        return ApiError(503, "unavailable", log_fault(error).value)
    logger.error("A request met an unexpected error.", exc_info=error)
    return ApiError(500, "internal", "The server met an unexpected error. Its log has the details.")
