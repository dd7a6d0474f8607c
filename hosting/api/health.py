"""`/healthz` and `/readyz`. They answer on the event loop, so a busy gateway is not taken for a dead one."""

import asyncio
from typing import Any

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable

from hosting.core.database import record_thread
from hosting.core.database_faults import write_fault
from hosting.core.errors import DATABASE_AWAY
from hosting.core.sql import fetch
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection

DATABASE_PATIENCE_SECONDS = 3
_AN_OUTSIDE_MODEL = "SELECT 1 FROM catalog_servedmodel WHERE upstream != '' LIMIT 1"


async def healthz(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    await Connection(receive, send, {}).respond_json({"status": "alive"})


async def readyz(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    reason = await _why_not_ready()
    body = {"status": "unavailable", "reason": reason} if reason else {"status": "ready"}
    await Connection(receive, send, {}).respond_json(body, 503 if reason else 200)


async def _why_not_ready() -> str | None:
    if gateway.draining:
        return "The gateway is shutting down."
    if fault := write_fault():
        return fault.value
    try:
        outside = await asyncio.wait_for(
            record_thread.run(fetch, _AN_OUTSIDE_MODEL), DATABASE_PATIENCE_SECONDS
        )
    except (*DATABASE_AWAY, TimeoutError):
        return "The database is away, or locked."
    # A load balancer must keep sending requests when the Macs are down, if there is somewhere else to go.
    return None if outside else _why_no_worker()


def _why_no_worker() -> str | None:
    if trouble := gateway.trouble():
        return trouble
    if (hosts := gateway.hosts()) and all(host.drained for host in hosts):
        return "Every worker is drained. Run `russet workers resume NAME`."
    if not any(host.takes_work for host in hosts):
        return "No worker can take work. Start or invite one, or run `russet doctor`."
    return None
