"""Keeps everybody out of a restored installation, until an admin has released it.

A backup brings back the keys, passwords, people and workers that were ended after it. So while there is a
hold the gateway does not start at all: it admits no request, shows no page, runs no batch and sends nothing
to a worker. Only a command releases it, since the backup's admins may be among those who have left.

A hold begins only in an empty installation. A gateway that has started therefore never looks for one again.
"""

import asyncio
import logging
from typing import Any

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from django.db import transaction

from hosting.api import routing
from hosting.api.health import healthz
from hosting.audit.models import Entry
from hosting.core.database import record_thread
from hosting.core.errors import ApiError
from hosting.gateway.service import gateway
from hosting.operations.models import Hold
from hosting.transport.connection import Connection
from hosting.transport.error_shapes import error_body

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
REASON = "Russet was restored from a backup, and access waits until an admin runs `russet restore --release`."

_waiter: asyncio.Task[None] | None = None


def is_held() -> bool:
    return Hold.objects.exists()


@transaction.atomic
def release() -> bool:
    """Whether there was a hold."""
    if was_held := bool(Hold.objects.all().delete()[0]):
        Entry.objects.record("release", "backup")
    return was_held


async def start_gateway() -> None:
    """Now, or by itself after the release."""
    global _waiter
    if not await record_thread.run(is_held):
        await gateway.start()
    elif _waiter is None:
        _waiter = asyncio.create_task(_start_once_released())


async def _start_once_released() -> None:
    while await record_thread.run_with_retries(is_held):  # noqa: ASYNC110 (another process releases it)
        await asyncio.sleep(POLL_SECONDS)
    logger.info("Access is released.")
    await gateway.start()


async def application(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    if not gateway.started:
        await start_gateway()
    if gateway.started:
        await routing.application(scope, receive, send)
    elif scope["type"] == "lifespan":
        await routing.lifespan(scope, receive, send)
    elif scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1013, "reason": REASON})
    elif scope["path"].rstrip("/") == "/healthz":
        await healthz(scope, receive, send)
    else:
        error = ApiError(503, "access_held", REASON, headers={"x-should-retry": "false"})
        await Connection(receive, send, error.headers).respond_json(error_body(scope, error), error.status)
