"""How a request's attempts on one model have failed, and so which hosts to avoid and what to tell the client.

A host that declines is not asked again, unless it said that its reason was temporary. The client hears that
reason only if no other host takes the job.
"""

from msgspec.structs import replace

from hosting.records.models import Request
from inference.events import Declined, Lost
from inference.problems import Problem

MAX_FAILED_ATTEMPTS = 32


class Setbacks:
    def __init__(self, record: Request) -> None:
        self.crashes = 0
        self.declined: dict[str, Declined] = {}  # By host.
        self._record = record
        self._earlier_attempts = len(record.attempts)  # Those on other models.
        self._failed_attempts = 0
        self._may_succeed_later = False  # Some host was only full, or was lost.

    @property
    def are_too_many(self) -> bool:
        return self._failed_attempts >= MAX_FAILED_ATTEMPTS

    @property
    def unable(self) -> dict[str, Declined]:
        """The hosts that have declined for good."""
        return {host: declined for host, declined in self.declined.items() if not declined.temporary}

    def note_decline(self, event: Declined) -> None:
        self.declined[self._record.worker] = event
        self._may_succeed_later |= event.temporary
        self._failed_attempts += 1

    def note_loss(self, event: Lost) -> None:
        self.crashes += event.cause == "crashed"
        self._failed_attempts += event.cause != "evicted"
        self._may_succeed_later = True

    def forget_temporary(self) -> None:
        self.declined = self.unable

    def problem_to_tell(self, refusal: Problem, *, has_begun: bool) -> Problem:
        """When the backend has refused the next attempt, since it has no host left for it."""
        unable = self.unable
        # While a worker may yet serve the request, its client should retry rather than shorten it.
        should_retry = self._may_succeed_later or has_begun or refusal.code == "overloaded"
        if unable and not should_retry:
            return max((each.problem for each in unable.values()), key=_longest_prompt)
        if attempts := self._record.attempts[self._earlier_attempts :]:
            # Whichever was asked last, the reason to tell is that of a worker that may yet serve it.
            told = ([each for each in attempts if each["worker"] not in unable] or attempts)[-1]
            return replace(refusal, message=f"{refusal.message} On {told['worker']}: {told['ended']}")
        return refusal


def _longest_prompt(problem: Problem) -> int:
    return problem.overflow.limit if problem.overflow else -1
