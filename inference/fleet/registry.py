"""Who is in the fleet. Each member keeps its own keys alive, so a dead one's expire by themselves.

    russet:workers, russet:gateways         the names that may be present
    russet:workers:NAME, ...gateways:NAME   a member's latest heartbeat
    russet:commands, ...commands:NAME       the same, for a command that is looking at the fleet
    russet:inbox:ADDRESS                    a stream of messages for one process
    russet:tasks:ADDRESS                    a worker's Celery queue

A name outlives a restart and an address does not, so nothing meant for a dead process reaches its successor.
The first two rows keep their shape in every protocol, so that members can report each other's mismatch.
Nothing here is believed: only what opens under a seal is.
"""

import re
import secrets
from functools import partial
from typing import Literal, NamedTuple

from inference.fleet.connections import Connection
from inference.version import PROTOCOL_VERSION, UNKNOWN_PROTOCOL, VERSION

Group = Literal["workers", "gateways", "commands"]

_RELEASE = re.compile(r"[\w.+-]{1,40}", re.ASCII)

_ANNOUNCE = """
local names, member, inbox, tasks = unpack(KEYS)
local name, address, protocol, version, beat, body, lifetime, read_up_to, insist = unpack(ARGV)
local holder = redis.call('HGET', member, 'address')
if holder and holder ~= address and insist == '0' then
    return {holder, redis.call('HGET', member, 'body') or ''}
end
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
    local fields = redis.pcall('HMGET', member, 'address', 'protocol', 'version', 'beat', 'body')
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
    def __init__(self, name: str, holder: str, heartbeat: bytes) -> None:
        super().__init__(
            f"A live worker is already named {name}. Stop it, or invite this one by another name."
        )
        self.holder, self.heartbeat = holder, heartbeat


class Member(NamedTuple):
    name: str
    address: str
    protocol: int
    version: str
    beat: int  # Counts its heartbeats. Machines' clocks are never compared.
    body: bytes


def inbox_key(address: str) -> str:
    return f"russet:inbox:{address}"


def tasks_key(address: str) -> str:
    return f"russet:tasks:{address}"


async def list_members(redis: Connection, group: Group) -> list[Member]:
    rows = await redis.call("EVAL", _LIST, 1, f"russet:{group}")
    members = (_member(*(field or b"" for field in row)) for row in sorted(rows))
    return [each for each in members if (each.name + each.address).isprintable()]


def _member(name: bytes, address: bytes, protocol: bytes, version: bytes, beat: bytes, body: bytes) -> Member:
    text = partial(bytes.decode, errors="replace")
    release = text(version) if _RELEASE.fullmatch(text(version)) else ""
    return Member(
        text(name), text(address), _number(protocol, UNKNOWN_PROTOCOL), release, _number(beat), body
    )


def _number(digits: bytes, otherwise: int = 0) -> int:
    return int(digits) if digits.isdigit() and len(digits) < 16 else otherwise


class Membership:
    """One process's place in the registry."""

    def __init__(self, redis: Connection, group: Group, name: str, lifetime: float) -> None:
        self.name = name
        self.address = f"{name}:{secrets.token_hex(8)}"
        self._redis = redis
        self._keys = (
            f"russet:{group}",
            f"russet:{group}:{name}",
            inbox_key(self.address),
            tasks_key(self.address),
        )
        self._lifetime_ms = max(1, round(lifetime * 1000))
        self.beats = 0

    async def announce(self, body: bytes, read_up_to: bytes, *, insist: bool) -> bool:
        """Publish a heartbeat and trim the inbox. False if Redis had no inbox, so that one was made.

        Unless it is to `insist`, it raises NameTakenError if another address holds the name.
        """
        self.beats += 1
        heartbeat = (PROTOCOL_VERSION, VERSION, self.beats, body, self._lifetime_ms)
        answer = await self._run(_ANNOUNCE, *heartbeat, read_up_to, int(insist))
        if isinstance(answer, list):
            raise NameTakenError(self.name, answer[0].decode(errors="replace"), answer[1])
        return answer == b"kept"

    async def leave(self) -> None:
        await self._run(_LEAVE)

    async def _run(self, script: str, *arguments: str | bytes | int) -> object:
        return await self._redis.call(
            "EVAL", script, len(self._keys), *self._keys, self.name, self.address, *arguments
        )
