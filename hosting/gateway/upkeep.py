"""A gateway's periodic chores, which is why Russet needs no scheduler process."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from hosting.catalog.models import ServedModel
from hosting.core.database import expiry_thread, record_thread
from hosting.core.database_faults import log_fault
from hosting.core.errors import DATABASE_AWAY
from hosting.records import leases, retention
from inference.backend import Backend

logger = logging.getLogger(__name__)

BEAT_SECONDS = 2
EXPIRY_SECONDS = 300


class Upkeep:
    def __init__(self, gateway_id: str, backend: Backend, open_ids: Callable[[], set[str]]) -> None:
        self._gateway_id = gateway_id
        self._backend = backend
        self._open_ids = open_ids
        self._judge_after = 0.0

    async def run(self) -> None:
        await asyncio.gather(
            _repeat(self.beat, BEAT_SECONDS),
            _repeat(lambda: expiry_thread.run(retention.expire), EXPIRY_SECONDS),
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
        catalog = await record_thread.run(lambda: [model.spec for model in ServedModel.objects.all()])
        self._backend.set_catalog(catalog)


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except DATABASE_AWAY as error:
            log_fault(error)
        except Exception:
            logger.exception("A periodic chore failed, and will be tried again.")
        await asyncio.sleep(seconds)
