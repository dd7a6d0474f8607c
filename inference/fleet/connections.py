"""Opens Redis, and says what is wrong with it without showing its password."""

import asyncio
import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from inference import addresses
from inference.environment import SettingError
from inference.settings import FleetSettings

REDIS_ERRORS = (exceptions.RedisError, OSError)
URL_FORM = "redis://:PASSWORD@HOST:6379/0"
FULL = "Redis is full: it has reached its `maxmemory`. An admin must raise that, or free some of it."
MIB = 2**20
RESERVED_BYTES = MIB  # For heartbeats and tokens, which no job may crowd out.
# A job travels as base64, and Redis holds it twice as it arrives, in allocations that it rounds up.
BYTES_A_JOB_BYTE = 3.5


class NoRoomError(Exception):
    """Redis would be full with this job in it. The message is for the job's client."""


def location(settings: FleetSettings) -> str:
    """Redis's host and port, which are safe to log. Raises SettingError if the URL is unfit."""
    if not settings.redis_url:
        raise SettingError(f"RUSSET_REDIS_URL is not set. A fleet needs it: {URL_FORM}.")
    try:
        url = urlsplit(settings.redis_url)
        names_a_database = (url.path.removeprefix("/") or "0").isdecimal()
        if url.scheme in ("redis", "rediss") and url.hostname and names_a_database and not url.fragment:
            return f"{url.hostname}:{url.port or 6379}"
    except ValueError:
        pass  # Its message may quote a piece of the password.
    raise SettingError(
        f"RUSSET_REDIS_URL must look like {URL_FORM}, or start with rediss:// for TLS. "
        "Percent-encode any / ? # or @ in the password."
    )


def is_loopback(settings: FleetSettings) -> bool:
    return addresses.is_loopback(urlsplit(settings.redis_url).hostname)


def is_exposed(settings: FleetSettings) -> bool:
    """Whether Redis is reached over a network without a password."""
    return not (urlsplit(settings.redis_url).password or is_loopback(settings))


def patience(settings: FleetSettings) -> float:
    """Seconds to wait for an answer before a connection is taken for broken."""
    return max(2.0, settings.silence_seconds / 2)


class Connection:
    """Runs one command at a time, and reconnects for the next after a failure. It never retries.

    redis-py's client starts a task for each command, which costs more than the command does and can
    swallow a cancellation. So this uses the connection beneath it, with a deadline of its own.
    """

    def __init__(self, settings: FleetSettings) -> None:
        location(settings)
        self._patience = patience(settings)
        self._turn = asyncio.Lock()
        options = {"socket_timeout": None, "socket_connect_timeout": self._patience, "protocol": 2}
        pool = ConnectionPool.from_url(settings.redis_url, retry=Retry(NoBackoff(), 0), **options)
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]

    async def call(self, *command: str | bytes | int) -> Any:
        async with self._turn, asyncio.timeout(self._patience):
            await self._connection.send_command(*command)
            return await self._connection.read_response()

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)


def room(facts: Mapping[str, Any]) -> float:
    """The bytes that Redis could give to a job, by its INFO."""
    limit = int(facts.get("maxmemory", 0))
    if not limit:
        return math.inf
    evicts = facts.get("maxmemory_policy") != "noeviction"
    return limit - (0 if evicts else int(facts["used_memory"])) - RESERVED_BYTES


def check_room(facts: Mapping[str, Any], job_bytes: int) -> None:
    """Redis counts a command against `maxmemory` as it arrives, and refuses all other writes meanwhile."""
    needed, left = job_bytes * BYTES_A_JOB_BYTE, max(0, room(facts))
    if needed > left:
        raise NoRoomError(
            f"Redis is too full for this request, which needs {needed / MIB:.1f} MiB of its memory when "
            f"{left / MIB:.1f} MiB are left. Send less, or have an admin raise Redis's `maxmemory`."
        )


def is_full(error: Exception) -> bool:
    """By its text, since scripts, transactions and kombu each wrap it in an error of their own."""
    return "used memory > 'maxmemory'" in str(error)


def explain(error: Exception, settings: FleetSettings) -> str:
    """One line on a failed command, with a hint."""
    if is_full(error):
        return FULL
    where = location(settings)
    if isinstance(error, exceptions.AuthenticationError):
        return f"Redis at {where} wants another password. Put the right one in RUSSET_REDIS_URL: {URL_FORM}."
    reason = str(error).rstrip(".") or "no answer"
    if isinstance(error, exceptions.ResponseError):
        return f"Redis at {where} refused a command ({reason}). It must be 6.2 or later, and writable."
    return f"Cannot reach Redis at {where} ({reason}). Check that it is running, and RUSSET_REDIS_URL."
