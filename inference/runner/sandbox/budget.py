"""Runs a call in the sandbox, and kills it once it has used too much time or memory.

The calling thread is the watchdog. It measures the child only while it waits, which a quick call spares.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from inference.runner.sandbox.children import Child, borrowed

ResultT = TypeVar("ResultT")

MAX_BYTES = 512 * 2**20
MAX_JOB_SECONDS = 8  # By the clock, for all of a job's calls: a busy machine gives little processor time.
WATCH_SECONDS = 0.01
LONGEST_GAP_SECONDS = 0.25  # A longer one between two looks was a pause of the runner, or a Mac's sleep.


class Exhausted(Exception):
    """The work was stopped. The message, such as "over 3 s", says what it needed."""

    def __init__(self, need: str, *, would_recur: bool = True) -> None:
        super().__init__(need)
        self.would_recur = would_recur


@dataclass
class _Job:
    is_wanted: Callable[[], object] = lambda: True
    seconds: float = 0


_job: ContextVar[_Job] = ContextVar("job")


@contextlib.contextmanager
def for_job(is_wanted: Callable[[], object]) -> Iterator[None]:
    """The calls within the block share one clock, and stop as soon as the job is not wanted."""
    token = _job.set(_Job(is_wanted))
    try:
        yield
    finally:
        _job.reset(token)


class CpuBudget:
    """Processor time, which any number of calls share.

    Work that may rightly take longer than the job's clock allows has its `own_clock`, of so many seconds.
    """

    def __init__(self, seconds: float, *, own_clock: float | None = None) -> None:
        self._seconds = self._left = seconds
        job = _job.get(_Job())
        self._job = _Job(job.is_wanted) if own_clock else job
        self._own_clock = own_clock

    def run(self, function: Callable[..., ResultT], *arguments: Any) -> ResultT:
        """As `function(*arguments)`, or raises Exhausted. All that goes in or comes out must pickle."""
        result: ResultT
        with borrowed() as child:
            cpu_before = child.reported_seconds
            try:
                child.connection.send((function, arguments))
                self._watch(child, cpu_before)
                result, error, child.reported_seconds = child.connection.recv()
            except (EOFError, ConnectionError):  # A stack overflow in llguidance, or the kernel's doing.
                raise Exhausted("more than the server can give", would_recur=False) from None
            self._left -= child.reported_seconds - cpu_before
        if error:
            raise error
        return result

    def _watch(self, child: Child, cpu_before: float) -> None:
        """Returns once the answer is coming."""
        job, spent, clock = self._job, 0.0, self._own_clock or MAX_JOB_SECONDS
        while True:
            if not job.is_wanted():
                raise Exhausted("longer than its client stayed", would_recur=False)
            if spent > self._left:
                raise Exhausted(f"over {self._seconds:g} s")
            if job.seconds > clock:
                raise Exhausted(f"over {clock:g} s", would_recur=False)
            began = time.monotonic()
            answered = child.connection.poll(WATCH_SECONDS)
            job.seconds += min(time.monotonic() - began, LONGEST_GAP_SECONDS)
            if answered:
                return
            if child.memory() > MAX_BYTES:
                raise Exhausted(f"over {MAX_BYTES // 2**20} MiB of memory")
            spent = child.cpu_seconds() - cpu_before
