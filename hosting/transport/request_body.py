"""Reads a request's body up to a bound, whether it has a length or comes in chunks."""

from typing import Any

from asgiref.typing import ASGIReceiveCallable

from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError

MAX_BODY_BYTES = gateway_settings.max_body_mb * 2**20


class ClientGone(Exception):
    pass


async def read_body(scope: dict[str, Any], receive: ASGIReceiveCallable) -> bytes | None:
    """The body, or None as soon as it is known to be too large."""
    declared = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
    if declared.isdigit() and int(declared) > MAX_BODY_BYTES:
        return None
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientGone


def too_large() -> ApiError:
    limit = gateway_settings.max_body_mb
    message = f"The body is larger than {limit} MiB. Send less, or have an admin raise RUSSET_MAX_BODY_MB."
    return ApiError(413, "request_too_large", message)
