"""uvicorn's protocols, with the bounds on a connection that uvicorn lacks and ASGI cannot see.

A connection is either being served or waiting for its client: for a header, for the rest of a body, or idle.
Waiting needs no key, so it always has a deadline (a body's is in `request_body.py`), and when files run short
the connection that has waited longest makes room for a new one.

These classes extend uvicorn's own, which is why its version is held to one minor release.
"""

import asyncio
import math
import resource
from collections import OrderedDict
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, invalid
from hosting.gateway.service import gateway
from hosting.transport.in_flight import HeldBytes

MAX_HEADER_BYTES = 64 * 1024  # The request line and all headers together.
MAX_PIPELINED = 16
LINGER_SECONDS = 5
SPARE_FILES = 256  # For the database, Redis, runners and static files; at most a quarter of the limit.

_waiting: OrderedDict["Http", None] = OrderedDict()  # The longest wait first.


class _DropsStalledReaders(asyncio.Protocol):
    """The transport pauses when its buffer is full. If that never shrinks, the app sees a disconnect."""

    transport: asyncio.Transport
    _drop: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        self._watch(unsent_before=math.inf)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._drop:
            self._drop.cancel()
        super().resume_writing()

    def _watch(self, unsent_before: float) -> None:
        if (unsent := self.transport.get_write_buffer_size()) >= unsent_before:
            self.transport.abort()
        else:  # Slow is not stalled.
            seconds = gateway_settings.stalled_client_seconds
            self._drop = asyncio.get_running_loop().call_later(seconds, self._watch, unsent)


class Http(_DropsStalledReaders, HttpToolsProtocol):
    _deadline: asyncio.TimerHandle | None = None
    _mid_request = False
    _lingering = False
    _unparsed = 0  # Bytes since the parser last gave any out. It gathers a header or a trailer without bound.
    _refusal: ApiError | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait(gateway_settings.stalled_client_seconds)
        if len(self.connections) > _max_connections():
            longest = next(iter(_waiting))
            if longest is self:
                self._refuse(
                    ApiError(503, "overloaded", "The gateway has too many connections. Retry shortly.")
                )
                transport.close()
            else:
                longest._stop_waiting()
                longest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._lingering:
            return
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEADER_BYTES and not (self._lingering or self.transport.is_closing()):
            self._refuse(_header_too_large())

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._mid_request = True
        if self.cycle and self.cycle.response_complete:
            self._wait(gateway_settings.stalled_client_seconds)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > MAX_HEADER_BYTES:
            self._refusal = _header_too_large()
        elif len(self.pipeline) >= MAX_PIPELINED:
            self._refusal = invalid(None, f"More than {MAX_PIPELINED} requests are pipelined. Await replies.")
        if self._refusal:
            raise self._refusal  # It stops the parser, and uvicorn calls `send_400_response`.
        self._cancel_deadline()
        super().on_headers_complete()
        if self.cycle:
            self.cycle.transport = _ClosesGently(self)  # type: ignore[assignment]

    def on_header(self, name: bytes, value: bytes) -> None:
        if not (self.cycle and self.cycle.scope is self.scope):  # Otherwise it is a trailer.
            super().on_header(name, value)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self in _waiting:
            _waiting.move_to_end(self)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed, self._mid_request = 0, False
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:
            self._wait(self.timeout_keep_alive)
        else:
            self._stop_waiting()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not (self._lingering or self.transport.is_closing()):
            self.cycle.body = bytearray()  # The rest of a refused body is dropped as it comes.
            self._wait(
                gateway_settings.stalled_client_seconds if self._mid_request else self.timeout_keep_alive
            )

    def handle_websocket_upgrade(self) -> None:
        self._stop_waiting()
        super().handle_websocket_upgrade()

    def send_400_response(self, msg: str) -> None:
        self._refuse(
            self._refusal or invalid(None, "The request is not valid HTTP. Is the URL's scheme right?")
        )

    def close_gently(self) -> None:
        """Closing on a client that is still sending resets the connection, and loses it the response."""
        if not self._mid_request or self.transport.is_closing():
            self.transport.close()
        elif not self._lingering:
            self._lingering = True
            self.transport.write_eof()
            self.flow.resume_reading()
            self._wait(LINGER_SECONDS)

    def _refuse(self, error: ApiError) -> None:
        gateway.refusals.note({"method": "", "path": "", "headers": [], "client": self.client}, error)
        if self.cycle and not self.cycle.response_complete:
            if self.cycle.response_started or self.cycle.scope is not self.scope:  # It has the turn to write.
                self.transport.abort()
                return
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        body = msgspec.json.encode({"error": error.as_openai()})
        headers = {"content-type": "application/json", "content-length": len(body), "connection": "close"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | error.headers).items())
        self.transport.write(STATUS_LINE[error.status] + lines.encode() + b"\r\n" + body)
        self.close_gently()

    def _wait(self, seconds: float) -> None:
        self._stop_waiting()
        _waiting[self] = None
        self._deadline = self.loop.call_later(seconds, self._give_up)

    def _give_up(self) -> None:
        is_mid_header = self._mid_request and not (self.cycle and self.cycle.scope is self.scope)
        if is_mid_header and not (self._lingering or self.transport.is_closing()):
            seconds = gateway_settings.stalled_client_seconds
            self._refuse(ApiError(408, "request_timeout", f"No whole header came in {seconds:g} s."))
        self.transport.close()

    def _stop_waiting(self) -> None:
        _waiting.pop(self, None)
        self._cancel_deadline()

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()


class _ClosesGently:
    """What a response uses of its transport."""

    def __init__(self, http: Http) -> None:
        self.write, self.is_closing = http.transport.write, http.transport.is_closing
        self.close = http.close_gently


class WebSocket(_DropsStalledReaders, WebSocketsSansIOProtocol):
    """Counts a message among the bytes in flight while it arrives, which the consumer cannot."""

    _arriving = 0
    _hold: HeldBytes | None = None

    def data_received(self, data: bytes) -> None:
        self._arriving += len(data)
        super().data_received(data)
        if not (self._arriving and self.handshake_initiated) or self.transport.is_closing():
            return
        self._hold = self._hold or HeldBytes(self.scope["state"].get("caller"))
        try:
            self._hold.grow_to(self._arriving)
        except ApiError as error:
            gateway.refusals.note(self.scope, error, self._hold.caller)
            self.conn.fail(CloseCode.TRY_AGAIN_LATER, error.message)
            self.transport.write(b"".join(self.conn.data_to_send()))
            self.close_sent = True
            self.transport.close()

    def handle_connect(self, event: Any) -> None:
        self._arriving = 0
        super().handle_connect(event)

    def handle_ping(self) -> None:
        self._between_frames()
        super().handle_ping()

    def handle_pong(self, event: Any) -> None:
        self._between_frames()
        super().handle_pong(event)

    def send_receive_event_to_app(self) -> None:
        super().send_receive_event_to_app()
        self._between_frames()

    def connection_lost(self, exc: Exception | None) -> None:
        self.frames = []
        self._between_frames()
        super().connection_lost(exc)

    def _between_frames(self) -> None:
        if not self.frames:  # Or they are the fragments of a message that goes on.
            if self._hold:
                self._hold.release()
            self._arriving, self._hold = 0, None


def _header_too_large() -> ApiError:
    message = (
        f"The URL and headers are larger than {MAX_HEADER_BYTES // 1024} KiB. Send less, or clear cookies."
    )
    return ApiError(431, "headers_too_large", message)


def _max_connections() -> float:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if files == resource.RLIM_INFINITY else files - min(SPARE_FILES, files // 4)
