"""Turns a service's refusals into problems that are true for Russet's own client.

A status is never just passed on. The service's 401 is no fault in the client's key, and its 404 does not mean
that the client named a wrong model. Both are for an admin to mend.
"""

import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from inference.problems import LONGEST_RETRY_SECONDS, JobError, ProblemCode
from inference.upstream.service import without_key

MAX_COMPLAINT_LENGTH = 400
BAD_REQUEST = (400, 413, 415, 422)
_PASSING = (408, 502, 503, 504, 529)
_STATUS_OF_WORD = {"rate_limit": 429, "overloaded": 503, "unavailable": 503, "invalid_request": 400}
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|maximum (model|prompt) length"
    r"|input token count.*exceeds|range of input length|exceeded model token limit",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"(?:length is |tokens > |(?:length|limit) of |context size \()(\d{1,9})\b")
_PROMPT = re.compile(
    r"(?:resulted in |requested (?:about )?|request (?:has |\()|too long: |contains (?:at least )?)"
    r"(\d{1,9}) (?:input )?tokens"
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|requires moderation")


def failure(code: ProblemCode, model: str, what: str, retry_after: float | None = None) -> JobError:
    return JobError(code, f"The outside service of the model {model!r} {what}", retry_after=retry_after)


def unreadable(model: str, why: str) -> JobError:
    return failure("upstream_error", model, f"sent an answer that Russet cannot read: {why}.")


class Complaint:
    """What a service said in an error, without the key."""

    def __init__(self, body: bytes, key: str) -> None:
        fields = _fields_of(body)
        match fields:
            case {"metadata": {"raw": str(raw)}}:  # OpenRouter says only that its own provider failed.
                fields |= {"message": raw} | _fields_of(raw.encode()) | {"code": fields.get("code")}
        said = _words(fields.get("message") or fields.get("detail") or fields.get("msg"))
        said = " ".join(without_key(said[: 10 * MAX_COMPLAINT_LENGTH], key).split())
        self.message = said[:MAX_COMPLAINT_LENGTH]
        self._code = fields.get("code")
        # It is searched, and never shown.
        self.text = f"{self._code} {fields.get('type')} {fields.get('param')} {said}"

    @property
    def is_overflow(self) -> bool:
        return bool(_OVERFLOW.search(self.text))

    @property
    def status(self) -> int:
        """For an error within a stream, whose own status was 200."""
        if isinstance(self._code, int) and 400 <= self._code < 600:
            return self._code
        if self.is_overflow:
            return 400
        return next((status for word, status in _STATUS_OF_WORD.items() if word in self.text), 500)

    def as_error(self, model: str, status: int, retry_after: str = "") -> JobError:
        said = f" It said: {self.message}" if self.message else ""
        if 300 <= status < 400:
            what = "redirects to another address, which Russet never follows. An admin must correct it."
            return failure("upstream_error", model, what)
        if _FILTERED.search(self.text):
            return failure("content_filter", model, f"refused the request with its content filter.{said}")
        if status in (401, 403):
            return failure(
                "upstream_error", model, f"refused Russet's key ({status}). An admin must check it."
            )
        if status == 402 or "insufficient_quota" in self.text:
            return failure("upstream_error", model, "says that Russet's account has no credit. Ask an admin.")
        if status == 429:
            return failure(
                "rate_limit_exceeded", model, f"is limiting requests.{said}", _seconds(retry_after)
            )
        if status in _PASSING:
            return failure("unavailable", model, f"is unavailable ({status}).{said}", _seconds(retry_after))
        if status < 500 and self.is_overflow:
            return self._overflow(said)
        if status in BAD_REQUEST:
            return failure("invalid_request", model, f"refused the request.{said}")
        hint = " An admin should check its address and the model's name there." if status == 404 else ""
        return failure("upstream_error", model, f"failed ({status}).{hint}{said}", _seconds(retry_after))

    def _overflow(self, said: str) -> JobError:
        if (limit := _LIMIT.search(self.text)) and (prompt := _PROMPT.search(self.text)):
            return JobError.context_overflow(int(prompt[1]), int(limit[1]))
        message = f"This model's maximum context length is exceeded. Shorten the messages or tools.{said}"
        return JobError("context_length_exceeded", message, "messages")


def _fields_of(body: bytes) -> dict[str, Any]:
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {}  # A proxy's page of HTML says no more than its status.
    error = error[0] if isinstance(error, list) and error else error
    error = error.get("error") or error if isinstance(error, dict) else error
    return error if isinstance(error, dict) else {"message": error}


def _words(said: Any, depth: int = 3) -> str:
    """Pydantic lists faults, each with the input that it refused. Records must not hold that text."""
    if isinstance(said, list) and depth:
        return " ".join(_words(each, depth - 1) for each in said[:10])
    if isinstance(said, dict) and depth:
        return " ".join(filter(None, (_words(said.get(x), depth - 1) for x in ("detail", "loc", "msg"))))
    return said if isinstance(said, str) else ""


def _seconds(retry_after: str) -> float | None:
    """The header holds either a number or a date."""
    try:
        is_number = re.fullmatch(r"\d+(\.\d+)?", retry_after.strip())
        wait = (
            float(retry_after) if is_number else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(wait, 0), LONGEST_RETRY_SECONDS)
