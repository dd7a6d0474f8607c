"""Asks the workers directly, so that no gateway need be running."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from django.conf import settings

from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError
from hosting.workers.invitations import by_name
from hosting.workers.models import Worker
from inference.fleet import connections
from inference.fleet.messages import LinkReport
from inference.fleet.tokens import worker_key
from inference.fleet.visit import Visit
from inference.hub_cache import DiskContents, Snapshot
from inference.status import HostStatus


def connected_workers() -> list[HostStatus]:
    """Raises one of REDIS_ERRORS if Redis is away."""

    async def look(visit: Visit) -> list[HostStatus]:
        async with visit:
            return visit.workers()

    return asyncio.run(look(_new_visit()))


def prune_disks(
    doomed: Callable[[DiskContents], list[Snapshot]], *, dry_run: bool
) -> dict[str, tuple[DiskContents, DiskContents]]:
    """Each worker's disk before and after. A worker is told only of what it holds, and not of every model."""

    async def prune(visit: Visit) -> dict[str, tuple[DiskContents, DiskContents]]:
        async with visit:
            before = await visit.prune(lambda name: (), dry_run=True)
            after = await visit.prune(
                lambda name: doomed(before[name]) if name in before else (), dry_run=dry_run
            )
        return {name: (before[name], after[name]) for name in sorted(before.keys() & after.keys())}

    try:
        return asyncio.run(prune(_new_visit()))
    except connections.REDIS_ERRORS as error:
        raise ApiError(503, "unavailable", connections.explain(error, fleet_settings)) from None


def probe_links(pairs: Sequence[tuple[str, str]]) -> list[LinkReport]:
    """From the first worker of each pair to the second, one at a time. It raises as `connected_workers`."""

    async def probe(visit: Visit) -> list[LinkReport]:
        async with visit:
            return [await visit.probe_link(*pair) for pair in pairs]

    return asyncio.run(probe(_new_visit()))


def _new_visit() -> Visit:
    return Visit(fleet_settings, partial(worker_key, settings.SECRET_KEY), by_name(Worker.objects.all()))
