"""One process's link to the fleet: its heartbeat, its inbox, and what it sends to the inboxes of others.

- A link never gives up on Redis. Messages wait in memory while it is away, and go out in order afterwards.
- An entry is kept until Redis confirms it, so one may arrive twice. A restart of Redis may lose some.
- Every entry is sealed. One that does not open is dropped unread, and so is one for which there is no key.
- Only the link knows whether this process has been in a position to hear anything. So it judges who is
  silent, and holds its own outages against nobody.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import msgspec

from inference.fleet import connections
from inference.fleet.connections import REDIS_ERRORS, Connection
from inference.fleet.messages import Order, Report
from inference.fleet.registry import Group, Member, Membership, inbox_key, list_members
from inference.fleet.seals import Kind, Sealer, SealError, labelled, split_label
from inference.settings import FleetSettings
from inference.version import MISMATCH_HINT, PROTOCOL_VERSION, describe_mismatch

logger = logging.getLogger(__name__)

MAX_UNSENT_MESSAGES = 100_000  # For one address: over a minute of a busy Mac's tokens.
MAX_ENTRY_MESSAGES = 2_000
MAX_INBOX_ENTRIES = 100_000
OUTAGE_SILENCES = 12  # How long an outage may excuse a silence, in units of `silence_seconds`.
BEGINNING = b"0"
WARNING_SECONDS = 60


class Link:
    def __init__(
        self,
        group: Group,
        name: str,
        settings: FleetSettings,
        receive: Callable[[str, bytes], None],
        key_for: Callable[[str], bytes | None],
    ) -> None:
        """`receive` gets a sender's address and an opened entry. `key_for` takes another member's address."""
        self._settings = settings
        self._redis = Connection(settings)  # Heartbeats keep it fresh for whatever is sent.
        self._listener = Connection(settings)
        self._membership = Membership(self._redis, group, name, settings.silence_seconds)
        self._others: Group = "gateways" if group == "workers" else "workers"
        self._group = group
        self._receive = receive
        self._key_for = key_for
        self.address = self._membership.address
        self.sealer = Sealer(self.address)
        self.beat_seconds = min(0.5, settings.silence_seconds / 10)
        self.trouble: str | None = None  # Why Redis is taken to be away, if it is.
        self.error: Exception | None = None  # The latest that gave a reason to think so.
        self.steady_since = self._beat_at = time.monotonic()  # Nothing was missed from then to the last beat.
        self._read_up_to = BEGINNING
        self._unsent: dict[str, list[Order | Report]] = {}
        self._blocked: set[str] = set()  # Addresses to leave alone until the next heartbeat.
        self._mismatched: set[str] = set()  # The addresses of another protocol that have been logged.
        self._warn_after = 0.0
        self._has_mail = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def beats(self) -> int:
        return self._membership.beats

    def start(self) -> None:
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    async def beat(self, body: bytes = b"", *, insist: bool = True) -> list[Member] | None:
        """Publish a heartbeat. Returns the members on the other side, or None if Redis is away."""
        try:
            remembered = await self._announce(body, insist)
            members = await list_members(self._redis, self._others)
        except REDIS_ERRORS as error:
            self.distrust(error)
            return None
        now = time.monotonic()
        if not remembered:
            self._read_up_to = BEGINNING  # A new Redis may have an earlier clock, and so smaller ids.
        was_frozen = now - self._beat_at > self._settings.silence_seconds / 2
        if self.trouble or was_frozen or not remembered:
            self.steady_since = now
        self._beat_at = now
        self._report(None)
        self._blocked.clear()
        self._has_mail.set()
        if self._group != "commands":
            self._warn_of_mismatches(members)
        return members

    async def commands(self) -> list[Member]:
        with contextlib.suppress(*REDIS_ERRORS):  # The next heartbeat reports it.
            return await list_members(self._redis, "commands")
        return []

    def open(self, kind: Kind, message: bytes) -> tuple[str, bytes] | None:
        """The sender and content of a task or an entry, if it is genuine and new."""
        sender, sealed = split_label(message)
        if key := self._key_for(sender):
            try:
                return sender, self.sealer.open(key, kind, sender, sealed)
            except SealError:
                if time.monotonic() > self._warn_after:
                    self._warn_after = time.monotonic() + WARNING_SECONDS
                    logger.warning("Dropped a message from Redis that was forged, altered or replayed.")
        return None

    def seal(self, kind: Kind, address: str, message: bytes | bytearray) -> bytes | None:
        key = self._key_for(address)
        return key and labelled(self.address, self.sealer.seal(key, kind, address, message))

    def distrust(self, error: Exception) -> None:
        """Take Redis to be away until the next heartbeat gets through."""
        self.error = error
        self._report(connections.explain(error, self._settings))

    def is_silent(self, heard_at: float) -> bool:
        """Whether something last heard of at that time should be given up.

        After an outage of its own, this process allows everybody a whole new silence to reconnect.
        """
        silence = self._settings.silence_seconds
        if time.monotonic() - heard_at > silence * OUTAGE_SILENCES:
            return True
        return self._beat_at - max(heard_at, self.steady_since) > silence

    def send(self, address: str, message: Order | Report) -> None:
        """Messages wait while Redis or their inbox is away. Past a bound they are lost, as any may be."""
        unsent = self._unsent.setdefault(address, [])
        if len(unsent) < MAX_UNSENT_MESSAGES:
            unsent.append(message)
            self._has_mail.set()

    def forget(self, address: str) -> None:
        self._unsent.pop(address, None)

    async def close(self) -> None:
        """Send what is left, if Redis will have it, and delete this process's keys."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(*REDIS_ERRORS):
            await self._membership.leave()
            await self._flush()
        await self._redis.close()
        await self._listener.close()

    async def _announce(self, body: bytes, insist: bool) -> bool:
        """One broken connection, or a deadline that passed while this process stood still, is no outage."""
        with contextlib.suppress(*REDIS_ERRORS):
            return await self._membership.announce(body, self._read_up_to, insist=insist)
        return await self._membership.announce(body, self._read_up_to, insist=insist)

    def _report(self, trouble: str | None) -> None:
        # Before the first heartbeat, it is for the caller to say so.
        if self._tasks and bool(trouble) != bool(self.trouble):
            logger.warning(trouble or "Redis is back.")
        self.trouble = trouble

    def _warn_of_mismatches(self, members: list[Member]) -> None:
        mismatched = {each.address: each for each in members if each.protocol != PROTOCOL_VERSION}
        for address in mismatched.keys() - self._mismatched:
            member, role = mismatched[address], self._others.removesuffix("s")
            mismatch = describe_mismatch(member.protocol, member.version)
            logger.warning(
                "The %s %s %s, so they cannot work together. %s", role, member.name, mismatch, MISMATCH_HINT
            )
        self._mismatched = set(mismatched)

    async def _read(self) -> None:
        command = (b"XREAD", b"COUNT", b"64", b"BLOCK", b"500", b"STREAMS", inbox_key(self.address))
        while True:
            try:
                streams = await self._listener.call(*command, self._read_up_to)
            except REDIS_ERRORS:
                await asyncio.sleep(self.beat_seconds)
                self.steady_since = time.monotonic()
                continue
            for entry_id, fields in streams[0][1] if streams else ():
                self._read_up_to = entry_id
                try:
                    if opened := self.open("inbox", fields[1]):
                        self._receive(*opened)
                except Exception:  # Every other reply depends on this loop.
                    logger.exception("Skipped an entry of the inbox.")

    async def _write(self) -> None:
        while True:
            await self._has_mail.wait()
            self._has_mail.clear()
            try:
                await self._flush()
            except REDIS_ERRORS:
                self._blocked.update(self._unsent)

    async def _flush(self) -> None:
        """Nothing waits for company, but what gathers during one round trip shares the next entry."""
        while addresses := self._unsent.keys() - self._blocked:
            for address in addresses:
                if unsent := self._unsent.get(address):
                    await self._post(address, unsent)
                if not self._unsent.get(address):
                    self.forget(address)

    async def _post(self, address: str, unsent: list[Order | Report]) -> None:
        messages = unsent[:MAX_ENTRY_MESSAGES]
        entry = self.seal("inbox", address, msgspec.json.encode(messages))
        # Only its owner makes an inbox, so that none exists without an expiry.
        options = (b"NOMKSTREAM", b"MAXLEN", b"~", MAX_INBOX_ENTRIES)
        if not entry or await self._redis.call(b"XADD", inbox_key(address), *options, b"*", b"m", entry):
            del unsent[: len(messages)]
        else:
            self._blocked.add(address)
