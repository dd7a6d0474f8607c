"""The leading rank's loop: the ordinary engine, with as many steps in flight as the pipeline has stages."""

import math
import time
from collections import deque
from collections.abc import Collection
from typing import Any

from inference.pipe import Allowance
from inference.runner.decoding.batch import Batch, InFlight
from inference.runner.decoding.prefill import Chunk
from inference.runner.engine import Engine
from inference.runner.split.follower import REST_SECONDS
from inference.runner.split.leader import LeadingExecutor
from inference.runner.split.link import Arrival

SHARE_MEMORY_SECONDS = 1.0  # While busy, and if nothing has changed.


class SplitBatch(Batch):
    """A row's next step cannot start before its token is back, so it does not run ahead.

    The rows are dealt into groups instead, and each stage works on a different one. Chunks of a prompt need
    no token, so they follow each other down the pipeline.
    """

    _executor: LeadingExecutor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._flights: deque[InFlight] = deque()

    def step(self, chunks: list[Chunk]) -> None:
        stages = self._executor.stages
        busy = {sequence for flight in self._flights for sequence in flight.parts}
        free = [each for each in self._sequences if each not in busy]
        size = math.ceil(len(self._sequences) / stages)
        if latest := self._start(free[:size], chunks):
            self._flights.append(latest)
            self._keep(chunks, latest.step)
            self._executor.tidy()
        has_more = len(free) > size or bool(self._prefill)
        if self._flights and not (latest and has_more and len(self._flights) < stages):
            self._land()
        self._executor.tidy()

    def drain(self) -> None:
        while self._flights:
            self._land()

    def _in_flight(self) -> Collection[InFlight]:
        return self._flights

    def _land(self) -> None:
        flight = self._flights.popleft()
        self._executor.wait(flight.step)
        self._draw(flight)
        self._finish(flight)
        self._executor.retire(flight.step)
        for sequence in flight.parts:  # Whoever has waited longest is in the next group.
            self._sequences[sequence] = self._sequences.pop(sequence)


class SplitEngine(Engine):
    """It may use only as much memory as every rank has room for, and each rank's host decides that.

    The question goes round the ring between two steps, and the answer is read once a later step is back. So
    asking does not empty the pipeline. Only one question is out at a time.
    """

    _executor: LeadingExecutor
    batch_class = SplitBatch

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._room = Allowance(0, 0)
        self._shared = 0, 0, 0
        self._shared_at = 0.0
        self._answer: Arrival | None = None
        self._hear(self._executor.share_memory(*self._shared, rests=False))

    def turn(self) -> None:
        rests = self.is_idle and not self._inbox.has_news
        executor, scheduler, now = self._executor, self._scheduler, time.monotonic()
        wanted = max(scheduler.wanted_bytes - self._model.weights_bytes, 0)
        demand = self._vitals.load.running, scheduler.kv_bytes, wanted
        self._vitals.step_began = now
        if not self._answer and (
            rests or demand != self._shared or now > self._shared_at + SHARE_MEMORY_SECONDS
        ):
            self._answer = executor.share_memory(*demand, rests=rests)
            self._shared, self._shared_at = demand, now
        # A tensor split's sums would take the answer for their own.
        if self._answer and (rests or executor.stages == 1 or executor.link.has_come(self._answer)):
            self._hear(self._answer)
        self._vitals.step_began = None
        if rests:
            self._inbox.wait_for_news(REST_SECONDS)
        else:
            super().turn()

    def _hear(self, answer: Arrival) -> None:
        room, ceiling, all_go_on = self._executor.link.numbers(answer)
        self._answer = None
        if not all_go_on:
            self._inbox.stop()
        elif Allowance(room, ceiling) != self._room:
            self._room = Allowance(room, ceiling)
            self._inbox.allow(self._inbox.next_allowance(None))

    def _usable(self, allowance: Allowance) -> Allowance:
        weights = self._model.weights_bytes
        return Allowance(
            min(allowance.bytes, weights + self._room.bytes),
            min(allowance.ceiling, weights + self._room.ceiling),
        )
