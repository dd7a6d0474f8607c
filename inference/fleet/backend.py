"""The gateway's end of the fleet.

Redis may lose or repeat any message, and this is the one place that notices. These hold:

- An attempt's events are delivered in order and once each. Their numbers show a repeat, which is dropped, or
  a gap, which ends the attempt with Lost.
- With each heartbeat, a worker names the tickets that it holds. A ticket that goes unheard of is Lost. So
  every attempt ends, whatever has died, frozen or been cut off.
- A worker gets its desired state when that changes, and again whenever it may have been lost.
- Only workers that the gate admits are peers, and each is heard only about the tickets that it was given.
  One whose invitation ends loses its attempts at once.
- A worker of another protocol is listed, and is sent nothing.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from inference.backend import Deliver
from inference.desired import Placement
from inference.events import LAST_EVENTS, Event, Failed, Lost
from inference.fleet.connections import FULL, NoRoomError, is_full
from inference.fleet.demand import demand_of
from inference.fleet.drains import Drains
from inference.fleet.gate import Gate
from inference.fleet.introductions import introduce
from inference.fleet.link import Link
from inference.fleet.messages import (
    AskForMarks,
    AskForPeers,
    CancelJob,
    Distrust,
    Heartbeat,
    HeldMarks,
    HeldTickets,
    Numbered,
    Shutdown,
    decode_reports,
)
from inference.fleet.peers import Attempt, Peer
from inference.fleet.registry import Member
from inference.fleet.routing import Candidate, Route, route
from inference.fleet.tasks import TaskPublisher
from inference.fleet.tokens import Invitation, worker_key
from inference.jobs import Job, encode_job
from inference.problems import JobError, Problem
from inference.settings import FleetSettings
from inference.status import HostStatus

logger = logging.getLogger(__name__)

SLOWEST_TASK_BYTES_A_SECOND = 2**20  # Of a job on its way, through Redis and the encoding at both ends.
GREETING_BEATS = 3  # How long a gateway that starts waits for the workers to notice it, and to answer.


class Fleet:
    """The Backend of a gateway whose models run on workers."""

    def __init__(
        self,
        gateway_id: str,
        settings: FleetSettings,
        secret_key: str,
        read_invitations: Callable[[Mapping[str, str]], Awaitable[Mapping[str, Invitation] | None]],
    ) -> None:
        """`read_invitations` is told the salts in use, by name. It gives None while the database is away,
        and the last ones then stand.
        """
        self._link = Link("gateways", gateway_id, settings, self._receive, lambda at: self._gate.key_for(at))
        self._gate: Gate = Gate(self._link.sealer, partial(worker_key, secret_key))
        self._read_invitations = read_invitations
        self._overdue_seconds = settings.silence_seconds / 2
        self._drains = Drains(settings.drain_seconds)
        self._publisher = TaskPublisher(settings)
        self._publishing = ThreadPoolExecutor(1, "publisher")
        self._peers: dict[str, Peer] = {}  # By address. One stays until it is silent, in Redis or not.
        self._present: dict[str, Peer] = {}  # By name. Replaced, never changed, since other threads read it.
        self._attempts: dict[str, Attempt] = {}
        self._placement: Placement | None = None
        self._tasks_due_at = 0.0  # A large job, and all that wait behind it, may be on their way until then.

    async def start(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        await self._loop.run_in_executor(self._publishing, self._publisher.warm)
        self._link.start()
        await self._look_up_invitations()
        await self._beat()
        await self._beat_while(lambda: self._gate.is_waiting)  # Or its first clients would get a 503.
        # Or their prompts would be read again, on a worker that does not hold them.
        for address in self._peers:
            self._link.send(address, AskForMarks())
        asked = list(self._peers.values())
        await self._beat_while(lambda: not all(peer.holdings.has_heard for peer in asked))
        self._chores = [
            asyncio.create_task(self._repeat(chore)) for chore in (self._beat, self._look_up_invitations)
        ]

    def submit(self, job: Job, avoid: Collection[str] = ()) -> str:
        if trouble := self.trouble():
            raise JobError("unavailable", trouble)
        name, lender = self._choose(job, avoid)
        encoded = encode_job(replace(job, lender=lender))
        due_at = time.monotonic() + len(encoded) / SLOWEST_TASK_BYTES_A_SECOND
        peer, self._tasks_due_at = self._present[name], max(self._tasks_due_at, due_at)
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
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        for ticket in list(self._attempts):
            self.cancel(ticket)
        await self._link.close()
        self._publishing.submit(self._publisher.close)
        self._publishing.shutdown(wait=False)

    def _choose(self, job: Job, avoid: Collection[str]) -> Route:
        try:
            return route(job, self._candidates(), avoid)
        except JobError:
            if (origin := self._drains.origin(job)) is None:
                raise
            return route(job, self._candidates(although_drained=origin), avoid)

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

    def _publish(self, worker: str, ticket: str, job: bytearray) -> None:
        """Runs on the publisher's thread."""
        try:
            if sealed := self._link.seal("task", worker, job):
                job.clear()  # It may be large, and Celery is about to make several copies.
                self._publisher.publish(worker, ticket, sealed)
        except Exception as error:  # kombu passes on redis-py's errors and adds its own.
            self._loop.call_soon_threadsafe(self._fail_to_publish, ticket, error)

    def _receive(self, sender: str, entry: bytes) -> None:
        if (peer := self._peers.get(sender)) is None:
            return
        now = time.monotonic()
        events: list[Event] = []
        for report in decode_reports(entry):
            if isinstance(report, Numbered):
                if event := self._accept(peer, report, now):
                    events.append(event)
            elif isinstance(report, HeldTickets):
                events += self._check_held(peer, report, now)
            elif isinstance(report, Shutdown):
                peer.departed = True
                events += self._lose_all(peer, "has shut down")
            elif isinstance(report, AskForPeers):
                self._introduce(peer, report)
            elif isinstance(report, HeldMarks) and peer.holdings.update(report):
                self._link.send(sender, AskForMarks())
        peer.heard_at = now
        if events:
            self._deliver(events)

    def _accept(self, peer: Peer, report: Numbered, now: float) -> Event | None:
        ticket = report.event.ticket
        attempt = self._attempts.get(ticket)
        if attempt is None or attempt.peer is not peer or report.number < attempt.events:
            return None
        if report.number > attempt.events:
            return self._lose(ticket, "Redis lost a part of the reply.")
        attempt.events += 1
        attempt.hear(now)
        if isinstance(report.event, LAST_EVENTS):
            self._attempts.pop(ticket).close()
        return report.event

    def _check_held(self, peer: Peer, held: HeldTickets, now: float) -> Iterator[Lost]:
        for ticket, events in held.tickets.items():
            attempt = self._attempts.get(ticket)
            if attempt is None or attempt.peer is not peer:  # Its cancellation went astray.
                self._link.send(peer.member.address, CancelJob(ticket))
            elif events > attempt.events:
                yield self._lose(ticket, "Redis lost a part of the reply.")
            else:
                attempt.hear(now)

    def _introduce(self, asker: Peer, ask: AskForPeers) -> None:
        # A job can bring a model before any desired state does.
        specs = [each.job.model for each in self._attempts.values() if each.peer is asker]
        specs += [each.spec for each in asker.desired.models] if asker.desired else []
        for address, order in introduce(asker, ask, specs, self._peers.values(), self._gate):
            self._link.send(address, order)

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

    async def _beat_while(self, is_waiting: Callable[[], bool]) -> None:
        deadline = time.monotonic() + GREETING_BEATS * self._link.beat_seconds
        while is_waiting() and time.monotonic() < deadline:
            await asyncio.sleep(self._link.beat_seconds / 5)
            await self._beat()

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(self._link.beat_seconds)
            try:
                await chore()
            except Exception:  # Without these loops, nothing would notice a dead or a revoked worker.
                logger.exception("A heartbeat failed.")

    async def _look_up_invitations(self) -> None:
        began = time.monotonic()
        if (invitations := await self._read_invitations(self._gate.genuine())) is not None:
            self._gate.set_invitations(invitations, began)
            if lost := list(self._drop_refused_peers()):
                self._deliver(lost)

    async def _beat(self) -> None:
        members = await self._link.beat(self._gate.verdicts()) or []
        self._gate.hear(members, self._link.beats, keep=self._peers)
        listed = {member.address for member in members}
        present = [Peer(*each) for each in self._gate.incompatible()]
        present += [self._meet(*each) for each in self._gate.admitted() if each[0].address in listed]
        self._present = {peer.member.name: peer for peer in present}
        self._send_desired_states()
        if lost := [*self._drop_dead_peers(), *self._expire_attempts(), *self._move_from_drained()]:
            self._deliver(lost)

    def _meet(self, member: Member, heartbeat: Heartbeat) -> Peer:
        if peer := self._peers.get(member.address):
            peer.update(member, heartbeat)
        else:
            peer = self._peers[member.address] = Peer(member, heartbeat)
            logger.info("Worker %s joined, with Russet %s.", member.name, member.version)
        return peer

    def _send_desired_states(self) -> None:
        for peer in self._present.values():
            if self._placement and (invitation := self._gate.invitation_of(peer.member.address)):
                desired = self._placement(peer.heartbeat.status)
                allowed = tuple(each for each in desired.models if invitation.allows(each.spec.name))
                desired = replace(desired, models=allowed)
                may_be_lost = peer.desired_sent_at < self._link.steady_since
                if peer.desired != desired or may_be_lost:
                    peer.desired, peer.desired_sent_at = desired, time.monotonic()
                    self._link.send(peer.member.address, desired)

    def _drop_refused_peers(self) -> Iterator[Lost]:
        for address, peer in list(self._peers.items()):
            if not self._gate.invitation_of(address):
                yield from self._drop(peer, "was revoked")
                for other in self._peers:
                    self._link.send(other, Distrust(peer.member.name))

    def _drop_dead_peers(self) -> Iterator[Lost]:
        for address, peer in list(self._peers.items()):
            holder = self._present.get(peer.member.name, peer)
            was_replaced = holder is not peer and holder is self._peers.get(holder.member.address)
            if was_replaced or self._link.is_silent(peer.heard_at):
                self._gate.forget(address)
                yield from self._drop(peer, "was restarted" if was_replaced else "stopped answering")

    def _drop(self, peer: Peer, fate: str) -> list[Lost]:
        lost, address = self._lose_all(peer, fate), peer.member.address
        logger.info("Worker %s is gone: it %s.", peer.member.name, "has shut down" if peer.departed else fate)
        del self._peers[address]
        self._present = {name: each for name, each in self._present.items() if each is not peer}
        self._link.forget(address)
        self._publishing.submit(self._publisher.forget, address)
        return lost

    def _move_from_drained(self) -> Iterator[Lost]:
        if overdue := self._drains.overdue():
            candidates = self._candidates()
            for ticket, attempt in list(self._attempts.items()):
                name = attempt.peer.member.name
                if name in overdue and self._drains.move(attempt.job, name, candidates):
                    yield self._lose(ticket, f"The worker {name} was drained.")

    def _expire_attempts(self) -> Iterator[Lost]:
        for ticket, attempt in list(self._attempts.items()):
            if self._link.is_silent(attempt.last_sign_of_life(self._tasks_due_at)):
                peer = attempt.peer
                # One that still beats has only missed a task, and must not cost other requests a 503.
                peer.silent = peer.heard_at < time.monotonic() - self._overdue_seconds
                fate = "stopped answering" if peer.silent else "lost track of the job"
                yield self._lose(ticket, f"The worker {peer.member.name} {fate}.")
