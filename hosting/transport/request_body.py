"""Reads a request's body within its bounds of size and time, whether it has a length or comes in chunks."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from io import BytesIO
from typing import Any, NamedTuple

from asgiref.typing import ASGIReceiveCallable

from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.transport.bounds import MAX_BODY_BYTES
from hosting.transport.in_flight import HeldBytes

SLOWEST_BYTES_A_SECOND = 1024  # On average. Or a byte now and then would keep a connection for ever.


class ClientGone(Exception):
    pass


class BodyBound(NamedTuple):
    size: int
    hint: str
    streamed: bool = False  # The route reads the body piece by piece, and keeps none of it in memory.

    def check(self, size: int) -> None:
        if size > self.size:
            message = f"The body is larger than {self.size / 2**20:g} MiB. {self.hint}"
            raise ApiError(413, "request_too_large", message)


USUAL_BOUND = BodyBound(MAX_BODY_BYTES, "Send less, or have an admin raise RUSSET_MAX_BODY_MB.")


async def read_body(
    scope: Mapping[str, Any], receive: ASGIReceiveCallable, bound: BodyBound, hold: HeldBytes
) -> bytes:
    pieces = stream_body(scope, receive, bound)
    hold.grow_to(_declared_size(scope))
    body = BytesIO()  # It grows in place and gives up its bytes uncopied, so a large body is held once.
    async for piece in pieces:
        hold.grow_to(body.tell() + len(piece))
        body.write(piece)
    return body.getvalue()


def stream_body(
    scope: Mapping[str, Any], receive: ASGIReceiveCallable, bound: BodyBound
) -> AsyncIterator[bytes]:
    """Refuses a declared length at once. The iterator raises ApiError or ClientGone."""
    bound.check(_declared_size(scope))
    return _pieces(receive, bound)


async def _pieces(receive: ASGIReceiveCallable, bound: BodyBound) -> AsyncIterator[bytes]:
    clock, patience = asyncio.get_running_loop().time, gateway_settings.stalled_client_seconds
    size, waited = 0, 0.0
    while True:
        began = clock()
        try:
            async with asyncio.timeout(patience - max(0, waited - size / SLOWEST_BYTES_A_SECOND)):
                message = await receive()
        except TimeoutError:
            text = f"The body stalled for {patience:g} s, or came at under 1 KiB a second. Send it again."
            raise ApiError(408, "request_timeout", text, headers={"connection": "close"}) from None
        waited += clock() - began
        if message["type"] != "http.request":
            raise ClientGone
        piece = message.get("body", b"")
        bound.check(size := size + len(piece))
        yield piece
        if not message.get("more_body"):
            return


def _declared_size(scope: Mapping[str, Any]) -> int:
    declared = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
    return int(declared) if declared.isdigit() else 0
