"""Runs a generation's steps through its dialect's writer. SSE, websockets and JSON only carry the result.

An HTTP status can be sent only once, so a stream opens as late as it can: at the first token or keep-alive.
Its first frame names the model, so while a fallback may yet answer, the first keep-alive is later than
others. An error before that gets its own status, and one after it becomes the writer's last frame. Whatever
the client's next request may depend on, such as a stored response or a closed record, is saved before the
client sees the end.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from msgspec import Struct

from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, as_api_error
from hosting.gateway.generation import Generation

RECORD_PATIENCE_SECONDS = 2
# An unstreamed reply is folded this often, so that a long one does not hold up the loop at its end.
ABSORB_SECONDS = 1
UNDECIDED_KEEP_ALIVES = 4  # By default 40 s, within the minute after which proxies commonly give up.


async def stream_frames(generation: Generation) -> AsyncIterator[list[Struct]]:
    """Batches of frames, each holding all that was waiting. It ends with the writer's `end` or `fail`.

    Nothing is yielded before the first token or keep-alive, and an error until then is raised instead.
    """
    writer, interval = generation.admitted.writer, gateway_settings.keep_alive_seconds
    fallbacks = generation.fallbacks
    silence = (
        UNDECIDED_KEEP_ALIVES * interval + (fallbacks.busy_seconds or 0) if fallbacks.are_left else interval
    )
    started, ended, due = False, False, time.monotonic() + silence
    while not ended:
        steps = await generation.unread.read(due - time.monotonic(), eagerly=True)
        ended, now = generation.ended, time.monotonic()
        if not (steps or ended or now >= due):
            continue
        if not (started or ended):
            fallbacks.close()
            await _open(generation)
        frames, error = [] if started else writer.start(), generation.error
        try:
            frames += [frame for step in steps for frame in writer.write(step)]
        except Exception as exception:
            generation.fail(error := as_api_error(exception))
            ended = True
        if ended:
            error = await _settle(generation, error)
            if error and not (started or steps or writer.streams_error(error)):
                raise error
            if not generation.cancelled:
                frames += writer.fail(error) if error else writer.end()
        started = True
        if frames := frames or (writer.keep_alive() if now >= due else []):
            yield frames
        if frames or now >= due:
            due = time.monotonic() + interval


async def whole_reply(generation: Generation) -> Struct:
    """The fold of the same steps, or `{}` if it was cancelled. Raises its error, if it has one."""
    writer, ended = generation.admitted.writer, False
    while not ended:
        writer.absorb(await generation.unread.read(ABSORB_SECONDS, eagerly=False))
        ended = generation.ended
    if error := await _settle(generation, generation.error):
        raise error
    return Struct() if generation.cancelled else writer.whole()


async def _open(generation: Generation) -> None:
    try:
        await generation.admitted.writer.opening()
    except Exception as exception:
        generation.fail(as_api_error(exception))


async def _settle(generation: Generation, error: ApiError | None) -> ApiError | None:
    """Do what must be done before the client sees the end, and return the error to tell it."""
    try:
        await generation.admitted.writer.settle(error, cancelled=generation.cancelled)
    except Exception as exception:
        error = error or as_api_error(exception)
    # A client with limits may ask again at once, so its record must be closed.
    if generation.admitted.limited and not generation.record.in_batch:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(generation.recorded.wait(), RECORD_PATIENCE_SECONDS)
    return error
