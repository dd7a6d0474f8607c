"""Answers the lines of a batch that have no result yet, a window of them at a time.

One coroutine admits lines, in order and one by one, so that other requests get the database in between. Each
admitted line waits for its reply in a task. Another coroutine saves all that have ended since it last did.
Those that wait for it are bounded too, so memory does not grow while the database is away.

Nothing here is cancelled from outside, since a record that was admitted has to be closed. `stop` asks.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque

from hosting.accounts.callers import Caller, identify_for_batch
from hosting.batches import endpoints, files, results
from hosting.batches.files import file_thread
from hosting.batches.lines import Line, LineReader
from hosting.batches.models import Batch
from hosting.batches.pace import Pace, can_wait_out
from hosting.batches.results import Attempt
from hosting.core.database import record_thread
from hosting.core.database_space import has_room
from hosting.core.errors import ApiError, as_api_error
from hosting.gateway.admission import Admitted
from hosting.gateway.service import gateway

logger = logging.getLogger(__name__)

WINDOW_BYTES = 8 * 2**20  # Or one line, if that is larger.
RESULT_WINDOW_BYTES = 32 * 2**20  # No line starts while the open ones' results may take this much.
SAVED_TOGETHER = 8  # Or those of one wait. More save little, and on SQLite admission waits for them all.
LOOK_AGAIN_SECONDS = 0.25
CALLER_FRESH_SECONDS = 1


class Feeder:
    def __init__(self, batch: Batch) -> None:
        self.pace = Pace()
        self.is_stopped = False
        self._batch = batch
        self._due: deque[Line] = deque()
        self._open: dict[int, Attempt] = {}  # Until they are saved, by line number.
        self._ended: list[Attempt] = []
        self._is_feeding = True
        self._is_ending = False
        self._is_over_quota = False
        self._unended = 0
        self._to_save, self._to_feed = asyncio.Event(), asyncio.Event()
        self._caller: Caller | None = None
        self._identified_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def stop(self, *, for_good: bool = False) -> None:
        self.is_stopped = True
        self._is_ending |= for_good
        self._to_feed.set()
        for attempt in list(self._open.values()):
            _cancel(attempt)

    async def run(self) -> None:
        """Returns when every line has a result or it has been stopped, and all its records are closed."""
        saving = asyncio.create_task(self._keep_saving())
        try:
            await self._feed()
        finally:
            self._is_feeding = False
            self._to_save.set()
            await saving

    async def _feed(self) -> None:
        reader = LineReader(self._batch.input_file_id)
        answered = await file_thread.run(set, results.answered_lines(self._batch))
        while not self.is_stopped and (self._due or self._open or not reader.has_ended):
            self._to_feed.clear()
            if not (self._due or reader.has_ended):
                self._due += await file_thread.run(reader.take, answered)
            elif self._due and self._has_room_for(self._due[0]):
                await self._start(self._due.popleft())
            else:
                await _wait(self._to_feed)

    def _has_room_for(self, line: Line) -> bool:
        if sum(len(each.result) or each.likely_bytes for each in self._open.values()) >= RESULT_WINDOW_BYTES:
            return False
        held_bytes = sum(len(attempt.line.data) for attempt in self._open.values())
        fits = not self._open or held_bytes + len(line.data) <= WINDOW_BYTES
        most = self.pace.most_lines([host for host in gateway.hosts() if host.takes_work])
        return fits and self._unended < most and len(self._open) < 2 * most

    async def _start(self, line: Line) -> None:
        attempt = Attempt(line)
        try:
            admitted = await file_thread.run(self._admit, line)
        except Exception as exception:
            if can_wait_out(error := as_api_error(exception)):
                self._due.appendleft(line)
                self.pace.note_refusal(error)
                return
            attempt.fail(error)
            admitted = []
        self.pace.is_outside = any(each.is_outside for each in admitted)
        attempt.generations = [gateway.generate(each) for each in admitted]
        attempt.likely_bytes = sum(endpoints.likely_bytes(each.job) + each.upload_bytes for each in admitted)
        self._open[line.number] = attempt
        self._unended += 1
        if admitted:
            gateway.spawn(self._await_reply(attempt))
        else:
            self._end(attempt)
        if self.is_stopped:
            _cancel(attempt)

    def _admit(self, line: Line) -> list[Admitted]:
        """The key and the limits are looked up again as it goes, so that a change to them bites."""
        if self._is_over_quota:  # The other answers would only be made to be thrown away.
            raise files.over_quota()
        if not has_room():
            raise ApiError(503, "unavailable", f"{files.NO_ROOM} An admin must free some space.")
        if self._caller is None or time.monotonic() - self._identified_at > CALLER_FRESH_SECONDS:
            files.check_quota(self._batch.user_id)
            self._caller = identify_for_batch(self._batch.user_id, self._batch.key_id, self._batch.team_id)
            self._identified_at = time.monotonic()
        return endpoints.admit(line, self._batch.endpoint, self._caller)

    async def _await_reply(self, attempt: Attempt) -> None:
        try:
            reply = await endpoints.reply_to(attempt.generations)
            if not any(generation.cancelled for generation in attempt.generations):
                attempt.answer(reply)
        except Exception as exception:
            if can_wait_out(error := as_api_error(exception)):
                running = sum(not g.ended for each in self._open.values() for g in each.generations)
                self.pace.note_outage(error, running)
            else:
                attempt.fail(error)
        finally:
            _cancel(attempt)
            self._end(attempt)

    def _end(self, attempt: Attempt) -> None:
        attempt.is_last = self._is_ending
        self._ended.append(attempt)
        self._unended -= 1
        self._to_feed.set()
        # A limit counts a line until its record is closed, so a batch that one holds up saves at once.
        if (
            self.pace.obstacle
            or len(self._ended) >= SAVED_TOGETHER
            or len(attempt.result) >= files.CHUNK_BYTES
            or (attempt.generations and not self._unended)
        ):
            self._to_save.set()

    async def _keep_saving(self) -> None:
        while self._is_feeding or self._open:
            await _wait(self._to_save)
            self._to_save.clear()
            if attempts := self._ended:
                self._ended = []
                await self._save(attempts)

    async def _save(self, attempts: list[Attempt]) -> None:
        is_held = False
        try:
            is_held = await record_thread.run_with_retries(results.save, self._batch, attempts)
        except Exception:
            logger.exception("Results of %s cannot be saved, so their lines will run again.", self._batch.pk)
        for attempt in attempts:
            del self._open[attempt.line.number]
            gateway.note_recorded(attempt.generations)
            if attempt.generations and attempt.error and attempt.error.code == "file_quota_exceeded":
                self._is_over_quota = True
            if not attempt.result:
                self._due.append(attempt.line)
            elif attempt.generations:
                self.pace.note_answer()
        self._to_feed.set()
        if not is_held:
            self.stop()


async def _wait(news: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(news.wait(), LOOK_AGAIN_SECONDS)


def _cancel(attempt: Attempt) -> None:
    for generation in attempt.generations:
        generation.cancel()
