"""`/v1/chat/completions`, over HTTP and as a websocket."""

from hosting.core.errors import ApiError, invalid
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.chat.replies import ChatChunk, ChatCompletion
from hosting.dialects.chat.shapes import ChatRequest
from hosting.gateway.dialect import Json
from hosting.gateway.frames import stream_frames
from hosting.gateway.generation import Generation
from hosting.transport.operations import Operation
from hosting.transport.sockets import StreamsConsumer
from hosting.transport.views import GenerationView

MAX_STREAM_ID_LENGTH = 200


class ChatView(GenerationView):
    dialect = ChatDialect()
    operations = {
        "post": Operation(
            "createChatCompletion",
            "Continue a chat",
            ChatCompletion,
            ChatRequest,
            frame=ChatChunk,
            ends_with_done=True,
        )
    }


class ChatConsumer(StreamsConsumer):
    dialect = ChatView.dialect

    def stream_id_of(self, frame: Json) -> str:
        stream_id = frame.get("stream_id")
        if not (isinstance(stream_id, str) and 0 < len(stream_id) <= MAX_STREAM_ID_LENGTH):
            raise invalid("stream_id", f"`stream_id` must be text of 1 to {MAX_STREAM_ID_LENGTH} characters.")
        return stream_id

    async def handle(self, stream_id: str, frame: Json, size: int) -> None:
        match frame:
            case {"type": "create", "request": dict(request)}:
                self.create(stream_id, request, size)
            case {"type": "create"}:
                raise invalid("request", "`request` must be an object: the body that you would send by HTTP.")
            case {"type": "cancel"}:
                self.cancel(stream_id)
            case {"type": "ping"}:
                await self.send_frame({"type": "pong", "stream_id": stream_id})
            case _:
                raise invalid("type", "`type` must be `create`, `cancel` or `ping`.")

    async def relay(self, stream_id: str, generation: Generation) -> Json:
        async for chunks in stream_frames(generation):
            for chunk in chunks:
                if isinstance(chunk, ChatChunk):
                    await self.send_frame({"type": "chunk", "stream_id": stream_id, "chunk": chunk})
        if generation.error:
            raise generation.error
        return {"type": "done", "stream_id": stream_id}

    def error_frame(self, stream_id: str | None, error: ApiError) -> Json:
        return {
            "type": "error",
            "stream_id": stream_id,
            "error": error.as_openai(),
            "status": error.status,
            "headers": error.headers,
        }
