"""A gateway's part in batches: it claims those that nobody has, and takes each from its file to its end.

Gateways never talk to each other. A new batch, a cancellation and a gateway's death all show in the database,
at which each looks once a second. A run starts from the results that are there, so any run may simply stop.
"""

import asyncio
import logging
from collections import defaultdict

from django.utils import timezone

from hosting.batches import files, lifecycle, results
from hosting.batches.feeder import Feeder
from hosting.batches.files import file_thread
from hosting.batches.lifecycle import Status
from hosting.batches.lines import Check, LineReader
from hosting.batches.models import UNFINISHED, Batch, File
from hosting.batches.results import Attempt
from hosting.core.database import record_thread
from hosting.core.database_faults import log_fault
from hosting.core.database_space import deleting
from hosting.core.errors import DATABASE_AWAY
from hosting.gateway.service import gateway
from hosting.gateway.upkeep import repeat
from hosting.records.models import storable

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
MAX_RUNNING = 4  # Of one user's batches, on one gateway.
WAITS_ITS_TURN = f"{MAX_RUNNING} of your batches run at a time, and this one is waiting for its turn."
_UNANSWERED = {
    Status.CANCELLED: ("batch_cancelled", "The batch was cancelled before this request was answered."),
    Status.EXPIRED: ("batch_expired", "The batch's 24 hours ended before this request was answered."),
}


class _Run:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.feeder = Feeder(batch)
        self.ending: Status | None = None  # Why it is cut short for good.
        self.may_go = asyncio.Event()

    @property
    def obstacle(self) -> str:
        return storable(self.feeder.pace.obstacle) if self.may_go.is_set() else WAITS_ITS_TURN

    def follow(self, current: Batch | None) -> None:
        """Acts on what the database says of the batch by now."""
        if current is None or current.claim != self.batch.claim:
            self.stop()
        elif current.status == Status.CANCELLING:
            self.stop(Status.CANCELLED)
        elif current.expires_at <= timezone.now():
            self.stop(Status.EXPIRED)
        elif gateway.draining or (gateway.trouble() and not self.feeder.is_busy):
            self.stop()  # Another gateway may do better.

    def stop(self, ending: Status | None = None) -> None:
        self.ending = self.ending or ending
        self.feeder.stop(for_good=bool(self.ending))
        self.may_go.set()

    async def run(self) -> None:
        if not (self.batch.total or await self._check()):
            return
        await self.may_go.wait()
        await self.feeder.run()
        if self.ending:
            await self._give_up_the_rest(*_UNANSWERED[self.ending])
        elif self.feeder.is_stopped:
            await file_thread.run(lifecycle.release, self.batch)
            return
        await file_thread.run(lifecycle.end, self.batch, self.ending or Status.COMPLETED)
        await file_thread.run(deleting()(files.purge), File.objects.filter(pk=self.batch.input_file_id))

    async def _check(self) -> bool:
        check = Check(self.batch.input_file_id)
        while await file_thread.run(check.advance):
            pass
        await file_thread.run(lifecycle.conclude_check, self.batch, check)
        return not check.errors

    async def _give_up_the_rest(self, code: str, message: str) -> None:
        reader = LineReader(self.batch.input_file_id)
        answered = await file_thread.run(set, results.answered_lines(self.batch))

        def give_up_some() -> bool:
            attempts = [Attempt(line) for line in reader.take(answered)]
            for attempt in attempts:
                attempt.leave_unanswered(code, message)
            return results.save(self.batch, attempts)

        while not reader.has_ended and await file_thread.run(give_up_some):
            pass


class Batches:
    """Used on the event loop."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}  # Oldest first.

    async def run(self) -> None:
        await repeat(self._look, POLL_SECONDS)

    async def _look(self) -> None:
        if not gateway.draining:
            is_able = not gateway.trouble()
            claimed = await record_thread.run(lifecycle.claim_free, gateway.id, [*self._runs], is_able)
            for batch in claimed:
                self._runs[batch.pk] = run = _Run(batch)
                run.follow(batch)
                gateway.spawn(self._see_through(run))
        if runs := list(self._runs.values()):
            self._take_turns()
            rows = await record_thread.run(_exchange_news, {run.batch: run.obstacle for run in runs})
            for run in runs:
                run.follow(rows.get(run.batch.pk))

    async def _see_through(self, run: _Run) -> None:
        try:
            await run.run()
        except DATABASE_AWAY as error:
            log_fault(error)
        except Exception:
            logger.exception("%s met an unexpected error, and will be taken up again.", run.batch.pk)
        finally:
            del self._runs[run.batch.pk]
        self._take_turns()

    def _take_turns(self) -> None:
        by_user: defaultdict[int, list[_Run]] = defaultdict(list)
        for run in self._runs.values():
            by_user[run.batch.user_id].append(run)
        for runs in by_user.values():
            for run in runs[:MAX_RUNNING]:
                run.may_go.set()


def _exchange_news(obstacles: dict[Batch, str]) -> dict[str, Batch]:
    """Writes what each batch is waiting for, and reads their rows."""
    rows = Batch.objects.filter(UNFINISHED).in_bulk([batch.pk for batch in obstacles])
    for batch, obstacle in obstacles.items():
        if batch.pk in rows and rows[batch.pk].obstacle != obstacle:
            lifecycle.held(batch).update(obstacle=obstacle)
    return rows
