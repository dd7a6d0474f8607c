"""A websocket on which replies stream side by side. A dialect adds only the shape of its frames.

Receiving a frame never waits for a reply: each request runs as a task of its own, so a cancel is read at
once. Each is authenticated and admitted anew, as if it had come by HTTP, so a revoked key stops working on an
open socket too. A stream's id is freed before its last frame is sent, since a client may use it again the
moment that it sees the end.
"""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer

from hosting.accounts.callers import Caller
from hosting.core.database import request_threads
from hosting.core.errors import ApiError, as_api_error, quoted
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Dialect, Json
from hosting.gateway.generation import Generation
from hosting.gateway.refusals import Asked
from hosting.gateway.service import gateway
from hosting.transport.bodies import parse_body
from hosting.transport.bounds import MAX_BODY_BYTES, MAX_SOCKET_STREAMS
from hosting.transport.hosts import check_host
from hosting.transport.in_flight import HeldBytes, admit_within
from hosting.transport.request_body import USUAL_BOUND
from hosting.transport.socket_credentials import chosen_subprotocol, credential_of
from hosting.transport.threads import LARGE_BYTES, run_by_size


class _Create(NamedTuple):
    body: Json
    size: int  # Of its frame.
    hold: HeldBytes


@dataclass
class _Stream:
    generation: Generation | None = None  # None while it is being admitted.
    cancelled: bool = False
    waiting: deque[_Create] = field(default_factory=deque)  # Requests that take this id in turn.


class StreamsConsumer(AsyncWebsocketConsumer, ABC):  # type: ignore[misc]
    dialect: Dialect

    def __init__(self) -> None:
        super().__init__()
        self._streams: dict[str, _Stream] = {}
        self._caller: Caller | None = None  # As of the handshake, for refusals and bytes in flight.

    @abstractmethod
    def stream_id_of(self, frame: Json) -> str: ...

    @abstractmethod
    async def handle(self, stream_id: str, frame: Json, size: int) -> None:
        """Call `create`, `enqueue` or `cancel`, or raise ApiError. `size` is the frame's, as it was sent."""

    @abstractmethod
    async def relay(self, stream_id: str, generation: Generation) -> Json | None:
        """Send the generation's frames. One that is returned is sent once the stream's id is free again."""

    @abstractmethod
    def error_frame(self, stream_id: str | None, error: ApiError) -> Json: ...

    def create(self, stream_id: str, body: Json, size: int) -> None:
        if stream_id in self._streams:
            message = f"The stream {quoted(stream_id)} is still open. Use another `stream_id`."
            raise ApiError(400, "stream_id_in_use", message, "stream_id")
        self.enqueue(stream_id, body, size)

    def enqueue(self, stream_id: str, body: Json, size: int) -> None:
        """As `create`, but a request whose id is in use waits until it is free."""
        if sum(1 + len(stream.waiting) for stream in self._streams.values()) >= MAX_SOCKET_STREAMS:
            message = f"A socket may have {MAX_SOCKET_STREAMS} streams. Wait for one, or open another socket."
            raise ApiError(429, "rate_limit_exceeded", message)
        if stream := self._streams.get(stream_id):
            self._check_room_to_wait(size)
        create = _Create(body, size, HeldBytes(self._caller))
        create.hold.grow_to(size)
        if stream:
            stream.waiting.append(create)
        else:
            self._streams[stream_id] = _Stream()
            gateway.spawn(self._run(stream_id, create))

    def cancel(self, stream_id: str) -> None:
        """An unknown id is no error: its stream may have ended as the frame was on its way."""
        if stream := self._streams.get(stream_id):
            stream.cancelled = True
            while stream.waiting:
                stream.waiting.pop().hold.release()
            if stream.generation:
                stream.generation.cancel()

    async def send_frame(self, frame: msgspec.Struct | Json) -> None:
        # Servers raise these once the client has gone, which `disconnect` deals with.
        with contextlib.suppress(OSError, RuntimeError):
            await self.send(text_data=msgspec.json.encode(frame).decode())

    async def dispatch(self, message: dict[str, Any]) -> None:
        """As Channels does, less its thread hop to tidy database connections: this consumer holds none."""
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        self._identify = credential_of(self.scope)
        try:
            check_host(self.scope)
            self._caller = await request_threads.run(self._identify)
        except Exception as exception:
            await self._refuse(as_api_error(exception))
        else:
            self.scope.get("state", {})["caller"] = self._caller  # For the server, which reads the frames.
            await self.accept(chosen_subprotocol(self.scope))
            gateway.idle_closers.add(self._close_if_idle)
            await self._close_if_idle()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        data, stream_id = text_data or bytes_data or "", None
        try:
            frame = await self._parse(data)
            stream_id = self.stream_id_of(frame)
            await self.handle(stream_id, frame, len(data))
        except Exception as exception:
            # An error that names an open stream would read as that stream's end.
            named = None if stream_id in self._streams else stream_id
            gateway.refusals.note(self.scope, error := as_api_error(exception), self._caller)
            await self.send_frame(self.error_frame(named, error))

    async def disconnect(self, code: int) -> None:
        gateway.idle_closers.discard(self._close_if_idle)
        for stream_id in self._streams:
            self.cancel(stream_id)

    async def _close_if_idle(self) -> None:
        """A gateway that is stopping would refuse whatever came next, while its successor serves."""
        if gateway.draining and not self._streams:
            with contextlib.suppress(OSError, RuntimeError):
                await self.close()

    async def _parse(self, data: str | bytes) -> Json:
        """A large frame is parsed on a thread, so that other streams keep moving."""
        if len(data) < LARGE_BYTES:
            return parse_body(data)
        USUAL_BOUND.check(len(data))
        with HeldBytes(self._caller) as hold:
            hold.grow_to(len(data))
            return await run_by_size(self.scope, len(data), partial(parse_body, data))

    def _check_room_to_wait(self, size: int) -> None:
        """Waiting requests are not admitted yet, so no other limit counts them."""
        waiting = sum(create.size for stream in self._streams.values() for create in stream.waiting)
        if waiting + size > MAX_BODY_BYTES:
            message = (
                f"A socket may have {MAX_BODY_BYTES // 2**20} MiB of requests waiting. Wait for one to end."
            )
            raise ApiError(429, "rate_limit_exceeded", message)

    async def _run(self, stream_id: str, create: _Create) -> None:
        stream = self._streams[stream_id]
        try:
            size = LARGE_BYTES if self.dialect.reads_stored_data(create.body) else create.size
            admitted = await run_by_size(self.scope, size, partial(self._admit, create))
            stream.generation = gateway.generate(admitted)
            if stream.cancelled:
                stream.generation.cancel()
            last_frame = await self.relay(stream_id, stream.generation)
        except Exception as exception:
            error = as_api_error(exception)
            if stream.generation:
                error.headers["x-request-id"] = stream.generation.record.pk
                stream.generation.fail(error)
            else:
                gateway.refusals.note(self.scope, error, self._caller, Asked.by(create.body))
            last_frame = self.error_frame(stream_id, error)
        create.hold.release()
        following = stream.waiting.popleft() if stream.waiting else None
        if following is None:
            del self._streams[stream_id]
        else:
            self._streams[stream_id] = _Stream(waiting=stream.waiting)
        if last_frame:
            await self.send_frame(last_frame)
        if following is not None:
            gateway.spawn(self._run(stream_id, following))
        await self._close_if_idle()

    def _admit(self, create: _Create) -> Admitted:
        body = create.body | {"stream": True}
        return admit_within(create.hold, self.dialect, body, self._identify(), websocket=True)

    async def _refuse(self, error: ApiError) -> None:
        """With a status and a reason where the server can send them, and else with a bare 403."""
        gateway.refusals.note(self.scope, error)
        if "websocket.http.response" not in self.scope.get("extensions", {}):
            await self.close()
            return
        headers = [
            (b"content-type", b"application/json"),
            (b"x-request-id", error.headers["x-request-id"].encode()),
        ]
        await self.base_send(
            {"type": "websocket.http.response.start", "status": error.status, "headers": headers}
        )
        body = msgspec.json.encode({"error": error.as_openai()})
        await self.base_send({"type": "websocket.http.response.body", "body": body})
