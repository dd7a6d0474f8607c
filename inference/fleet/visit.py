"""How a command learns who is in the fleet, and asks about disks and links, with or without a gateway.

It must not believe a recorded heartbeat any more than a gateway does. So for a moment it is a member itself,
whose beats the workers echo.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Self

from redis import RedisError

from inference.fleet.connections import patience
from inference.fleet.gate import Gate
from inference.fleet.link import Link
from inference.fleet.links import PASSWORD_BYTES
from inference.fleet.messages import DiskReport, LinkReport, ProbeLink, PruneDisk, decode_reports
from inference.fleet.registry import Member
from inference.fleet.tokens import Invitation
from inference.hub_cache import DiskContents, Snapshot
from inference.settings import FleetSettings
from inference.status import HostStatus

DISK_SECONDS = 10
LINK_SECONDS = 8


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
        self._round = 0
        self._disks: dict[str, DiskContents] = {}  # This round's answers, by address.
        self._link_reports: dict[tuple[str, int], LinkReport] = {}  # By address and round.

    async def __aenter__(self) -> Self:
        try:
            await self._beat()
            await self._wait_while(lambda: self._gate.is_waiting, self._patience)
            self._link.start()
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

    async def prune(
        self, snapshots: Callable[[str], Sequence[Snapshot]], *, dry_run: bool
    ) -> dict[str, DiskContents]:
        """Tells each worker its `snapshots`, by its name. One that does not answer in time is left out."""
        self._round, self._disks = self._round + 1, {}
        names = {member.address: member.name for member, _ in self._gate.admitted()}
        for address, name in names.items():
            self._link.send(address, PruneDisk(self._round, tuple(snapshots(name)), dry_run))
        await self._wait_while(lambda: bool(names.keys() - self._disks.keys()), DISK_SECONDS)
        return {name: self._disks[address] for address, name in names.items() if address in self._disks}

    async def probe_link(self, sender: str, receiver: str) -> LinkReport:
        """Has one admitted worker send to another's link address. An error opens with a worker's name."""
        addresses = {member.name: member.address for member, _ in self._gate.admitted()}
        password, report = secrets.token_bytes(PASSWORD_BYTES), LinkReport(0)
        for name in (receiver, sender):
            self._round += 1
            asked = addresses.get(name, ""), self._round
            self._link.send(asked[0], ProbeLink(self._round, password, report.endpoint))
            await self._wait_while(partial(self._is_unanswered, asked), LINK_SECONDS)
            report = self._link_reports.get(asked, LinkReport(0, "did not answer"))
            if report.error:
                return LinkReport(0, f"{name} {report.error}")
        return report

    def _is_unanswered(self, asked: tuple[str, int]) -> bool:
        return asked not in self._link_reports

    async def _wait_while(self, is_waiting: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while is_waiting() and time.monotonic() < deadline:
            await asyncio.sleep(self._link.beat_seconds / 5)
            await self._beat()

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
        for report in decode_reports(entry):
            if isinstance(report, DiskReport) and report.number == self._round:
                self._disks[sender] = report.contents
            elif isinstance(report, LinkReport):
                self._link_reports[sender, report.number] = report
