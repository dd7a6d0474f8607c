"""The host's view of one runner, from its launch to its death: its jobs, its heartbeat and its allowance.

The host follows each job's stage from the events that pass through here, so that a crash is blamed only on
jobs that were being worked on. Events of a job that is no longer listed are dropped, which is how a
cancellation takes effect before the runner has heard of it.
"""

import logging
import time
from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace

from inference.backend import Deliver
from inference.events import LAST_EVENTS, Accepted, Event, LossCause, Lost, Outputs, Started, Step
from inference.host.job_limits import JobOwner
from inference.host.process import RunnerProcess
from inference.host.suspects import TRIAL_TOKENS, Suspects
from inference.host.usage import RunnerUsage
from inference.host.watchdog import Watchdog, activity_of
from inference.jobs import Job
from inference.pipe import Allowance, Cancel, EndCaches, Launch, Report, RunnerHeartbeat, frame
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
    def __init__(
        self, launch: Launch, deliver: Deliver, on_change: Callable[[], None], on_death: Callable[[str], None]
    ) -> None:
        self.spec = launch.model
        self.jobs: dict[str, Stage] = {}
        self.owners: dict[str, JobOwner] = {}  # Of the same jobs.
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
        self.process = RunnerProcess(self._receive, on_death)
        self.process.send(frame(launch))

    def submit(self, job: Job, encoded: bytes) -> None:
        if self.ever_used and not self.jobs:
            self.waiting_since = time.monotonic()
        self.jobs[job.ticket] = Stage.PREPARING
        self.owners[job.ticket] = JobOwner(job.owner, job.flex)
        self.ever_used = True
        self.suspects.add(job)
        self.process.send(encoded)

    def cancel(self, ticket: str) -> None:
        if ticket in self.jobs:
            self._forget(ticket)
            self.process.send(frame(Cancel(ticket)))

    def lose_jobs(self, reason: str, cause: LossCause) -> list[Event]:
        """A queued job is not blamed for a crash, unless nothing else explains it."""
        jobs, self.jobs, self.owners = self.jobs, {}, {}
        if cause != "crashed":
            return [Lost(ticket, cause, reason) for ticket in jobs]
        running = [ticket for ticket, stage in jobs.items() if stage is not Stage.QUEUED]
        if self.ready and not running:
            running = list(jobs)  # One of them was about to start, and would otherwise be replayed for ever.
        blamed = self.suspects.blame(running)
        return [Lost(ticket, "crashed" if ticket in blamed else "dropped", reason) for ticket in jobs]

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
        """`expected` says that somebody waits for it to be ready, and `flex` that all its work is flex."""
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
            busy=bool(self.jobs) or (expected and not self.ready),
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
        if events:
            self._deliver(events)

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
            was_suspect = event.ticket in self.suspects
            self._forget(event.ticket)
            if was_suspect or not self.jobs:
                self._on_change()

    def _forget(self, ticket: str) -> None:
        del self.jobs[ticket]
        self.suspects.remove(ticket)
        self.note_use(flex=self.owners.pop(ticket).flex)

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
        if replace(heartbeat, step_seconds=before.step_seconds, link_seconds=before.link_seconds) != before:
            self._on_change()
