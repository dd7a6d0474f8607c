"""A gateway's periodic chores, which is why Russet needs no scheduler process."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from hosting.accounts.callers import Spender, refusals_of
from hosting.accounts.models import EndedCache
from hosting.catalog.placement import placement_of
from hosting.core.database import expiry_thread, record_thread
from hosting.core.database_faults import log_fault
from hosting.core.errors import DATABASE_AWAY, ApiError
from hosting.gateway.generation import Generation
from hosting.gateway.planning import outline, replan
from hosting.records import closing, leases, retention
from hosting.workers import roster
from hosting.workers.models import Worker
from inference.backend import Backend

logger = logging.getLogger(__name__)

BEAT_SECONDS = 2
GLANCE_SECONDS = 0.25
STEADY_SECONDS = 3  # Workers come back one by one after Redis does, so plans wait this long.
PROGRESS_SECONDS = 1
EXPIRY_SECONDS = 300


class Upkeep:
    def __init__(
        self,
        gateway_id: str,
        backend: Backend,
        open_ids: Callable[[], set[str]],
        generations: Mapping[str, Generation],
    ) -> None:
        self._gateway_id = gateway_id
        self._backend = backend
        self._open_ids = open_ids
        self._generations = generations
        self._judge_after = 0.0
        self._plan_after = 0.0
        self._outline: object = None
        self._noted: dict[str, closing.Used] = {}
        self.workers: list[Worker] = []  # As last read, for metrics, which must do without the database.

    async def run(self) -> None:
        await asyncio.gather(
            repeat(self.beat, BEAT_SECONDS),
            repeat(self.follow_hosts, GLANCE_SECONDS),
            repeat(self.note_workers, BEAT_SECONDS),
            repeat(self.note_progress, PROGRESS_SECONDS),
            repeat(self.end_replies_without_access, BEAT_SECONDS),
            repeat(lambda: expiry_thread.run(retention.expire), EXPIRY_SECONDS),
        )

    async def beat(self) -> None:
        try:
            await record_thread.run(leases.renew_lease, self._gateway_id)
        except DATABASE_AWAY:
            # The other gateways cannot renew either, so they get a lease's time to come back.
            self._judge_after = time.monotonic() + leases.LEASE.total_seconds()
            raise
        if time.monotonic() >= self._judge_after:
            await record_thread.run(leases.interrupt_orphans, self._gateway_id, self._open_ids())
        await self.hand_down_placement()

    async def follow_hosts(self) -> None:
        """Plans again as soon as a host has come, gone or loaded something. Looking costs no query."""
        if self._backend.trouble():
            self._plan_after = time.monotonic() + STEADY_SECONDS
        elif (now := outline(self._backend.hosts())) != self._outline:
            self._outline = now
            await self.hand_down_placement()

    async def hand_down_placement(self) -> None:
        is_steady = not self._backend.trouble() and time.monotonic() >= self._plan_after
        catalog = await record_thread.run(replan, self._backend.hosts() if is_steady else None)
        ended_caches = await record_thread.run(EndedCache.announced)
        self._backend.set_placement(placement_of(catalog, ended_caches))

    async def note_progress(self) -> None:
        used = {job_id: generation.used for job_id, generation in self._generations.items()}
        if changed := {
            job_id: tokens
            for job_id, tokens in used.items()
            if tokens != self._noted.get(job_id, closing.Used())
        }:
            await record_thread.run(closing.save_progress, changed)
        self._noted = used

    async def note_workers(self) -> None:
        def note() -> list[Worker]:
            self._backend.set_drained(roster.drained_names())
            return roster.remember(self._backend.hosts())

        self.workers = await record_thread.run(note)

    async def end_replies_without_access(self) -> None:
        """Ends the replies whose user, key or place in a team has been ended, by any gateway or command."""
        running = {
            each: Spender(each.record.user_id, each.record.key_id, each.record.team_id)
            for each in self._generations.values()
        }
        if not running:
            return
        refusals = await record_thread.run(refusals_of, set(running.values()))
        for generation, spender in running.items():
            if error := refusals.get(spender):
                # Each reply adds its own headers to its error.
                generation.fail(ApiError(error.status, error.code, error.message, headers=error.headers))


async def repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except DATABASE_AWAY as error:
            log_fault(error)
        except Exception:
            logger.exception("A periodic chore failed, and will be tried again.")
        await asyncio.sleep(seconds)
