"""Runs database work for async code on a few long-lived threads, each with one connection.

Django's own ASGI path starts a thread and a connection for every request, and keeps both while it streams.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from django.db import connection

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")

# A connection that has rested for longer is tested, so that a database restart costs no request.
TRUSTED_SECONDS = 0.5


class DatabaseThreads:
    def __init__(self, name: str, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, thread_name_prefix=name)
        self._local = threading.local()

    async def run(
        self, work: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
    ) -> ResultT:
        def on_thread() -> ResultT:
            self._drop_dead_connection()
            try:
                return work(*args, **kwargs)
            finally:
                self._local.used_at = time.monotonic()

        return await asyncio.get_running_loop().run_in_executor(self._executor, on_thread)

    def _drop_dead_connection(self) -> None:
        if connection.connection is None:
            return
        in_doubt = connection.errors_occurred or time.monotonic() - self._local.used_at > TRUSTED_SECONDS
        if in_doubt and not connection.is_usable():
            connection.close()
        connection.errors_occurred = False


request_threads = DatabaseThreads("requests", 4)
# Apart, so that neither a flood of requests nor a slow clean-up delays records and leases.
record_thread = DatabaseThreads("records", 1)
expiry_thread = DatabaseThreads("expiry", 1)
