"""Asks the workers directly, so that no gateway need be running. Redis's errors are the caller's to catch."""

import asyncio
from functools import partial

from django.conf import settings

from hosting.core.environment import fleet_settings
from hosting.workers.invitations import by_name
from hosting.workers.models import Worker
from inference.fleet.tokens import worker_key
from inference.fleet.visit import Visit
from inference.status import HostStatus


def connected_workers() -> list[HostStatus]:
    async def look(visit: Visit) -> list[HostStatus]:
        async with visit:
            return visit.workers()

    return asyncio.run(look(_new_visit()))


def _new_visit() -> Visit:
    return Visit(fleet_settings, partial(worker_key, settings.SECRET_KEY), by_name(Worker.objects.all()))
