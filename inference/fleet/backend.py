"""The gateway's end of the fleet.

Redis may lose or repeat any message, and this is the one place that notices. These hold:

- An attempt's events are delivered in order and once each. Their numbers show a repeat, which is dropped, or
  a gap, which ends the attempt with Lost.
- With each heartbeat, a worker names the tickets that it holds. A ticket that goes unheard of is Lost. So
  every attempt ends, whatever has died, frozen or been cut off.
- A worker gets its desired state when that changes, and again whenever it may have been lost.
- A worker of another protocol is listed, and is sent nothing.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from inference.backend import Deliver
from inference.desired import Placement
from inference.events import LAST_EVENTS, Event, Failed, Lost
from inference.fleet.connections import FULL, NoRoomError, is_full
from inference.fleet.demand import demand_of
from inference.fleet.drains import Drains
from inference.fleet.link import Link
from inference.fleet.messages import (
    CancelJob,
    HeldTickets,
    Numbered,
    Shutdown,
    decode_reports,
)
from inference.fleet.peers import Attempt, Peer
from inference.fleet.registry import Member, NameTakenError
from inference.fleet.routing import Candidate, Router
from inference.fleet.tasks import TaskPublisher
from inference.jobs import Job, encode_job
from inference.problems import JobError, Problem
from inference.settings import FleetSettings
from inference.status import HostStatus
from inference.version import PROTOCOL_VERSION

logger = logging.getLogger(__name__)


class Fleet:
    """The Backend of a gateway whose models run on workers."""

    def __init__(self, gateway_id: str, settings: FleetSettings) -> None:
        self._link = Link("gateways", gateway_id, settings, self._receive)
        self._overdue_seconds = settings.silence_seconds / 2
        self._router = Router()
        self._drains = Drains(settings.drain_seconds)
        self._publisher = TaskPublisher(settings)
        self._publishing = ThreadPoolExecutor(1, "publisher")
        self._peers: dict[str, Peer] = {}  # By address. One stays until it is silent, in Redis or not.
        self._present: dict[str, Peer] = {}  # By name. Replaced, never changed, since other threads read it.
        self._attempts: dict[str, Attempt] = {}
        self._placement: Placement | None = None

    async def start(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        await self._loop.run_in_executor(self._publishing, self._publisher.warm)
        self._link.start()
        await self._beat()
        self._beating = asyncio.create_task(self._keep_beating())

    def submit(self, job: Job, avoid: Collection[str] = ()) -> str:
        if trouble := self.trouble():
            raise JobError("unavailable", trouble)
        encoded = encode_job(job)
        name = self._choose(job, avoid)
        peer = self._present[name]
        publication = self._publishing.submit(self._publish, peer.member.address, job.ticket, encoded)
        self._attempts[job.ticket] = Attempt(peer, job, publication, demand_of(job))
        return name

    def cancel(self, ticket: str) -> None:
        if attempt := self._attempts.pop(ticket, None):
            attempt.close()
            self._link.send(attempt.peer.member.address, CancelJob(ticket))

    def set_placement(self, placement: Placement) -> None:
        self._placement = placement
        self._send_desired_states()

    def set_drained(self, names: frozenset[str]) -> None:
        self._drains.names = names

    def hosts(self) -> list[HostStatus]:
        peers = (peer for peer in self._present.values() if not peer.departed)
        return [self._drains.marked(peer.heartbeat.status) for peer in peers]

    def trouble(self) -> str | None:
        if self._link.trouble in (None, FULL):  # The others name Redis's address, which is for the log.
            return self._link.trouble
        return "The gateway cannot reach Redis, and so its workers. Retry shortly."

    async def close(self) -> None:
        self._beating.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._beating
        for ticket in list(self._attempts):
            self.cancel(ticket)
        await self._link.close()
        self._publishing.submit(self._publisher.close)
        self._publishing.shutdown(wait=False)

    def _choose(self, job: Job, avoid: Collection[str]) -> str:
        try:
            return self._router.choose(job, self._candidates(), avoid)
        except JobError:
            if (origin := self._drains.origin(job)) is None:
                raise
            return self._router.choose(job, self._candidates(although_drained=origin), avoid)

    def _candidates(self, although_drained: str | None = None) -> list[Candidate]:
        overdue_before = time.monotonic() - self._overdue_seconds
        peers = (peer for peer in self._present.values() if not peer.departed)
        candidates = (peer.candidate(self._link.address, overdue_before) for peer in peers)
        return [
            each
            if each.status.name == although_drained
            else each._replace(status=self._drains.marked(each.status))
            for each in candidates
        ]

    def _publish(self, worker: str, ticket: str, job: msgspec.Raw) -> None:
        """Runs on the publisher's thread."""
        try:
            self._publisher.publish(worker, self._link.address, ticket, job)
        except Exception as error:  # kombu passes on redis-py's errors and adds its own.
            self._loop.call_soon_threadsafe(self._fail_to_publish, ticket, error)

    def _receive(self, entry: bytes) -> None:
        sender, reports = decode_reports(entry)
        now = time.monotonic()
        events: list[Event] = []
        for report in reports:
            if isinstance(report, Numbered):
                if event := self._accept(report, now):
                    events.append(event)
            elif isinstance(report, HeldTickets):
                events += self._check_held(sender, report, now)
            elif isinstance(report, Shutdown) and (peer := self._peers.get(sender)):
                peer.departed = True
                events += self._lose_all(peer, "has shut down")
        if peer := self._peers.get(sender):
            peer.heard_at = now
        if events:
            self._deliver(events)

    def _accept(self, report: Numbered, now: float) -> Event | None:
        ticket = report.event.ticket
        attempt = self._attempts.get(ticket)
        if attempt is None or report.number < attempt.events:
            return None
        if report.number > attempt.events:
            return self._lose(ticket, "Redis lost a part of the reply.")
        attempt.events += 1
        attempt.hear(now)
        if isinstance(report.event, LAST_EVENTS):
            self._attempts.pop(ticket).close()
        return report.event

    def _check_held(self, sender: str, held: HeldTickets, now: float) -> Iterator[Lost]:
        for ticket, events in held.tickets.items():
            attempt = self._attempts.get(ticket)
            if attempt is None:  # Its cancellation went astray.
                if sender in self._peers:
                    self._link.send(sender, CancelJob(ticket))
            elif events > attempt.events:
                yield self._lose(ticket, "Redis lost a part of the reply.")
            else:
                attempt.hear(now)

    def _lose(self, ticket: str, reason: str) -> Lost:
        self.cancel(ticket)
        return Lost(ticket, "dropped", reason)

    def _lose_all(self, peer: Peer, fate: str) -> list[Lost]:
        tickets = [ticket for ticket, attempt in self._attempts.items() if attempt.peer is peer]
        return [self._lose(ticket, f"The worker {peer.member.name} {fate}.") for ticket in tickets]

    def _fail_to_publish(self, ticket: str, error: Exception) -> None:
        if isinstance(error, NoRoomError) or is_full(error):  # Trying again would only crowd out the others.
            message = FULL if is_full(error) else str(error)
            if ticket in self._attempts:
                self.cancel(ticket)
                self._deliver([Failed(ticket, Problem("overloaded", message))])
            return
        self._link.distrust(error)  # Or the job would come straight back, and use up its attempts.
        attempt = self._attempts.get(ticket)
        if attempt and not attempt.events:  # Otherwise it arrived, and only Redis's answer was lost.
            self._deliver([self._lose(ticket, "Redis did not take the job.")])

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._link.beat_seconds)
            try:
                await self._beat()
            except Exception:  # Without this loop, nothing would notice a dead worker.
                logger.exception("A heartbeat failed.")

    async def _beat(self) -> None:
        members: list[Member] | None = None
        with contextlib.suppress(NameTakenError):  # A predecessor's heartbeat, which will expire.
            members = await self._link.beat()
        self._present = {member.name: self._meet(member) for member in members or ()}
        self._send_desired_states()
        if lost := [*self._drop_dead_peers(), *self._expire_attempts(), *self._move_from_drained()]:
            self._deliver(lost)

    def _meet(self, member: Member) -> Peer:
        if peer := self._peers.get(member.address):
            peer.update(member)
        else:
            peer = self._peers[member.address] = Peer(member, member.heartbeat())
            if member.protocol == PROTOCOL_VERSION:  # The link has warned of any other.
                logger.info("Worker %s joined, with Russet %s.", member.name, member.version)
        return peer

    def _send_desired_states(self) -> None:
        for peer in self._present.values():
            if self._placement and peer.heartbeat.status.protocol == PROTOCOL_VERSION:
                desired = self._placement(peer.heartbeat.status)
                may_be_lost = peer.desired_sent_at < self._link.steady_since
                if peer.desired != desired or may_be_lost:
                    peer.desired, peer.desired_sent_at = desired, time.monotonic()
                    self._link.send(peer.member.address, desired)

    def _drop_dead_peers(self) -> Iterator[Lost]:
        for address, peer in list(self._peers.items()):
            holder = self._present.get(peer.member.name)
            was_replaced = holder is not None and holder is not peer
            if was_replaced or self._link.is_silent(peer.heard_at):
                peer.silent = True
                yield from self._lose_all(peer, "was restarted" if was_replaced else "stopped answering")
                if holder is not peer:
                    logger.info("Worker %s is gone.", peer.member.name)
                    del self._peers[address]
                    self._link.forget(address)
                    self._publishing.submit(self._publisher.forget, address)

    def _move_from_drained(self) -> Iterator[Lost]:
        if overdue := self._drains.overdue():
            candidates = self._candidates()
            for ticket, attempt in list(self._attempts.items()):
                name = attempt.peer.member.name
                if name in overdue and self._drains.move(attempt.job, name, candidates):
                    yield self._lose(ticket, f"The worker {name} was drained.")

    def _expire_attempts(self) -> Iterator[Lost]:
        for ticket, attempt in list(self._attempts.items()):
            if self._link.is_silent(attempt.last_sign_of_life()):
                peer = attempt.peer
                # One that still beats has only missed a task, and must not cost other requests a 503.
                peer.silent = peer.heard_at < time.monotonic() - self._overdue_seconds
                fate = "stopped answering" if peer.silent else "lost track of the job"
                yield self._lose(ticket, f"The worker {peer.member.name} {fate}.")
