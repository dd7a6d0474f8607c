"""The worker's end of the fleet: passes jobs and orders to a Host, and its events to the right gateways.

- It acts only on what opens with its token's key, which only gateways share.
- A ticket runs at most once, and never after its cancellation.
- A ticket's events are numbered, and every heartbeat says how many there have been, so that its gateway
  notices a loss.
- The jobs of a gateway that has fallen silent are stopped.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from inference import hub_cache
from inference.checkpoints import hub_ids
from inference.desired import DesiredState
from inference.environment import read_settings
from inference.events import LAST_EVENTS, Declined, Event
from inference.fleet.channels import Channels
from inference.fleet.gate import UNREADABLE
from inference.fleet.holdings import Holdings
from inference.fleet.link import Link
from inference.fleet.links import LinkEnd
from inference.fleet.messages import (
    AskForMarks,
    AskForPeers,
    CancelJob,
    DiskReport,
    Heartbeat,
    HeldTickets,
    Numbered,
    ProbeLink,
    PruneDisk,
    Shutdown,
    Verdict,
    decode_orders,
)
from inference.fleet.registry import Member, NameTakenError
from inference.fleet.seals import EVERYBODY, SealError, labelled, split_label
from inference.fleet.tokens import Token
from inference.host import Host
from inference.jobs import Job, ModelSpec
from inference.problems import JobError
from inference.settings import FleetSettings, HostSettings, WorkerSettings
from inference.version import PROTOCOL_VERSION

logger = logging.getLogger(__name__)

# A task that comes this many others after its cancellation does run, until its gateway sees it listed.
REMEMBERED_CLAIMS = 50_000

_decode_verdicts = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class RefusedError(Exception):
    def __init__(self, name: str, reason: str) -> None:
        cure = f"For a new token, run `russet workers invite {name}` on a gateway."
        super().__init__(f"The fleet refuses the worker {name}. {reason} {cure}")


@dataclass(slots=True)
class _Held:
    gateway: str
    model: ModelSpec
    marks: tuple[int, ...]
    events: int = 0


class Relay:
    def __init__(self, token: Token, settings: FleetSettings, host: Host) -> None:
        self.link = Link("workers", token.name, settings, self._receive, lambda gateway: token.key)
        self.channels = Channels(self._ask_gateway)
        self.link_end = LinkEnd(read_settings(WorkerSettings))
        self.holdings = Holdings(self.link.send)
        self.accepted_by: str | None = None  # The gateway that has last said so.
        self._desired = DesiredState()
        self._errands: set[asyncio.Task[None]] = set()
        self._token = token
        self._started_at = time.time()
        self._holds_name = False
        self._is_unreadable = False
        self._host = host
        self._held: dict[str, _Held] = {}
        self._claimed: OrderedDict[str, None] = OrderedDict()
        self._heard_at: dict[str, float] = {}  # Of each gateway, by its address.
        self._echoes: dict[str, int] = {}

    @property
    def is_idle(self) -> bool:
        return not self._held

    def take(self, gateway: str, job: Job) -> None:
        if job.ticket in self._held or not self._claim(job.ticket):
            return
        self._heard_at[gateway] = time.monotonic()
        self._held[job.ticket] = _Held(gateway, job.model, job.marks)
        self.holdings.add(job.marks)
        try:
            self._host.submit(job)
        except JobError as error:
            temporary = error.problem.code == "overloaded" or self._host.stopping
            self.forward([Declined(job.ticket, error.problem, temporary)])

    def specs(self) -> list[ModelSpec]:
        return [each.model for each in self._held.values()] + [each.spec for each in self._desired.models]

    def model_of(self, hub_id: str) -> str | None:
        """A model for which this worker needs that repository."""
        return next((spec.name for spec in self.specs() if hub_id in hub_ids(spec)), None)

    def forward(self, events: Sequence[Event]) -> None:
        for event in events:
            if held := self._held.get(event.ticket):
                self.link.send(held.gateway, Numbered(held.events, event))
                held.events += 1
                if isinstance(event, LAST_EVENTS):
                    self.holdings.remove(self._held.pop(event.ticket).marks)

    async def beat(self) -> None:
        """Raises NameTakenError if another live worker has this one's name, or RefusedError."""
        known = self._echoes.keys()
        await self._beat()
        if self._echoes.keys() - known:  # A newcomer is waiting for its echo.
            await self._beat()
        for gateway, heard_at in list(self._heard_at.items()):
            if self.link.is_silent(heard_at):
                self._abandon(gateway)

    def hand_over(self) -> None:
        """Stop every job, and tell the gateways to carry on elsewhere."""
        for ticket in list(self._held):
            self._cancel(ticket)
        for gateway in self._heard_at:
            self.link.send(gateway, Shutdown())

    async def _beat(self) -> None:
        try:
            gateways = await self.link.beat(self._heartbeat(), insist=False)
        except NameTakenError as taken:
            # Anybody can write a name into Redis, which must not be a way to stop a running worker.
            if not self._holds_name or self._is_successor(taken):
                raise
            gateways = await self.link.beat(self._heartbeat())
        if gateways is not None:
            self._holds_name = True
            gateways = [each for each in gateways if each.protocol == PROTOCOL_VERSION]
            self._echoes = {each.address: each.beat for each in (*gateways, *await self.link.commands())}
            self._read_verdicts(gateways)
            self._report_held()

    def _heartbeat(self) -> bytes:
        held = Counter(each.gateway for each in self._held.values())
        status = msgspec.structs.replace(
            self._host.status(),
            peer_address=self.channels.endpoint[0],
            link_address=self.link_end.given_address,
            rdma_workers=tuple(self.link_end.rdma_devices),
        )
        heartbeat = Heartbeat(status, held, self._echoes, self._started_at, self.channels.endpoint)
        sealed = self.link.sealer.seal(
            self._token.key, "heartbeat", EVERYBODY, msgspec.json.encode(heartbeat)
        )
        return labelled(self._token.salt, sealed)

    def _is_successor(self, taken: NameTakenError) -> bool:
        _, sealed = split_label(taken.heartbeat)
        try:
            opened = self.link.sealer.open(self._token.key, "heartbeat", taken.holder, sealed)
            return msgspec.json.decode(opened, type=Heartbeat).started_at > self._started_at
        except (SealError, msgspec.DecodeError):
            return False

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
        if held := self._held.pop(ticket, None):
            self.holdings.remove(held.marks)
            self._host.cancel(ticket)

    def _receive(self, sender: str, entry: bytes) -> None:
        self._heard_at[sender] = time.monotonic()
        for order in decode_orders(entry):
            match order:
                case CancelJob(ticket):
                    self._cancel(ticket)
                case DesiredState():
                    self._desired, self.accepted_by = order, sender
                    self._host.set_desired(order)
                    self.holdings.meet(sender)
                case AskForMarks():
                    self.holdings.tell_all(sender)
                case PruneDisk() | ProbeLink():
                    self._errands.add(task := asyncio.create_task(self._answer(sender, order)))
                    task.add_done_callback(self._errands.discard)
                case _:
                    self.channels.obey(order)

    def _ask_gateway(self, ask: AskForPeers) -> None:
        """One that has sent a job for the model is sure to know of it."""
        senders = (each.gateway for each in self._held.values() if each.model.name == ask.model)
        if (gateway := next(senders, self.accepted_by)) in self._heard_at and gateway:
            self.link.send(gateway, ask)

    async def _answer(self, sender: str, order: PruneDisk | ProbeLink) -> None:
        report = await (self.link_end.probe(order) if isinstance(order, ProbeLink) else _prune(order))
        self._heard_at[sender] = time.monotonic()  # So that the answer is dropped in time, if it has left.
        self.link.send(sender, report)

    def _read_verdicts(self, gateways: list[Member]) -> None:
        unreadable = 0
        for gateway in gateways:
            with contextlib.suppress(SealError, msgspec.DecodeError, UnicodeError, KeyError):
                sealed = _decode_verdicts(gateway.body)[self.link.address]
                unreadable += not sealed
                opened = self.link.sealer.open(self._token.key, "verdict", gateway.address, sealed)
                verdict = msgspec.json.decode(opened, type=Verdict)
                if verdict.refusal:
                    raise RefusedError(self._token.name, verdict.refusal)
                if verdict.accepted:
                    self.accepted_by = gateway.address
                self._heard_at[gateway.address] = time.monotonic()
        was_unreadable, self._is_unreadable = self._is_unreadable, 0 < unreadable == len(gateways)
        if self._is_unreadable and not was_unreadable:
            # Gateways cannot seal this, so it ends only a worker that none has ever accepted.
            error = RefusedError(self._token.name, UNREADABLE)
            if not self.accepted_by:
                raise error
            logger.warning("%s", error)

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
        self.holdings.forget(gateway)
        self.link.forget(gateway)


async def _prune(order: PruneDisk) -> DiskReport:
    settings = read_settings(HostSettings)
    contents = await asyncio.to_thread(hub_cache.prune, settings, order.snapshots, dry_run=order.dry_run)
    return DiskReport(order.number, contents)
