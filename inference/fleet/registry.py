"""Who is in the fleet. Each member keeps its own keys alive, so a dead one's expire by themselves.

    russet:workers, russet:gateways         the names that may be present
    russet:workers:NAME, ...gateways:NAME   a member's latest heartbeat
    russet:inbox:ADDRESS                    a stream of messages for one process
    russet:tasks:ADDRESS                    a worker's Celery queue

A name outlives a restart and an address does not, so nothing meant for a dead process reaches its successor.
The first two rows keep their shape in every protocol, so that members can report each other's mismatch.
"""

import secrets
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from inference.fleet.connections import Connection
from inference.fleet.messages import Heartbeat
from inference.settings import FleetSettings
from inference.status import HostStatus
from inference.version import PROTOCOL_VERSION, UNKNOWN_PROTOCOL, VERSION

Group = Literal["workers", "gateways"]

_ANNOUNCE = """
local names, member, inbox, tasks = unpack(KEYS)
local name, address, protocol, version, beat, body, lifetime, read_up_to = unpack(ARGV)
local holder = redis.call('HGET', member, 'address')
if holder and holder ~= address then return 'taken' end
redis.call('HSET', member, 'address', address, 'protocol', protocol, 'version', version)
redis.call('HSET', member, 'beat', beat, 'body', body)
redis.call('PEXPIRE', member, lifetime)
redis.call('SADD', names, name)
if redis.call('PTTL', names) < tonumber(lifetime) then redis.call('PEXPIRE', names, lifetime) end
local kept = redis.call('EXISTS', inbox) == 1
if kept then
    redis.call('XTRIM', inbox, 'MINID', read_up_to)
else
    redis.call('XADD', inbox, 'MAXLEN', 0, '*', 'm', '')
end
redis.call('PEXPIRE', inbox, lifetime * 2)
redis.call('PEXPIRE', tasks, lifetime * 2)
return kept and 'kept' or 'new'
"""
_LIST = """
local members = {}
for _, name in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    local member = KEYS[1] .. ':' .. name
    local fields = redis.call('HMGET', member, 'address', 'protocol', 'version', 'beat', 'body')
    if fields[1] then
        table.insert(members, {name, unpack(fields)})
    else
        redis.call('SREM', KEYS[1], name)
    end
end
return members
"""
_LEAVE = """
local names, member, inbox, tasks = unpack(KEYS)
if redis.call('HGET', member, 'address') == ARGV[2] then
    redis.call('DEL', member)
    redis.call('SREM', names, ARGV[1])
end
redis.call('DEL', inbox, tasks)
"""


class NameTakenError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"A live worker is already named {name}. Stop it, or choose another with --name.")


class Member(NamedTuple):
    name: str
    address: str
    protocol: int
    version: str
    beat: bytes  # Differs from one heartbeat to the next. Machines' clocks are never compared.
    body: bytes

    def heartbeat(self) -> Heartbeat:
        """A worker's heartbeat. Of one that speaks another protocol, only its name and its two numbers."""
        if self.protocol != PROTOCOL_VERSION:
            return Heartbeat(HostStatus(name=self.name, version=self.version, protocol=self.protocol))
        try:
            return msgspec.json.decode(self.body, type=Heartbeat)
        except msgspec.DecodeError:
            return self._replace(protocol=UNKNOWN_PROTOCOL).heartbeat()


def inbox_key(address: str) -> str:
    return f"russet:inbox:{address}"


def tasks_key(address: str) -> str:
    return f"russet:tasks:{address}"


async def list_members(redis: Connection, group: Group) -> list[Member]:
    rows = await redis.call("EVAL", _LIST, 1, f"russet:{group}")
    return [_member(*(field or b"" for field in row)) for row in sorted(rows)]


async def connected_workers(settings: FleetSettings) -> list[HostStatus]:
    """For a command, which is no member itself."""
    redis = Connection(settings)
    try:
        return [member.heartbeat().status for member in await list_members(redis, "workers")]
    finally:
        await redis.close()


def _member(name: bytes, address: bytes, protocol: bytes, version: bytes, beat: bytes, body: bytes) -> Member:
    text = partial(bytes.decode, errors="replace")
    number = int(protocol) if protocol.isdigit() else UNKNOWN_PROTOCOL
    return Member(text(name), text(address), number, text(version), beat, body)


class Membership:
    """One process's place in the registry."""

    def __init__(self, redis: Connection, group: Group, name: str, lifetime: float) -> None:
        self.name = name
        self.address = f"{name}:{secrets.token_hex(6)}"
        self._redis = redis
        self._keys = (
            f"russet:{group}",
            f"russet:{group}:{name}",
            inbox_key(self.address),
            tasks_key(self.address),
        )
        self._lifetime_ms = max(1, round(lifetime * 1000))
        self._beats = 0

    async def announce(self, body: bytes, read_up_to: bytes) -> bool:
        """Publish a heartbeat and trim the inbox. False if Redis had no inbox, so that one was made."""
        self._beats += 1
        answer = await self._run(
            _ANNOUNCE, PROTOCOL_VERSION, VERSION, self._beats, body, self._lifetime_ms, read_up_to
        )
        if answer == b"taken":
            raise NameTakenError(self.name)
        return answer == b"kept"

    async def leave(self) -> None:
        await self._run(_LEAVE)

    async def _run(self, script: str, *arguments: str | bytes | int) -> object:
        return await self._redis.call(
            "EVAL", script, len(self._keys), *self._keys, self.name, self.address, *arguments
        )
