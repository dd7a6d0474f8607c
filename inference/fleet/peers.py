"""What a gateway knows of one worker process, and of the attempts that it has sent there."""

import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field

from inference.desired import DesiredState
from inference.fleet.demand import Demand
from inference.fleet.holdings import KnownHoldings, count_down
from inference.fleet.messages import Heartbeat
from inference.fleet.registry import Member
from inference.fleet.routing import Candidate
from inference.jobs import Job


@dataclass(slots=True, eq=False)
class Peer:
    member: Member
    heartbeat: Heartbeat
    heard_at: float = field(default_factory=time.monotonic)
    silent: bool = False  # It left a ticket unanswered, and has had no heartbeat since.
    departed: bool = False
    open_jobs: Counter[str] = field(default_factory=Counter)  # This gateway's, by model.
    open_flex_jobs: int = 0
    sent_tokens: int = 0  # Of the prompts sent since its heartbeat, but for flex ones.
    holdings: KnownHoldings = field(default_factory=KnownHoldings)
    desired: DesiredState | None = None  # The latest that it was sent.
    desired_sent_at: float = 0.0
    # Its queue is first in, first out. These say how far it has come, and when.
    tasks_sent: int = 0
    tasks_taken: int = 0
    took_task_at: float = 0.0

    def update(self, member: Member, heartbeat: Heartbeat) -> None:
        """The gate gives the same `member` until a new heartbeat has opened."""
        self.heartbeat = heartbeat
        if member is not self.member:
            self.member = member
            self.heard_at, self.silent = time.monotonic(), False
            self.sent_tokens = 0

    def candidate(self, gateway: str, overdue_before: float) -> Candidate:
        """A gateway's own count of its jobs is fresher than any heartbeat."""
        status = self.heartbeat.status
        jobs = max(0, status.jobs - self.heartbeat.held.get(gateway, 0)) + self.open_jobs.total()
        flex_jobs = min(max(status.flex_jobs, self.open_flex_jobs), jobs)
        overdue = self.heard_at < overdue_before
        return Candidate(
            status,
            jobs,
            self.open_jobs,
            overdue,
            self.silent,
            flex_jobs,
            self.sent_tokens,
            self.holdings,
            self.holdings.speeds,
        )


@dataclass(slots=True, eq=False)
class Attempt:
    peer: Peer
    job: Job
    publication: Future[None]
    demand: Demand
    place: int = field(init=False)  # In the worker's queue.
    heard_at: float = field(default_factory=time.monotonic)
    events: int = 0

    def __post_init__(self) -> None:
        self.peer.open_jobs[self.job.model.name] += 1
        self.peer.open_flex_jobs += self.demand.flex
        self.peer.sent_tokens += 0 if self.demand.flex else self.demand.tokens
        self.peer.holdings.sent.update(self.job.marks)
        self.peer.tasks_sent += 1
        self.place = self.peer.tasks_sent

    def hear(self, now: float) -> None:
        self.heard_at = now
        if self.place > self.peer.tasks_taken:
            self.peer.tasks_taken, self.peer.took_task_at = self.place, now

    def last_sign_of_life(self, tasks_due_at: float) -> float:
        """A task that waits behind others is not lost while they are being taken, nor before it is due."""
        is_queued = self.place > self.peer.tasks_taken
        return max(self.heard_at, self.peer.took_task_at, tasks_due_at) if is_queued else self.heard_at

    def close(self) -> None:
        self.publication.cancel()
        self.peer.open_jobs -= Counter([self.job.model.name])
        self.peer.open_flex_jobs -= self.demand.flex
        count_down(self.peer.holdings.sent, self.job.marks)
