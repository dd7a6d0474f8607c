"""Stops a running gateway whose database a newer release has migrated."""

import logging
import signal

from hosting.core.database import record_thread
from hosting.core.releases import why_too_new
from hosting.gateway.service import gateway
from hosting.gateway.upkeep import BEAT_SECONDS, repeat

logger = logging.getLogger(__name__)


async def watch() -> None:
    await repeat(_look, BEAT_SECONDS)


async def _look() -> None:
    if not gateway.draining and (reason := await record_thread.run(why_too_new)):
        logger.error("This gateway is stopping. %s", reason)
        signal.raise_signal(signal.SIGTERM)  # Every server drains for it.
