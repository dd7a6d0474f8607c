"""One HTTP exchange as the consumer sees it, and the response by which a view hands it over."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import msgspec
from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from django.http import HttpResponse

from hosting.gateway.dialect import Json

Frame = msgspec.Struct | Json

JSON_LINES = "application/x-ndjson"
SSE_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds the stream back.
}


class PlainText(msgspec.Struct):
    """A whole reply that its client wants bare, and not as JSON."""

    text: str
    media_type: str = "text/plain"


class Connection:
    def __init__(
        self, receive: ASGIReceiveCallable, send: ASGISendCallable, headers: Mapping[str, str]
    ) -> None:
        self._receive = receive
        self._send = send
        self._headers = {name.lower(): value for name, value in headers.items()}
        self.started = False
        self.in_lines = False  # Whether a stream is lines of JSON, in place of server-sent events.

    @contextmanager
    def on_disconnect(self, callback: Callable[[], object]) -> Iterator[None]:
        """Calls back if the client goes away during the block, or has already gone."""

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            callback()

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        await self._start(status, {**headers, "content-length": str(len(body))})
        await self._send({"type": "http.response.body", "body": body, "more_body": False})

    async def respond_json(
        self, body: Frame, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(body, PlainText):
            data, media_type = body.text.encode(), f"{body.media_type}; charset=utf-8"
        else:
            data, media_type = msgspec.json.encode(body), "application/json"
        await self.respond(status, data, {"content-type": media_type, **(headers or {})})

    async def stream(self, frames: Iterable[Frame], *, trailer: bytes | None = None) -> None:
        """Send frames. A trailer, even an empty one, ends the response."""
        if not self.started:
            await self._start(200, SSE_HEADERS | ({"content-type": JSON_LINES} if self.in_lines else {}))
        body = b"".join(map(_as_line if self.in_lines else _as_event, frames)) + (trailer or b"")
        await self._send({"type": "http.response.body", "body": body, "more_body": trailer is None})

    async def send_piece(self, piece: bytes, headers: Mapping[str, str], *, is_last: bool) -> None:
        """Of a body that is not held whole. The headers go out with the first."""
        if not self.started:
            await self._start(200, headers)
        await self._send({"type": "http.response.body", "body": piece, "more_body": not is_last})

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        encoded = [(name.encode(), value.encode()) for name, value in {**self._headers, **headers}.items()]
        await self._send(
            {"type": "http.response.start", "status": status, "headers": encoded, "trailers": False}
        )


def _as_line(frame: Frame) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


def _as_event(frame: Frame) -> bytes:
    """An API whose frames have a `type` names its events after it."""
    name = (
        frame.get("type") if isinstance(frame, dict) else getattr(frame, "type", _type_tag(frame.__class__))
    )
    data = msgspec.json.encode(frame)
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data) if name else b"data: %b\n\n" % data


@cache
def _type_tag(shape: type[msgspec.Struct]) -> str | None:
    config = shape.__struct_config__
    return str(config.tag) if config.tag_field == "type" else None


class Handoff(HttpResponse, ABC):
    """Returned by a view whose answer takes time. The view's thread is free before `respond` runs.

    Its headers go out with whatever `respond` sends.
    """

    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(headers=dict(headers or {}))

    @abstractmethod
    async def respond(self, connection: Connection) -> None:
        """Answer on the event loop. An ApiError raised before anything is sent becomes the response."""
