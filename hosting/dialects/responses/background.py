"""Generates responses that outlive their connection, and streams them from the journal on any gateway.

Writing and reading never meet but in the database. The gateway that admitted a response appends its events to
the journal, and every client polls the journal, even the one that asked. So resuming a stream is the same as
starting one. A cancellation also goes through the database, where the writing gateway finds it.
"""

import asyncio
import contextlib

from hosting.core.database import DatabaseThreads
from hosting.core.errors import DATABASE_AWAY, as_api_error
from hosting.dialects.responses import journal
from hosting.dialects.responses.replies import ResponseObject
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Json
from hosting.gateway.frames import stream_frames
from hosting.gateway.generation import Generation
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection, Handoff
from hosting.transport.in_flight import HeldBytes

# Events that come within this time share a transaction.
GATHER_SECONDS = 0.03
SLOWEST_POLL_SECONDS = 0.3

# Their own threads, so that however many follow or write, nobody's admission waits.
_writing_thread = DatabaseThreads("journal", 1)
_following_thread = DatabaseThreads("followers", 1)


class _Running:
    """This gateway's background responses. One query finds all that were cancelled or deleted."""

    def __init__(self) -> None:
        self._generations: dict[str, Generation] = {}
        self._watching = False

    def start(self, admitted: Admitted, hold: HeldBytes) -> None:
        self._generations[admitted.job.id] = generation = gateway.generate(admitted)
        gateway.spawn(self._write(generation, hold))
        if not self._watching:
            self._watching = True
            gateway.spawn(self._watch())

    async def _write(self, generation: Generation, hold: HeldBytes) -> None:
        response_id = generation.reply.id
        try:
            async for events in stream_frames(generation):
                if not await _writing_thread.run_with_retries(journal.append, response_id, events):
                    generation.cancel()
                await asyncio.sleep(GATHER_SECONDS)
        except Exception as error:
            generation.fail(as_api_error(error))
        finally:
            del self._generations[response_id]
            hold.release()

    async def _watch(self) -> None:
        try:
            while running := dict(self._generations):
                with contextlib.suppress(*DATABASE_AWAY):
                    wanted = await _writing_thread.run(journal.still_wanted, list(running))
                    for response_id in running.keys() - wanted:
                        running[response_id].cancel()
                await asyncio.sleep(SLOWEST_POLL_SECONDS)
        finally:
            self._watching = False


_running = _Running()


class Launching(Handoff):
    def __init__(self, admitted: Admitted, queued: ResponseObject, hold: HeldBytes) -> None:
        super().__init__(admitted.headers)
        self._admitted = admitted
        self._queued = queued
        self._hold = hold

    async def respond(self, connection: Connection) -> None:
        _running.start(self._admitted, self._hold.hand_over())
        if self._admitted.stream:
            await Following(self._admitted.job.id, after=-1).respond(connection)
        else:
            await connection.respond_json(self._queued)


class Following(Handoff):
    def __init__(self, response_id: str, after: int) -> None:
        super().__init__()
        self._response_id = response_id
        self._after = after

    async def respond(self, connection: Connection) -> None:
        gone, ended, pause = asyncio.Event(), False, GATHER_SECONDS
        with connection.on_disconnect(gone.set):
            while not (ended or gone.is_set()):
                events, ended = await self._poll(connection, silent=pause == SLOWEST_POLL_SECONDS)
                if events or ended or not connection.started:
                    await connection.stream(events, trailer=b"" if ended else None)
                pause = GATHER_SECONDS if events else min(2 * pause, SLOWEST_POLL_SECONDS)
                await asyncio.sleep(0 if ended else pause)

    async def _poll(self, connection: Connection, *, silent: bool) -> tuple[list[Json], bool]:
        try:
            return await _following_thread.run(self._read, silent)
        except DATABASE_AWAY:
            if not connection.started:
                raise
            return [], False  # A stream that has begun waits out the outage.

    def _read(self, silent: bool) -> tuple[list[Json], bool]:
        if silent:
            journal.fail_if_abandoned(self._response_id)
        events, ended = journal.read(self._response_id, self._after)
        if events:
            self._after = events[-1]["sequence_number"]
        return events, ended
