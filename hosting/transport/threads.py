"""Chooses the thread for a request's work, so that large bodies hold up neither small ones nor each other."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from hosting.core.database import CLIENT_PATIENCE_SECONDS, DatabaseThreads, request_threads

ResultT = TypeVar("ResultT")

LARGE_BYTES = 64 * 1024
_CREDENTIAL_HEADERS = (b"authorization", b"x-api-key", b"sec-websocket-protocol", b"cookie")

_large_threads = DatabaseThreads("large-requests", 2, patience=CLIENT_PATIENCE_SECONDS)
_turns: WeakValueDictionary[tuple[bytes, ...], asyncio.Lock] = WeakValueDictionary()


async def run_by_size(scope: Mapping[str, Any], size: int, work: Callable[[], ResultT]) -> ResultT:
    """Large bodies have threads of their own, of which one credential holds one at most.

    A small request that names stored data, which may be of any size, gives LARGE_BYTES as its size.
    """
    if size < LARGE_BYTES:
        return await request_threads.run(work)
    sender = tuple(value for name, value in scope["headers"] if name in _CREDENTIAL_HEADERS)
    turn = _turns.setdefault(sender, asyncio.Lock())
    async with turn:
        return await _large_threads.run(work)
