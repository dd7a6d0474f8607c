"""Runs database work for async code on a few long-lived threads, each with one connection.

Django's own ASGI path starts a thread and a connection for every request, and keeps both while it streams.
Here a thread is taken only while its work runs. These hold:

- A connection that has failed or been idle is tested before use, so a database restart costs no request.
- A pool with `patience` fails its callers once the database has answered nobody for that long.
- A thread cannot be stopped, so work goes on after its caller has given up. Work that must then leave no
  trace calls `confirm_awaited` as its last step.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from django.db import OperationalError, connection

from hosting.core.database_faults import note_fault
from hosting.core.errors import DATABASE_AWAY

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")

# A connection that has rested for longer is tested, so that a database restart costs no request.
TRUSTED_SECONDS = 0.5
# A database that is frozen, or whose machine sleeps, raises nothing by itself.
CLIENT_PATIENCE_SECONDS = 15
RETRY_SECONDS = 1


class _Wait:
    """One caller's wait for its work. A thread cannot be stopped, so the work must ask if it is wanted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._over = False
        self._extended = False

    def extend(self) -> bool:
        with self._lock:
            self._extended = not self._over
            return self._extended

    def give_up(self) -> bool:
        with self._lock:
            self._over, self._extended = not self._extended, False
            return self._over


_wait: ContextVar[_Wait | None] = ContextVar("wait", default=None)


def confirm_awaited() -> None:
    """Call last in a transaction that must not commit once its client has been told that it failed.

    It raises if the caller has given up, and otherwise has the caller wait for the commit.
    """
    if (wait := _wait.get()) and not wait.extend():
        raise OperationalError("it answered after the client had been refused")


class DatabaseThreads:
    def __init__(self, name: str, count: int, patience: float | None = None) -> None:
        self._patience = patience
        self._answered_at = 0.0
        self._executor = ThreadPoolExecutor(count, thread_name_prefix=name)
        self._local = threading.local()

    async def run(
        self, work: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
    ) -> ResultT:
        wait = _Wait()

        def on_thread() -> ResultT:
            _wait.set(wait)
            self._drop_dead_connection()
            try:
                return work(*args, **kwargs)
            finally:
                self._local.used_at = self._answered_at = time.monotonic()

        future = asyncio.get_running_loop().run_in_executor(self._executor, on_thread)
        # Waiting behind other work is no fault, as long as that work gets its answers.
        try:
            while not (await asyncio.wait([future], timeout=self._patience))[0]:
                silence = time.monotonic() - self._answered_at
                if self._patience and silence >= self._patience and wait.give_up():
                    future.cancel()
                    raise OperationalError(f"no answer within {self._patience} s")
        except asyncio.CancelledError:
            wait.give_up()
            raise
        return future.result()

    async def run_with_retries(
        self, work: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
    ) -> ResultT:
        """As `run`, again and again while the database is away. The work must be safe to repeat."""
        while True:
            try:
                return await self.run(work, *args, **kwargs)
            except DATABASE_AWAY as error:
                note_fault(error)
                await asyncio.sleep(RETRY_SECONDS)

    def _drop_dead_connection(self) -> None:
        if connection.connection is None:
            return
        in_doubt = connection.errors_occurred or time.monotonic() - self._local.used_at > TRUSTED_SECONDS
        if in_doubt and not connection.is_usable():
            connection.close()
        connection.errors_occurred = False


# SQLite takes one writer at a time, and the others would sleep and poll for their turn.
request_threads = DatabaseThreads(
    "requests", 1 if connection.vendor == "sqlite" else 4, patience=CLIENT_PATIENCE_SECONDS
)
# Apart, so that neither a flood of requests nor a slow clean-up delays records and leases.
record_thread = DatabaseThreads("records", 1)
expiry_thread = DatabaseThreads("expiry", 1)
