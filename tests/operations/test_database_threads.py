"""Work on the database threads never leaves a client waiting for ever."""

import asyncio
import threading

import pytest

from hosting.core.database import DatabaseThreads
from hosting.core.errors import DATABASE_AWAY
from hosting.transport.threads import LARGE_BYTES, run_by_size


async def test_work_that_never_answers_counts_as_a_database_that_is_away():
    thaw = threading.Event()
    with pytest.raises(DATABASE_AWAY):
        await DatabaseThreads("frozen", 1, patience=0.05).run(thaw.wait)
    thaw.set()


async def test_one_senders_large_bodies_hold_up_nobody_else():
    def sender(key):
        return {"headers": [(b"authorization", key)]}

    thaw = threading.Event()
    flood = asyncio.gather(*(run_by_size(sender(b"one"), LARGE_BYTES, thaw.wait) for _ in range(10)))
    await asyncio.sleep(0)
    try:
        assert await run_by_size(sender(b"one"), 100, lambda: "small") == "small"
        assert await run_by_size(sender(b"two"), LARGE_BYTES, lambda: "large") == "large"
    finally:
        thaw.set()
    await flood
