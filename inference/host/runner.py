"""The host's view of one runner, from its launch to its death: its seats, jobs, heartbeat and allowance.

The host follows each job's stage from the events that pass through here, so that a crash is blamed only on
jobs that were being worked on. Events of a job that is no longer listed are dropped, which is how a
cancellation takes effect before the runner has heard of it.
"""

import logging
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property

from msgspec.structs import replace

from inference.backend import Deliver
from inference.events import LAST_EVENTS, Accepted, Event, LossCause, Lost, Outputs, Started, Step
from inference.host.job_limits import JobOwner
from inference.host.process import RunnerProcess
from inference.host.seat import Seat, share_of
from inference.host.suspects import TRIAL_TOKENS, Suspects
from inference.host.usage import RunnerUsage
from inference.host.watchdog import Watchdog, activity_of
from inference.jobs import Job
from inference.pipe import Allowance, Cancel, EndCaches, Join, Launch, Leave, Report, RunnerHeartbeat, frame
from inference.status import ModelStatus

logger = logging.getLogger(__name__)

# Models that do not fit together take turns, long enough that most of the time goes to replies.
TIME_SLICE_SECONDS = 5
TIME_SLICE_PER_LOAD_SECOND = 4
LINGER_SECONDS = 1  # A pause between one client's requests does not end a time slice.
DEMAND_SECONDS = 30  # Flex work unloads no model that has had other work so lately.


class Stage(Enum):
    PREPARING = auto()
    QUEUED = auto()
    RUNNING = auto()


class Runner:
    def __init__(self, launch: Launch, deliver: Deliver, on_change: Callable[[], None]) -> None:
        self.spec = launch.model
        self.jobs: dict[str, Stage] = {}
        self.seats: tuple[Seat, ...] = ()  # Replaced whole, so that any thread may read it.
        self._seat_of: dict[str, Seat] = {}  # For the same jobs.
        self.ever_used = False
        self.heartbeat = RunnerHeartbeat(ModelStatus(name=self.spec.name, state="starting"), 0, 0, 0)
        self.ready = False
        self.used_at = self._launched_at = time.monotonic()
        self._loading_at = self._loaded_at = self.waiting_since = self._launched_at
        self.suspects = Suspects()
        self._allowance = Allowance(0, launch.memory_budget)
        self._ended_caches: frozenset[str] = frozenset()
        self._reads = 0
        self._in_demand_until = 0.0
        self._deliver = deliver
        self._on_change = on_change
        self._watchdog = Watchdog(
            launch.settings.stall_seconds, launch.member.patience if launch.member else None
        )
        self.process = RunnerProcess(self._receive, self.crash)
        self.process.send(frame(launch))

    @property
    def owners(self) -> dict[str, JobOwner]:
        return {ticket: owner for seat in self.seats for ticket, owner in seat.owners.items()}

    @property
    def ceiling(self) -> int:
        return self._allowance.ceiling

    def add(self, seat: Seat) -> None:
        seat.has_joined = seat.spec != self.spec
        seat.ready = self.ready and not seat.has_joined
        self.seats += (seat,)
        if seat.has_joined:
            self.process.send(frame(Join(seat.number, seat.spec)))

    def remove(self, seat: Seat) -> None:
        """The seat keeps its list of jobs, which are lost. After the last seat, stop the process."""
        self.seats = tuple(each for each in self.seats if each is not seat)
        for ticket in seat.owners:
            self._unlist(ticket)
        if self.seats:
            for ticket in seat.owners:
                self.process.send(frame(Cancel(ticket)))
            if seat.has_joined:
                self.process.send(frame(Leave(seat.number)))

    def status_of(self, seat: Seat) -> ModelStatus:
        """Safe to call from any thread."""
        running = sum(self.jobs.get(ticket) is Stage.RUNNING for ticket in list(seat.owners))
        return share_of(seat, self.seats, self.heartbeat, running)

    def crash(self, fault: str) -> None:
        """It died, or must be killed."""
        for seat in self.seats:
            seat.on_death(fault)

    def submit(self, seat: Seat, job: Job, encoded: bytearray) -> None:
        if self.ever_used and not self.jobs:
            self.waiting_since = time.monotonic()
        self.jobs[job.ticket] = Stage.PREPARING
        self._seat_of[job.ticket] = seat
        seat.owners[job.ticket] = JobOwner(job.owner, job.flex)
        self.ever_used = seat.ever_used = True
        self.suspects.add(job)
        self.process.send(encoded)

    def cancel(self, ticket: str) -> None:
        if ticket in self.jobs:
            self._forget(ticket)
            self.process.send(frame(Cancel(ticket)))

    def losses(self, seat: Seat, reason: str, cause: LossCause) -> list[Event]:
        """The ends of a seat's jobs. After a crash, ask before any seat is removed."""
        if cause != "crashed":
            return [Lost(ticket, cause, reason) for ticket in seat.owners]
        blamed = self._blamed
        return [Lost(ticket, "crashed" if ticket in blamed else "dropped", reason) for ticket in seat.owners]

    @cached_property
    def _blamed(self) -> set[str]:
        """A queued job is not blamed for a crash, unless nothing else explains it."""
        running = [ticket for ticket, stage in self.jobs.items() if stage is not Stage.QUEUED]
        if self.ready and not running:
            # One of them was about to start, and would otherwise be replayed for ever.
            running = list(self.jobs)
        return self.suspects.blame(running)

    def allow(self, allowance: Allowance) -> None:
        if allowance != self._allowance:
            self._allowance = allowance
            self.process.send(frame(allowance))

    def end_caches(self, holders: frozenset[str]) -> None:
        """The set only ever grows."""
        if len(holders) > len(self._ended_caches):
            self.process.send(frame(EndCaches(holders - self._ended_caches)))
            self._ended_caches = holders

    def note_use(self, *, flex: bool) -> None:
        self.used_at = time.monotonic()
        if not flex:
            self._in_demand_until = self.used_at + DEMAND_SECONDS

    def fault(self) -> str | None:
        """Call once a tick."""
        preparing = next((ticket for ticket, stage in self.jobs.items() if stage is Stage.PREPARING), None)
        return self._watchdog.tick(self.heartbeat, self._reads, activity_of(self.process.pid), preparing)

    def usage(self, *, pinned: bool = False, expected: bool = False, flex: bool = False) -> RunnerUsage:
        """`expected` says that somebody waits for a seat in it, and `flex` that all its work is flex."""
        status = self.heartbeat.status
        return RunnerUsage(
            name=self.spec.version,
            weights=status.weights_bytes if self.ready else self._allowance.bytes,
            kv=status.kv_bytes,
            cache=status.cache_bytes,
            wanted=self.heartbeat.wanted_bytes,
            allowance=self._allowance.bytes,
            applied=self.heartbeat.allowance,
            ready=self.ready,
            pinned=pinned,
            busy=bool(self.jobs) or expected,
            running=status.running > 0,
            in_time_slice=self._in_time_slice(),
            flex=flex,
            lately_in_demand=time.monotonic() < self._in_demand_until,
            loaded_at=self._loaded_at,
            used_at=self.used_at,
            waiting_since=self.waiting_since,
        )

    def _in_time_slice(self) -> bool:
        if not self.ready:
            return True
        now = time.monotonic()
        time_slice = TIME_SLICE_SECONDS + TIME_SLICE_PER_LOAD_SECOND * (self._loaded_at - self._loading_at)
        return now < self._loaded_at + time_slice and (bool(self.jobs) or now < self.used_at + LINGER_SECONDS)

    def _receive(self, reports: list[Report]) -> None:
        self._reads += 1
        jobs, on_trial = self.jobs, self.suspects.on_trial
        events = []
        for report in reports:
            for event in report.events:
                if event.ticket in jobs:  # Otherwise it was cancelled.
                    events.append(event)
                    if type(event) is not Step:
                        self._note(event)
                    elif event.ticket in on_trial and self.suspects.count(event.ticket, 1):
                        self._on_change()
            if report.heartbeat:
                self._take_heartbeat(report.heartbeat)
        sifted: Sequence[Event] = events
        for seat in self.seats:
            sifted = seat.sift(sifted)
        if sifted:
            self._deliver(sifted)

    def _note(self, event: Event) -> None:
        if isinstance(event, Accepted):
            self.jobs[event.ticket] = Stage.QUEUED
        elif isinstance(event, Started):
            self.jobs[event.ticket] = Stage.RUNNING
            self.waiting_since = time.monotonic()
        elif isinstance(event, Outputs):
            if event.ticket in self.suspects.on_trial and self.suspects.count(event.ticket, TRIAL_TOKENS):
                self._on_change()
        elif isinstance(event, LAST_EVENTS):
            was_suspect, seat = event.ticket in self.suspects, self._seat_of[event.ticket]
            self._forget(event.ticket)
            if was_suspect or not seat.owners:
                self._on_change()

    def _forget(self, ticket: str) -> None:
        seat = self._unlist(ticket)
        self.note_use(flex=seat.owners.pop(ticket).flex)
        seat.used_at = self.used_at

    def _unlist(self, ticket: str) -> Seat:
        del self.jobs[ticket]
        self.suspects.remove(ticket)
        return self._seat_of.pop(ticket)

    def _take_heartbeat(self, heartbeat: RunnerHeartbeat) -> None:
        before, self.heartbeat = self.heartbeat, heartbeat
        now = time.monotonic()
        if not self.ready and before.status.state != "loading":
            self._loading_at = now
        if not self.ready and heartbeat.status.state == "ready":
            self.ready = True
            self.used_at = self._loaded_at = now
            mib, seconds = heartbeat.status.weights_bytes / 2**20, now - self._launched_at
            logger.info(
                "Loaded %s: %.0f MiB in %.1f s, pid %s", self.spec.name, mib, seconds, self.process.pid
            )
        for seat in self.seats:
            if seat.note(heartbeat) and seat.has_joined:
                logger.info("Loaded %s into the runner with pid %s", seat.spec.name, self.process.pid)
        if replace(heartbeat, step_seconds=before.step_seconds, link_seconds=before.link_seconds) != before:
            self._on_change()
