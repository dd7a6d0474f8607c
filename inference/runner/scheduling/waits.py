"""Tells jobs what they wait for in the runner. A queued job that is told nothing waits for a slot."""

from collections.abc import Iterator, Mapping

from inference.events import WaitCause, Waiting
from inference.runner.decoding.sequence import Sequence
from inference.runner.scheduling.scheduler import Scheduler


class Waits:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._told: dict[str, WaitCause] = {}  # By ticket.

    def changes(self, jobs: Mapping[str, list[Sequence]]) -> Iterator[Waiting]:
        """Call after the scheduler has planned a step. `jobs` has the unfinished sequences, by ticket."""
        scheduler = self._scheduler
        if not scheduler.has_reviewed:
            return
        told, self._told = self._told, {}
        for ticket, sequences in jobs.items():
            cause: WaitCause | None = None
            if not any(each in scheduler.running for each in sequences):
                is_paused = sequences[0].request.started
                cause = "paused" if is_paused else "memory" if scheduler.lacks_memory else None
            if cause:
                self._told[ticket] = cause
            # The pause of a reply ends with its next token, since it may have to read its prompt again first.
            is_writing = not cause and told.get(ticket) == "paused" and sequences[0].generated
            if cause != told.get(ticket) and not is_writing:
                yield Waiting(ticket, cause)
