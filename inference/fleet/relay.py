"""The worker's end of the fleet: passes jobs and orders to a Host, and its events to the right gateways.

- A ticket runs at most once, however often its task is delivered.
- A ticket's events are numbered, and every heartbeat says how many there have been, so that its gateway
  notices a loss.
- The jobs of a gateway that has fallen silent are stopped.
"""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from inference.desired import DesiredState
from inference.events import LAST_EVENTS, Declined, Event
from inference.fleet.link import Link
from inference.fleet.messages import (
    CancelJob,
    Heartbeat,
    HeldTickets,
    Numbered,
    Shutdown,
    decode_orders,
)
from inference.fleet.registry import Member
from inference.host import Host
from inference.jobs import Job
from inference.problems import JobError
from inference.settings import FleetSettings
from inference.version import PROTOCOL_VERSION

logger = logging.getLogger(__name__)

# A task that comes again after this many others does run, until its gateway sees it listed.
REMEMBERED_CLAIMS = 50_000


@dataclass(slots=True)
class _Held:
    gateway: str
    events: int = 0


class Relay:
    def __init__(self, name: str, settings: FleetSettings, host: Host) -> None:
        self.link = Link("workers", name, settings, self._receive)
        self._host = host
        self._held: dict[str, _Held] = {}
        self._claimed: OrderedDict[str, None] = OrderedDict()
        self._heard_at: dict[str, float] = {}  # Of each gateway, by its address.
        self._beats: dict[str, bytes] = {}

    @property
    def is_idle(self) -> bool:
        return not self._held

    def take(self, gateway: str, job: Job) -> None:
        if job.ticket in self._held or not self._claim(job.ticket):
            return
        self._heard_at[gateway] = time.monotonic()
        self._held[job.ticket] = _Held(gateway)
        try:
            self._host.submit(job)
        except JobError as error:
            temporary = error.problem.code == "overloaded" or self._host.stopping
            self.forward([Declined(job.ticket, error.problem, temporary)])

    def forward(self, events: Sequence[Event]) -> None:
        for event in events:
            if held := self._held.get(event.ticket):
                self.link.send(held.gateway, Numbered(held.events, event))
                held.events += 1
                if isinstance(event, LAST_EVENTS):
                    del self._held[event.ticket]

    async def beat(self) -> None:
        """Raises NameTakenError if another live worker has this one's name."""
        held = Counter(each.gateway for each in self._held.values())
        gateways = await self.link.beat(msgspec.json.encode(Heartbeat(self._host.status(), held)))
        if gateways is not None:
            self._note(gateways)
            self._report_held()
        for gateway, heard_at in list(self._heard_at.items()):
            if self.link.is_silent(heard_at):
                self._abandon(gateway)

    def hand_over(self) -> None:
        """Stop every job, and tell the gateways to carry on elsewhere."""
        for ticket in list(self._held):
            self._cancel(ticket)
        for gateway in self._heard_at:
            self.link.send(gateway, Shutdown())

    def _claim(self, ticket: str) -> bool:
        """True once for each ticket, and never after its cancellation, which may overtake the task.

        Only this process reads its queue, so a claim on its event loop is atomic. Unlike a key in Redis,
        it costs no round trip and survives a restart of Redis.
        """
        is_new = ticket not in self._claimed
        self._claimed[ticket] = None
        if len(self._claimed) > REMEMBERED_CLAIMS:
            self._claimed.popitem(last=False)
        return is_new

    def _cancel(self, ticket: str) -> None:
        self._claim(ticket)
        if self._held.pop(ticket, None):
            self._host.cancel(ticket)

    def _receive(self, entry: bytes) -> None:
        _, orders = decode_orders(entry)
        for order in orders:
            match order:
                case CancelJob(ticket):
                    self._cancel(ticket)
                case DesiredState():
                    self._host.set_desired(order)

    def _note(self, gateways: list[Member]) -> None:
        beats = {each.address: each.beat for each in gateways if each.protocol == PROTOCOL_VERSION}
        for gateway, _ in beats.items() - self._beats.items():
            self._heard_at[gateway] = time.monotonic()
        self._beats = beats

    def _report_held(self) -> None:
        by_gateway: dict[str, dict[str, int]] = {}
        for ticket, held in self._held.items():
            by_gateway.setdefault(held.gateway, {})[ticket] = held.events
        for gateway, tickets in by_gateway.items():
            self.link.send(gateway, HeldTickets(tickets))

    def _abandon(self, gateway: str) -> None:
        tickets = [ticket for ticket, held in self._held.items() if held.gateway == gateway]
        if tickets:
            logger.warning("Gateway %s is silent, so its %d jobs are stopped.", gateway, len(tickets))
        for ticket in tickets:
            self._cancel(ticket)
        del self._heard_at[gateway]
        self.link.forget(gateway)
