"""Tells a runner that is stuck from one that is only slow.

Silence alone proves nothing, since a library may hold the interpreter's lock for seconds. A runner is frozen
when it is silent and uses no CPU either. One that still works is given much longer, by a limit for each kind
of work: a step, a prompt, or a stage of its load.
"""

from collections.abc import Hashable
from typing import NamedTuple

import psutil

from inference.pipe import RunnerHeartbeat

TICK_SECONDS = 0.5
FREEZE_SECONDS = 5
BLOCKED_LOAD_SECONDS = 60  # A slow disk, or macOS checking a new library, holds up an import without CPU use.
PREPARE_SECONDS = 60  # For one prompt, unless the stall limit is longer.
LOAD_SECONDS = 900  # For one stage of a load, or for more bytes of a download.


class Activity(NamedTuple):
    cpu_seconds: float = 0
    halted: bool = False  # Stopped by a signal, or dead.


def activity_of(pid: int | None) -> Activity:
    if pid is None:
        return Activity()
    try:
        process = psutil.Process(pid)
        return Activity(
            sum(process.cpu_times()), process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        )
    except psutil.Error:
        return Activity(halted=True)


class Watchdog:
    """Counts time in ticks, so that a pause of the host itself, or a Mac's sleep, is held against nobody."""

    def __init__(self, stall_seconds: float, freeze_seconds: float | None = None) -> None:
        self._freeze_seconds = freeze_seconds or FREEZE_SECONDS
        self._stall_seconds = stall_seconds
        self._silent = Unchanged()
        self._inert = Unchanged()
        self._stage = Unchanged()
        self._prompt = Unchanged()

    def tick(
        self, heartbeat: RunnerHeartbeat, reads: int, activity: Activity, preparing: str | None
    ) -> str | None:
        """What is wrong, if anything.

        `reads` counts all that was heard from the runner, and `preparing` is its oldest job not yet accepted.
        """
        status = heartbeat.status
        silent = self._silent.seconds(reads)
        inert = self._inert.seconds((reads, activity.cpu_seconds))
        in_stage = self._stage.seconds((status.state, status.downloaded_bytes))
        on_prompt = self._prompt.seconds((status.state, preparing))
        should_be_active = status.state == "ready" or activity.halted
        if inert >= (self._freeze_seconds if should_be_active else BLOCKED_LOAD_SECONDS):
            return f"froze: no word and no CPU use for {inert:.0f} s"
        if heartbeat.step_seconds > self._stall_seconds:
            return f"stalled: one step took over {self._stall_seconds:g} s"
        if status.state not in ("waiting", "ready"):
            return f"stalled: {status.state} for {in_stage:.0f} s" if in_stage >= LOAD_SECONDS else None
        if silent >= self._stall_seconds + FREEZE_SECONDS:
            return f"stalled: no word for {silent:.0f} s"
        if preparing and on_prompt >= max(self._stall_seconds, PREPARE_SECONDS):
            return f"stalled: {on_prompt:.0f} s on one prompt"
        return None


class Unchanged:
    """For how long a value, seen once a tick, has been the same."""

    def __init__(self) -> None:
        self._value: Hashable = None
        self._ticks = 0

    def seconds(self, value: Hashable) -> float:
        self._ticks = self._ticks + 1 if value == self._value else 0
        self._value = value
        return self._ticks * TICK_SECONDS
