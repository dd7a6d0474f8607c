"""One registration's place in a runner. Registrations with the same base share a runner, a seat each.

- A seat has its own state, jobs, revision and error. The runner's memory and its death are common to all.
- The registration that a runner was launched with needs no more. Any other is announced to the runner, and
  gets jobs once the runner has said that it is ready.
- The seats' statuses add up to the runner's. One reports the base, the KV and the prefix cache, and each of
  the others only its adapter.
"""

import time
from collections.abc import Callable, Sequence
from itertools import count

from msgspec.structs import replace

from inference.events import Event
from inference.host.job_limits import JobOwner
from inference.host.watchdog import LOAD_SECONDS
from inference.jobs import ModelSpec
from inference.pipe import RunnerHeartbeat, SeatReport
from inference.status import ModelStatus

Sift = Callable[[Sequence[Event]], Sequence[Event]]

# What the runner says of each seat. The rest of a status is the same for all.
OWN_FIELDS = ("name", "revision", "tool_format", "tool_warning", "context_length", "reasons")
_numbers = count()


class Seat:
    def __init__(self, spec: ModelSpec, sift: Sift, on_death: Callable[[str], None]) -> None:
        """`sift` may take events out before they are delivered."""
        self.spec = spec
        self.sift = sift
        self.on_death = on_death
        self.number = next(_numbers)
        self.owners: dict[str, JobOwner] = {}  # Of its jobs, by ticket.
        self.has_joined = False  # It is not the registration that the runner was launched with.
        self.ready = False
        self.ever_used = False
        self.used_at = self._moved_at = time.monotonic()
        self._progress: object = None

    def note(self, heartbeat: RunnerHeartbeat) -> bool:
        """Returns whether it has just become ready."""
        if self.ready:
            return False
        progress = heartbeat.status.state, heartbeat.seats.get(self.number)
        if progress != self._progress or heartbeat.status.state != "ready":
            self._progress, self._moved_at = progress, time.monotonic()
        if self.status(heartbeat).state == "ready":
            self.ready, self.used_at = True, time.monotonic()
        return self.ready

    def report(self, heartbeat: RunnerHeartbeat) -> SeatReport:
        """A seat whose files never come fails alone, since the watchdog sees a runner that is well."""
        starting = SeatReport(ModelStatus(name=self.spec.name, state="starting"))
        report = heartbeat.seats.get(self.number, starting)
        is_fetching = self.has_joined and report.status.state in ("starting", "downloading")
        if is_fetching and time.monotonic() - self._moved_at > LOAD_SECONDS:
            error = f"It stalled: {report.status.state} for {LOAD_SECONDS:g} s."
            return SeatReport(replace(report.status, state="failed", error=error))
        return report

    def status(self, heartbeat: RunnerHeartbeat) -> ModelStatus:
        """Its memory and its counts of jobs are still the whole runner's."""
        common, own = heartbeat.status, self.report(heartbeat).status
        if not self.has_joined:
            return common
        status = replace(common, **{field: getattr(own, field) for field in OWN_FIELDS})
        if own.state == "downloading" and common.state != "failed":
            progress = {"downloaded_bytes": own.downloaded_bytes, "download_bytes": own.download_bytes}
            return replace(status, state=own.state, **progress)
        if own.state == "failed" or common.state == "ready":
            is_short = own.state == "loading" and heartbeat.wanted_bytes
            return replace(status, state="waiting" if is_short else own.state, error=own.error)
        return status


def share_of(seat: Seat, seats: Sequence[Seat], heartbeat: RunnerHeartbeat, running: int) -> ModelStatus:
    """The status of one of a runner's seats. So many of its jobs have started."""
    status = seat.status(heartbeat)
    if len(seats) <= 1:
        return status
    status = replace(status, running=running, waiting=max(len(seat.owners) - running, 0))
    own, *adapters = (each.report(heartbeat).status.weights_bytes * each.ready for each in (seat, *seats))
    base_bytes = max(status.weights_bytes - sum(adapters), 0)
    bearer = min(seats, key=lambda each: (not each.ready, bool(each.spec.adapter)))
    if seat is bearer:
        return replace(status, weights_bytes=base_bytes + own)
    memory = {"kv_bytes": 0, "cache_bytes": 0, "flex_bytes": 0}
    return replace(status, weights_bytes=own, shared_bytes=base_bytes, shared_with=bearer.spec.name, **memory)
