"""Finds the job that kills a runner, without making the others wait.

A runner that dies cannot say which job killed it, so every job that it was working on becomes a suspect. A
replay repeats the step that failed, so the culprit nearly always crashes again within its first few tokens.

- A job is on trial until it has written a few tokens in this runner.
- Suspects stand trial one at a time. Those that have passed carry on together.
- A suspect that has passed is not blamed for a crash while another job is on trial.
- A job that may fail at its next crash shares the runner with no other suspect. This catches a culprit that
  passes its trials.
- A job that is no suspect never waits for any of this.
"""

from collections.abc import Collection

from inference.jobs import MAX_CRASHES, Job

TRIAL_TOKENS = 8


class Suspects:
    """Of one runner."""

    def __init__(self) -> None:
        self.on_trial: dict[str, int] = {}  # How many more tokens each job must write, by ticket.
        self._suspects: dict[str, Job] = {}

    def __contains__(self, ticket: str) -> bool:
        return ticket in self._suspects

    def may_enter(self, job: Job) -> bool:
        if not job.crashes:
            return True
        # Flex work may be paused for ever, so nothing else waits for it.
        others = [other for other in self._suspects.values() if job.flex or not other.flex]
        return not any(
            other.ticket in self.on_trial or max(job.crashes, other.crashes) >= MAX_CRASHES - 1
            for other in others
        )

    def add(self, job: Job) -> None:
        self.on_trial[job.ticket] = TRIAL_TOKENS * job.choices
        if job.crashes:
            self._suspects[job.ticket] = job

    def remove(self, ticket: str) -> None:
        self.on_trial.pop(ticket, None)
        self._suspects.pop(ticket, None)

    def count(self, ticket: str, tokens: int) -> bool:
        """Notes the progress of a job on trial. Returns whether that has made way for another suspect."""
        self.on_trial[ticket] -= tokens
        if self.on_trial[ticket] > 0:
            return False
        del self.on_trial[ticket]
        return ticket in self._suspects

    def blame(self, running: Collection[str]) -> set[str]:
        if not any(ticket in self.on_trial for ticket in running):
            return set(running)
        return {ticket for ticket in running if ticket in self.on_trial or ticket not in self._suspects}
