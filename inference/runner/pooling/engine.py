"""The loop of an embedding model or reranker: take the updates, choose a round of rows, and read them.

Nothing waits to fill a batch: a round takes what came during the one before. Rounds are sized by the clock,
so whoever comes next waits a fraction of a second on any device. Flex jobs get the rounds that nobody else
wants. The memory that a pass needs is counted as a text model's KV is, within the host's allowance.
"""

import time
from bisect import bisect_right
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from inference.events import Done, Event, Output, Outputs, Started
from inference.pipe import Allowance, Report
from inference.problems import DeclinedError, JobError
from inference.runner.models.weights import on_cpu
from inference.runner.pooling.request import PoolingRequest, place_of, too_long
from inference.runner.pooling.rounds import Taken, into_passes, take_round
from inference.runner.process.channel import Send
from inference.runner.process.inbox import Inbox
from inference.runner.process.intake import failure
from inference.runner.process.vitals import Load, Vitals
from inference.runner.scheduling.fairness import FairQueue

if TYPE_CHECKING:
    from inference.runner.pooling.model import PoolingModel

ROUND_SECONDS = 0.2
FEWEST_ROUND_TOKENS = 512  # Below this, most of a round would go to reading the weights.
MOST_ROUND_TOKENS = 16_384
# What one more pass costs, in tokens of padding. A GPU is hardly busier with many rows than with one.
CPU_PASS_TOKENS = 32
GPU_PASS_TOKENS = 512


class PoolingEngine:
    def __init__(
        self, model: "PoolingModel", max_length: int, inbox: Inbox, vitals: Vitals, send: Send
    ) -> None:
        self._model = model
        self._max_length = max_length
        self._inbox = inbox
        self._vitals = vitals
        self._send = send
        self._standard, self._flex = FairQueue[PoolingRequest](), FairQueue[PoolingRequest]()
        self._jobs: dict[str, PoolingRequest] = {}  # Unfinished, by ticket.
        self._allowance = Allowance(0, 0)
        self._round_tokens = FEWEST_ROUND_TOKENS
        self._pass_tokens = CPU_PASS_TOKENS if on_cpu() else GPU_PASS_TOKENS
        self.is_idle = True  # Nothing can happen until there is news.

    def turn(self) -> None:
        if self.is_idle or self._inbox.has_news:
            self._update()
        room = self._allowance.bytes - self._model.weights_bytes
        wanted = self._wanted_bytes()
        taken = take_round(self._standard or self._flex, self._round_tokens, self._longest_in(room))
        passes = into_passes(
            taken, self._pass_tokens, lambda *shape: self._model.scratch_bytes(*shape) <= room
        )
        self._report(passes, wanted)
        self.is_idle = not passes
        began = time.monotonic()
        for rows in passes:
            self._read([each for each in rows if each.request.ticket in self._jobs])
        self._pace(sum(each.row.length for each in taken), time.monotonic() - began)

    def close(self) -> None:
        """It has nothing to save."""

    def _update(self) -> None:
        updates = self._inbox.take()
        for ticket in updates.cancelled:
            self._drop(ticket)
        ceiling_fell = updates.allowance.ceiling < self._allowance.ceiling
        self._allowance = updates.allowance
        for request in updates.requests:
            self._jobs[request.ticket] = request
            self._queue(request).add(request)
        longest = self._longest_in(self._allowance.ceiling - self._model.weights_bytes)
        for request in list(self._jobs.values()) if ceiling_fell else updates.requests:
            if (row := request.rows[-1]).length > longest:
                place = place_of(request.job.input, row.index_in_job)
                hint = "Split it, or have an admin raise RUSSET_MEMORY_GB."
                why = " in this host's memory"
                self._fail(request, too_long(place, row.length, longest, hint, why, DeclinedError))

    def _read(self, rows: list[Taken]) -> None:
        if not rows:
            return
        requests = dict.fromkeys(each.request for each in rows)
        # Should these texts kill the runner, the host must know that they were being read.
        if starting := [request for request in requests if not request.started]:
            self._send(Report([Started(request.ticket, 0) for request in starting]))
        for request in starting:
            request.started = True
        self._vitals.step_began = time.monotonic()
        try:
            values = self._model.run([each.row for each in rows])
        except BaseException as error:
            for request in requests:
                self._fail(request, error)
            return
        finally:
            self._vitals.step_began = None
        outputs: dict[PoolingRequest, list[Output]] = defaultdict(list)
        for (request, row), vector in zip(rows, values, strict=True):
            if np.isfinite(vector).all():
                finished = self._model.finish(vector, request.dimensions)
                outputs[request].append(Output(row.index_in_job, finished, row.truncated))
            else:
                message = (
                    f"The model overflowed on text {row.index_in_job}. Use weights in bfloat16 or float32."
                )
                self._fail(request, JobError("internal", message))
        self._answer(outputs)

    def _answer(self, outputs: dict[PoolingRequest, list[Output]]) -> None:
        events: list[Event] = []
        for request, own in outputs.items():
            if request.ticket in self._jobs:
                events.append(Outputs(request.ticket, tuple(own)))
                request.unanswered -= len(own)
                if not request.unanswered:
                    events.append(Done(self._jobs.pop(request.ticket).ticket))
        self._send(Report(events))

    def _fail(self, request: PoolingRequest, error: BaseException) -> None:
        if request.ticket in self._jobs:
            self._send(Report([failure(request.ticket, error)]))
            self._drop(request.ticket)

    def _drop(self, ticket: str) -> None:
        if (request := self._jobs.pop(ticket, None)) and request.rows:
            self._queue(request).remove(request, waiting=True)

    def _queue(self, request: PoolingRequest) -> FairQueue[PoolingRequest]:
        return self._flex if request.job.flex else self._standard

    def _longest_in(self, room: int) -> int:
        lengths = range(1, self._max_length + 1)
        return bisect_right(lengths, room, key=lambda length: self._model.scratch_bytes(1, length))

    def _wanted_bytes(self) -> int:
        """The allowance in which no row would wait and a round could be one pass, or 0 if it has that."""
        served = [each for each in self._jobs.values() if not (each.job.flex and self._standard)]
        if not served:
            return 0
        longest = max(request.rows[-1].length for request in served)
        rows = max(min(self._round_tokens, sum(request.tokens for request in served)) // longest, 1)
        wanted = self._model.weights_bytes + self._model.scratch_bytes(rows, longest)
        wanted = min(wanted, self._allowance.ceiling)
        return wanted if wanted > self._allowance.bytes else 0

    def _report(self, passes: list[list[Taken]], wanted: int) -> None:
        running = {each.request for rows in passes for each in rows}
        scratch = max(
            (self._model.scratch_bytes(len(rows), rows[-1].row.length) for rows in passes), default=0
        )
        flex = scratch if any(request.job.flex for request in running) else 0
        self._vitals.load = Load(len(running), len(self._jobs) - len(running), scratch, flex_bytes=flex)
        self._vitals.report_memory(self._allowance.bytes, wanted)

    def _pace(self, tokens: int, seconds: float) -> None:
        if 2 * tokens >= self._round_tokens:  # A round that is nearly empty tells little of a full one.
            fitting = int(tokens * ROUND_SECONDS / seconds)
            self._round_tokens = max(
                min(fitting, 2 * self._round_tokens, MOST_ROUND_TOKENS), FEWEST_ROUND_TOKENS
            )
