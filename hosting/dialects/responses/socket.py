"""`/v1/responses` as a websocket. Responses that share a `stream_id` are made one after another."""

import re

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, invalid, unsupported
from hosting.dialects.responses.conversation import continued
from hosting.dialects.responses.reader import ResponsesDialect
from hosting.dialects.responses.replies import ResponseEvent
from hosting.dialects.responses.shapes import Item
from hosting.dialects.responses.writer import ResponsesWriter
from hosting.gateway.dialect import Json, ValidRequest
from hosting.gateway.frames import stream_frames
from hosting.gateway.generation import Generation
from hosting.transport.bounds import MAX_BODY_BYTES, MAX_SOCKET_STREAMS
from hosting.transport.sockets import StreamsConsumer

_STREAM_ID = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_DEFAULT_STREAM_ID = ""


class SocketDialect(ResponsesDialect):
    """One for each socket. It remembers every stream's last conversation, so that none need be stored."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[str, bytes]] = {}

    def remember(self, stream_id: str, response_id: str, items: list[Item]) -> None:
        others = [entry for entry in self._last.items() if entry[0] != stream_id]
        entries = [*others, (stream_id, (response_id, msgspec.json.encode(items)))][-MAX_SOCKET_STREAMS:]
        while sum(len(data) for _, (_, data) in entries[:-1]) > MAX_BODY_BYTES:
            del entries[0]
        self._last = dict(entries)  # Replaced and never changed, since requests are read on other threads.

    def earlier_items(self, response_id: str, caller: Caller) -> list[Item]:
        if data := dict(self._last.values()).get(response_id):
            return msgspec.json.decode(data, type=list[Item])
        return super().earlier_items(response_id, caller)

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        # Checked here, so that the error comes in its turn and is not taken for an earlier response's end.
        if body.get("type") != "response.create":
            raise invalid("type", "`type` must be `response.create`.")
        if body.get("background"):
            raise unsupported("background", "Make a background response over HTTP.")
        return super().read(body, caller)


class ResponsesConsumer(StreamsConsumer):
    dialect: SocketDialect

    def __init__(self) -> None:
        super().__init__()
        self.dialect = SocketDialect()

    def stream_id_of(self, frame: Json) -> str:
        if (stream_id := frame.get("stream_id")) is None:
            return _DEFAULT_STREAM_ID
        if not (isinstance(stream_id, str) and _STREAM_ID.fullmatch(stream_id)):
            raise invalid("stream_id", "`stream_id` must be 1 to 256 letters, digits, `_`, `-` or `.`.")
        return stream_id

    async def handle(self, stream_id: str, frame: Json, size: int) -> None:
        self.enqueue(stream_id, frame, size)

    async def relay(self, stream_id: str, generation: Generation) -> None:
        writer = generation.admitted.writer
        assert isinstance(writer, ResponsesWriter)
        async for events in stream_frames(generation):
            last = events[-1]
            assert isinstance(last, ResponseEvent)
            if last.response and last.type in ("response.completed", "response.incomplete"):
                items = continued(writer.exchange.items, msgspec.to_builtins(last.response.output))
                self.dialect.remember(stream_id, writer.reply.id, items)
            for event in events:
                await self.send_frame(
                    _with_stream_id(stream_id, msgspec.to_builtins(event)) if stream_id else event
                )

    def error_frame(self, stream_id: str | None, error: ApiError) -> Json:
        details = error.as_openai() | {"headers": error.headers}
        frame = {"type": "error", "status": error.status, "error": details, "headers": error.headers}
        return _with_stream_id(stream_id, frame)


def _with_stream_id(stream_id: str | None, event: Json) -> Json:
    return event | {"stream_id": stream_id} if stream_id else event
