"""Translates a job's outputs into a list of embeddings."""

import asyncio
from base64 import b64encode
from typing import Any

import msgspec

from hosting.core.errors import ApiError
from hosting.dialects.embeddings.shapes import Embedding, EmbeddingList, EmbeddingUsage
from hosting.dialects.pooled import WholeWriter, floats
from hosting.gateway.reply import Reply
from inference.events import Output

VECTORS_AT_ONCE = 16


class EmbeddingWriter(WholeWriter):
    def __init__(self, reply: Reply, as_base64: bool) -> None:
        super().__init__(reply)
        self._as_base64 = as_base64
        self.vectors: list[Any] = []  # Each is encoded already.

    async def settle(self, error: ApiError | None, *, cancelled: bool) -> None:
        """Writes a few vectors at a time, since millions of numbers at once would stall every stream."""
        for index in range(0 if error or cancelled else len(self.reply.outputs)):
            if index and index % VECTORS_AT_ONCE == 0:
                await asyncio.sleep(0)
            self.vectors.append(self._written(self.reply.outputs[index]))

    def whole(self) -> msgspec.Struct:
        reply = self.reply
        usage = EmbeddingUsage(reply.prompt_tokens, reply.prompt_tokens)
        data = [Embedding(index, vector) for index, vector in enumerate(self.vectors)]
        return EmbeddingList(data, reply.model, usage, reply.service_tier or msgspec.UNSET)

    def _written(self, output: Output) -> Any:
        if self._as_base64:
            return b64encode(output.values).decode()
        return msgspec.Raw(msgspec.json.encode(floats(output)))
