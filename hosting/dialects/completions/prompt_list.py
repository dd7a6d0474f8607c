"""Several prompts in one request. Only this module knows that they belong together.

Each prompt is a request of its own to the gateway, with its own job and record, and all are admitted or none.
Their replies are merged: each chunk takes the first reply's id, its choices are numbered after those of the
prompts before it, and the usage is summed. If one prompt fails, the rest are cancelled, and the error names
the record of the one that failed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError
from hosting.dialects.chunks import usage_of
from hosting.dialects.completions.reader import CompletionsDialect, split_prompts
from hosting.dialects.completions.replies import Completion
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Json
from hosting.gateway.frames import stream_frames, whole_reply
from hosting.gateway.generation import Generation
from hosting.gateway.reply import Reply
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection, Handoff

ResultT = TypeVar("ResultT")

DIALECT = CompletionsDialect()


def admit_prompts(body: Json, caller: Caller) -> list[Admitted]:
    """On a database thread."""
    prepared = gateway.prepare_together(DIALECT, split_prompts(body, caller), caller)
    gateway.confirm(caller, *prepared)
    return prepared


class ReplyingTogether(Handoff):
    def __init__(self, prompts: list[Admitted]) -> None:
        super().__init__(prompts[0].headers)
        self._prompts = prompts
        self._sending = asyncio.Lock()

    async def respond(self, connection: Connection) -> None:
        generations = [gateway.generate(admitted) for admitted in self._prompts]

        def cancel() -> None:
            for generation in generations:
                generation.cancel()

        try:
            with connection.on_disconnect(cancel):
                await (self._stream if self._prompts[0].stream else self._whole)(connection, generations)
        finally:
            cancel()

    async def _whole(self, connection: Connection, generations: list[Generation]) -> None:
        await connection.respond_json(await whole_together(generations))

    async def _stream(self, connection: Connection, generations: list[Generation]) -> None:
        await _each(generations, lambda place: self._relay(connection, generations[place], place))
        writer = self._prompts[0].writer
        usage = usage_of([generation.reply for generation in generations])
        last = [replace(chunk, usage=usage) for chunk in writer.end() if _is_usage(chunk)]
        await connection.stream(last, trailer=writer.sse_trailer)

    async def _relay(self, connection: Connection, generation: Generation, place: int) -> None:
        async for chunks in stream_frames(generation):
            written = [chunk for chunk in chunks if isinstance(chunk, Completion) and chunk.choices]
            async with self._sending:
                await connection.stream(_own(chunk, place, self._prompts[0].reply) for chunk in written)
        if generation.error:
            raise generation.error


async def whole_together(generations: list[Generation]) -> Struct:
    """As `whole_reply`, for all the prompts of one request."""
    wholes = cast(list[Completion], await _each(generations, lambda place: whole_reply(generations[place])))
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


async def _each(generations: list[Generation], work: Callable[[int], Awaitable[ResultT]]) -> list[ResultT]:
    """Does the work for each prompt's place at once. The first error stops the rest."""

    async def naming_its_error(place: int) -> ResultT:
        try:
            return await work(place)
        except ApiError as error:
            error.headers["x-request-id"] = record_id = generations[place].record.pk
            error.message = f"Prompt {place + 1} of {len(generations)} ({record_id}): {error.message}"
            raise

    tasks = [asyncio.create_task(naming_its_error(place)) for place in range(len(generations))]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
