"""Saves ended generations in batches, off the reply's path, and keeps them while the database is away.

A generation stays in memory until its record is committed. Endings that come close together share a
transaction, but for a caller with limits, who waits for the record. If a batch fails for any reason but an
outage, its records are saved one by one, so that a bad one costs only itself.

The lines of a batch are only kept track of here. Their batch saves each record together with its result.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection
from itertools import islice

from hosting.core.database import RETRY_SECONDS, record_thread
from hosting.core.database_faults import note_fault
from hosting.core.errors import DATABASE_AWAY
from hosting.gateway.generation import Generation
from hosting.gateway.outcome import complete_record, outcomes_of
from hosting.records.closing import close_records
from hosting.records.leases import renew_lease
from hosting.records.models import Request

logger = logging.getLogger(__name__)

BATCH = 200
# Long enough to share one transaction, and to stay out of the way of the client's next request.
GATHER_SECONDS = 0.03


class Recorder:
    def __init__(self) -> None:
        self._unsaved: dict[str, Generation] = {}
        self._left_to_batches: set[str] = set()
        self._news = asyncio.Event()
        self._urgent = asyncio.Event()

    @property
    def unsaved_ids(self) -> Collection[str]:
        return self._unsaved.keys() | self._left_to_batches

    def add(self, generation: Generation) -> None:
        complete_record(generation)
        if generation.record.in_batch:
            self._left_to_batches.add(generation.record.pk)
            return
        _log(generation.record)
        self._unsaved[generation.record.pk] = generation
        self._news.set()
        if generation.admitted.limited:
            self._urgent.set()

    def note_saved(self, generation: Generation) -> None:
        self._left_to_batches.remove(generation.record.pk)
        _log(generation.record)

    async def run(self) -> None:
        while True:
            await self._news.wait()
            if not self._urgent.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._urgent.wait(), GATHER_SECONDS)
            self._news.clear()
            self._urgent.clear()
            while batch := list(islice(self._unsaved.values(), BATCH)):
                await self._save(batch)

    async def _save(self, batch: list[Generation]) -> None:
        try:
            await record_thread.run(lambda: close_records(outcomes_of(batch)))
        except DATABASE_AWAY as error:
            note_fault(error)
            await asyncio.sleep(RETRY_SECONDS)
            # First, or a closed record beside a lapsed lease would look like a dead gateway's.
            await record_thread.run_with_retries(renew_lease, batch[0].record.gateway)
            return
        except Exception:
            if len(batch) > 1:
                for generation in batch:
                    await self._save([generation])
                return
            logger.exception("The record of %s cannot be saved.", batch[0].record.pk)
        for generation in batch:
            del self._unsaved[generation.record.pk]
            generation.recorded.set()


def _log(record: Request) -> None:
    logger.info(
        "%s %s %s user=%s model=%s worker=%s tokens=%d+%d ms=%.0f",
        record.pk,
        record.status,
        record.finish_reason or record.error_code or "-",
        record.user_id or "-",  # No name, since a log cannot be erased.
        record.model,
        record.worker or "-",
        record.prompt_tokens,
        record.completion_tokens,
        record.duration_ms,
    )
