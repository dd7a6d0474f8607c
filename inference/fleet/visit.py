"""How a command learns who is in the fleet, whether or not a gateway is running.

It must not believe a recorded heartbeat any more than a gateway does. So for a moment it is a member itself,
whose beats the workers echo.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Self

from redis import RedisError

from inference.fleet.connections import patience
from inference.fleet.gate import Gate
from inference.fleet.link import Link
from inference.fleet.registry import Member
from inference.fleet.tokens import Invitation
from inference.settings import FleetSettings
from inference.status import HostStatus


class Visit:
    """Entering it waits for the workers' echoes, or raises one of REDIS_ERRORS if Redis is away."""

    def __init__(
        self,
        settings: FleetSettings,
        key_of: Callable[[str, str], bytes],
        invitations: Mapping[str, Invitation] | None,
    ) -> None:
        """Where there is no database to give the `invitations`, every genuine worker is believed."""
        self._link = Link(
            "commands", secrets.token_hex(4), settings, self._receive, lambda at: self._gate.key_for(at)
        )
        self._gate: Gate = Gate(self._link.sealer, key_of)
        self._invitations = invitations
        self._patience = patience(settings)

    async def __aenter__(self) -> Self:
        try:
            deadline = time.monotonic() + self._patience
            await self._beat()
            while self._gate.is_waiting and time.monotonic() < deadline:
                await asyncio.sleep(self._link.beat_seconds / 5)
                await self._beat()
        except BaseException:
            await self._link.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._link.close()

    def workers(self) -> list[HostStatus]:
        return [heartbeat.status for _, heartbeat in (*self._gate.admitted(), *self._gate.incompatible())]

    def refused(self) -> dict[str, str]:
        return self._gate.refused()

    async def _beat(self) -> None:
        members: list[Member] | None = await self._link.beat()
        if members is None:
            raise self._link.error or RedisError
        self._gate.hear(members, self._link.beats)
        invitations = self._invitations
        if invitations is None:
            salts = dict.fromkeys((each.name for each in members), "") | self._gate.genuine()
            invitations = {name: Invitation(salt) for name, salt in salts.items()}
        self._gate.set_invitations(invitations, time.monotonic())

    def _receive(self, sender: str, entry: bytes) -> None:
        pass
