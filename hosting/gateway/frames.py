"""Runs a generation's steps through its dialect's writer. SSE, websockets and JSON only carry the result."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from hosting.dialects.base import Json
from hosting.environment import gateway_settings
from hosting.errors import as_api_error
from hosting.gateway.generation import Generation

RECORD_PATIENCE_SECONDS = 2


async def stream_frames(generation: Generation) -> AsyncIterator[list[Json]]:
    """Batches of frames, each holding all that was waiting. It ends with the writer's `end` or `fail`.

    Nothing is yielded before the first token or keep-alive, and an error until then is raised instead.
    """
    writer, interval = generation.admitted.writer, gateway_settings.keep_alive_seconds
    started, ended, due = False, False, time.monotonic() + interval
    while not ended:
        steps = await generation.read(patience=due - time.monotonic())
        ended, now = generation.ended, time.monotonic()
        if not (steps or ended or now >= due):
            continue
        if ended:
            await _settle(generation)
            if generation.error and not (started or steps):
                raise generation.error
        frames = [] if started else writer.start()
        started = True
        try:
            frames += [frame for step in steps for frame in writer.write(step)]
        except Exception as error:
            generation.fail(as_api_error(error))
        if ended and not generation.cancelled:
            frames += writer.fail(generation.error) if generation.error else writer.end()
        if frames := frames or (writer.keep_alive() if now >= due else []):
            yield frames
        if frames or now >= due:
            due = time.monotonic() + interval


async def whole_reply(generation: Generation) -> Json:
    """The fold of the same steps. Raises the generation's error, if it has one."""
    while not generation.ended:
        await generation.read(patience=60)
    await _settle(generation)
    if generation.error:
        raise generation.error
    return {} if generation.cancelled else generation.admitted.writer.whole()


async def _settle(generation: Generation) -> None:
    """A client with limits may ask again the moment that it sees the end, so its record must be closed."""
    if generation.admitted.limited:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(generation.recorded.wait(), RECORD_PATIENCE_SECONDS)
