"""Several prompts in one request. Each has its own job and record, and their replies are merged.

The generations run side by side on one connection. Each chunk takes the first reply's id, and its choices are
numbered after those of the prompts before it. The usage is summed, and sent once at the end.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from hosting.dialects.chunks import usage_of
from hosting.dialects.completions.replies import Completion
from hosting.gateway.admission import Admitted
from hosting.gateway.frames import stream_frames, whole_reply
from hosting.gateway.generation import Generation
from hosting.gateway.reply import Reply
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection, Handoff

ResultT = TypeVar("ResultT")


class ReplyingTogether(Handoff):
    """The reply has the first prompt's id. If one prompt fails, the rest are cancelled."""

    def __init__(self, batch: list[Admitted]) -> None:
        super().__init__(batch[0].headers)
        self._batch = batch
        self._sending = asyncio.Lock()

    async def respond(self, connection: Connection) -> None:
        generations = [gateway.generate(admitted) for admitted in self._batch]

        def cancel() -> None:
            for generation in generations:
                generation.cancel()

        try:
            with connection.on_disconnect(cancel):
                await (self._stream if self._batch[0].stream else self._whole)(connection, generations)
        finally:
            cancel()

    async def _whole(self, connection: Connection, generations: list[Generation]) -> None:
        await connection.respond_json(await whole_together(generations))

    async def _stream(self, connection: Connection, generations: list[Generation]) -> None:
        await _all(self._relay(connection, generation, i) for i, generation in enumerate(generations))
        writer = self._batch[0].writer
        usage = usage_of([generation.reply for generation in generations])
        last = [replace(chunk, usage=usage) for chunk in writer.end() if _is_usage(chunk)]
        await connection.stream(last, trailer=writer.sse_trailer)

    async def _relay(self, connection: Connection, generation: Generation, place: int) -> None:
        async for chunks in stream_frames(generation):
            written = [chunk for chunk in chunks if isinstance(chunk, Completion) and chunk.choices]
            async with self._sending:
                await connection.stream(_own(chunk, place, self._batch[0].reply) for chunk in written)
        if generation.error:
            raise generation.error


async def whole_together(generations: list[Generation]) -> Struct:
    """As `whole_reply`, for all the prompts of one request."""
    wholes = cast(list[Completion], await _all(map(whole_reply, generations)))
    if any(generation.cancelled for generation in generations):
        return Struct()
    replies = [generation.reply for generation in generations]
    choices = [choice for i, whole in enumerate(wholes) for choice in _own(whole, i, replies[0]).choices]
    return replace(wholes[0], choices=choices, usage=usage_of(replies))


def _own(completion: Completion, place: int, first: Reply) -> Completion:
    """One prompt's completion or chunk, as a part of the whole."""
    before = place * len(first.choices)
    choices = [replace(choice, index=before + choice.index) for choice in completion.choices]
    return replace(completion, id=first.id, created=first.created, choices=choices)


def _is_usage(chunk: object) -> bool:
    return isinstance(chunk, Completion) and not chunk.choices


async def _all(work: Iterable[Coroutine[Any, Any, ResultT]]) -> list[ResultT]:
    """As `gather`, but the first error stops the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
