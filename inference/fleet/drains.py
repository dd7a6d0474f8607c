"""Workers that an admin has drained. Only gateways act on a drain, and the worker is never told.

Such a worker gets no new job. Those that it has get a while to finish, and then move if another worker can
take them. That one may still decline, say for another revision of the model, so a job that was moved may come
back as a last resort, and is then left to finish. A drain thus never fails a reply.
"""

import time
from collections.abc import Sequence

import msgspec

from inference.fleet.demand import demand_of
from inference.fleet.routing import Candidate, costs_for
from inference.jobs import Job
from inference.problems import JobError
from inference.status import HostStatus


class Drains:
    def __init__(self, grace_seconds: float) -> None:
        self.names: frozenset[str] = frozenset()  # Replaced from any thread.
        self._grace_seconds = grace_seconds
        self._move_at: dict[str, float] = {}
        self._moved: dict[str, str] = {}  # The worker that each job was moved from, by the job's id.

    def marked(self, status: HostStatus) -> HostStatus:
        return msgspec.structs.replace(status, drained=True) if status.name in self.names else status

    def origin(self, job: Job) -> str | None:
        return self._moved.get(job.id)

    def overdue(self) -> set[str]:
        """The workers whose time to finish has passed. It counts from the first call after the drain."""
        now = time.monotonic()
        self._move_at = {name: self._move_at.get(name, now + self._grace_seconds) for name in self.names}
        self._moved = {job: name for job, name in self._moved.items() if name in self._move_at}
        return {name for name, move_at in self._move_at.items() if move_at <= now}

    def move(self, job: Job, worker: str, candidates: Sequence[Candidate]) -> bool:
        """Whether the job should leave the worker now. If so, that is noted."""
        if self.origin(job) == worker:
            return False
        try:
            costs_for(job, demand_of(job), candidates)
        except JobError:
            return False
        self._moved[job.id] = worker
        return True
