"""Where the other threads leave work for the batch loop."""

import threading
import time
from typing import Any, NamedTuple

from inference.jobs import Job
from inference.pipe import Allowance
from inference.runner.models.checkpoint import Checkpoint

Request = Any  # A checked job, in the form that this runner's engine takes. It has a `ticket`.

# An ordinary job is checked well within this. Flex work does not stand still for one that takes longer.
CHECK_PATIENCE_SECONDS = 0.1


class Updates(NamedTuple):
    requests: list[Request]
    cancelled: list[str]
    allowance: Allowance
    adapters: dict[int, Checkpoint]  # All that are wanted, by seat.


class Inbox:
    """Holds a job from its arrival until the loop takes it, so that a Cancel finds it at any stage."""

    def __init__(self) -> None:
        self.has_news = False  # Read without the lock, once a step.
        self.is_stopped = False
        self.ended_caches: set[str] = set()  # It only grows, and is read without the lock.
        self._changed = threading.Condition()
        self._unchecked: dict[str, Job] = {}
        self._accepted: dict[str, Request] = {}
        self._cancelled: list[str] = []
        self._allowance: Allowance | None = None
        self._adapters: dict[int, Checkpoint] = {}
        self._expected: tuple[str, float] = ("", 0)  # The latest job that is not flex, and until when.

    def __len__(self) -> int:
        return len(self._unchecked) + len(self._accepted)

    def hold(self, job: Job) -> None:
        with self._changed:
            self._unchecked[job.ticket] = job
            if not job.flex:
                self._expected = job.ticket, time.monotonic() + CHECK_PATIENCE_SECONDS

    @property
    def expects_standard_job(self) -> bool:
        """Whether one that is not flex has just come, and is being checked."""
        ticket, until = self._expected
        return ticket in self._unchecked and time.monotonic() < until

    def wait_for_standard_job(self) -> None:
        """Returns at any news too, since that may be an earlier such job."""
        with self._changed:
            while self.expects_standard_job and not self.has_news:
                self._changed.wait(self._expected[1] - time.monotonic())

    def unchecked(self, ticket: str) -> Job | None:
        """The job, unless it has been cancelled."""
        return self._unchecked.get(ticket)

    def accept(self, request: Request) -> None:
        with self._changed:
            if self._unchecked.pop(request.ticket, None):
                self._accepted[request.ticket] = request
                self._announce()

    def cancel(self, ticket: str) -> None:
        with self._changed:
            if not (self._unchecked.pop(ticket, None) or self._accepted.pop(ticket, None)):
                self._cancelled.append(ticket)
                self._announce()
            self._changed.notify()

    def allow(self, allowance: Allowance) -> None:
        with self._changed:
            self._allowance = allowance
            self._announce()

    def end_caches(self, holders: frozenset[str]) -> None:
        with self._changed:
            self.ended_caches.update(holders)
            self._announce()

    def wake(self) -> None:
        """For work that is left somewhere else."""
        with self._changed:
            self._announce()

    def set_adapter(self, seat: int, checkpoint: Checkpoint | None) -> None:
        with self._changed:
            others = {each: wanted for each, wanted in self._adapters.items() if each != seat}
            self._adapters = others | {seat: checkpoint} if checkpoint else others
            self._announce()

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._announce()

    def next_allowance(self, known: Allowance | None) -> Allowance:
        """Waits for an allowance other than the known one, and leaves all news in place."""
        with self._changed:
            while self._allowance is None or self._allowance == known:
                self._changed.wait()
            return self._allowance

    def wait_for_news(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.has_news, seconds)

    def take(self) -> Updates:
        """Waits until there is news."""
        with self._changed:
            while self._allowance is None or not self.has_news:
                self._changed.wait()
            updates = Updates(list(self._accepted.values()), self._cancelled, self._allowance, self._adapters)
            self._accepted, self._cancelled, self.has_news = {}, [], False
            return updates

    def _announce(self) -> None:
        self.has_news = True
        self._changed.notify()
