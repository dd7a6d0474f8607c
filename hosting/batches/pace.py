"""How many lines of a batch may be under way: enough that no slot of the fleet waits for the next one."""

import math
import time
from collections.abc import Sequence

from hosting.core.environment import host_settings
from hosting.core.errors import ApiError
from inference.status import HostStatus

LINES_A_SLOT = 2  # One that runs, and one that is checked and ready to follow it.
SHARE_OF_PLACES = 0.25  # Less than a host gives one user's flex work.
OUTSIDE_LINES = 8  # Nothing tells how many an outside service takes, until it refuses one.
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 15


def can_wait_out(error: ApiError) -> bool:
    """A rate limit passes, and workers come back. A spent budget says that it does not."""
    return error.status in (429, 503) and error.headers.get("x-should-retry") != "false"


class Pace:
    def __init__(self) -> None:
        self.obstacle = ""
        self.is_outside = False  # Whether the latest line was for an outside model.
        self._resume_at = 0.0
        self._asked_to_wait_until = 0.0
        self._pause = FIRST_PAUSE_SECONDS
        self._ceiling = math.inf

    def most_lines(self, hosts: Sequence[HostStatus]) -> float:
        if time.monotonic() < max(self._resume_at, self._asked_to_wait_until):
            return 0
        if self.is_outside:
            return min(OUTSIDE_LINES, self._ceiling)
        # A worker may have more slots than this gateway's setting says, which shows in what it runs.
        slots = sum(
            max([host_settings.batch_size, *(each.running for each in host.models)]) for host in hosts
        )
        places = sum(host.max_jobs for host in hosts)
        return max(1, min(LINES_A_SLOT * slots, SHARE_OF_PLACES * places, self._ceiling))

    def note_answer(self) -> None:
        self.obstacle, self._resume_at, self._pause = "", 0, FIRST_PAUSE_SECONDS
        self._ceiling += 2

    def note_refusal(self, error: ApiError) -> None:
        """By admission, which leaves no record, so that asking again soon costs little."""
        self.obstacle = error.message
        self._resume_at = time.monotonic() + FIRST_PAUSE_SECONDS

    def note_outage(self, error: ApiError, running: int) -> None:
        """Each try that no host takes leaves a failed record, so one line probes, ever more rarely."""
        self.obstacle, self._ceiling = error.message, max(1, running)
        self._asked_to_wait_until = max(
            self._asked_to_wait_until, time.monotonic() + (error.retry_after or 0)
        )
        if (now := time.monotonic()) >= self._resume_at:
            self._resume_at = now + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
