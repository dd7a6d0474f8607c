"""One admitted request on its way: dispatched, dispatched again when an attempt fails, and ended once.

The backend's events come in through `handle`, and the transport takes steps out through `read`. Both run on
the event loop, so nothing here needs a lock. These hold:

- At most one attempt is under way. Each has its own ticket, and events under any other are ignored, which
  fences off a worker that was given up for lost.
- The backend delivers an attempt's events in order and without gaps, or else ends it with Lost.
- The next attempt carries all that was delivered, so the client sees one unbroken reply.
- A reply that outgrows its host's memory moves to a host with more. Its last step is held back meanwhile, and
  ends the reply only if no such host takes it.
- An event that would pass the request's reservation waits, with all after it, until more is reserved. If that
  takes more than one try, the attempt is withdrawn meanwhile.
- Until its first token, and until a stream has named its model, a request may move to a fallback. All that
  was learned of the model before is then forgotten.
- A dearer fallback is asked only once its cost is reserved, since a service charges for what it is sent.
- An outside model's reply cannot be replayed, so its attempt is never withdrawn to be carried on later.
- Every ending goes through `_end`, and the first one wins.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

import msgspec

from hosting.core.database import request_threads
from hosting.core.environment import gateway_settings
from hosting.core.errors import DATABASE_AWAY, ApiError, as_api_error
from hosting.gateway.admission import Admitted
from hosting.gateway.fallback import Fallbacks
from hosting.gateway.reading import Reading
from hosting.gateway.reservations import Reservation
from hosting.gateway.setbacks import Setbacks
from hosting.gateway.stopwatch import Stopwatch
from hosting.gateway.unread import UnreadSteps
from hosting.records.budgets import Amount
from hosting.records.closing import Used
from hosting.records.models import REVISION_LENGTH, Request, storable
from inference.backend import Backend
from inference.events import (
    Accepted,
    Declined,
    Done,
    Echo,
    Event,
    Failed,
    Lost,
    Outputs,
    PromptScores,
    Started,
    Step,
    Usage,
)
from inference.jobs import MAX_CRASHES, Job
from inference.problems import JobError, Problem
from inference.upstream.backend import Upstreams

RETRY_SECONDS = 0.25
RESERVE_AGAIN_SECONDS = 1
OUT_OF_MEMORY = "The reply was cut short, since no worker had the memory for more of it."

Status = Request.Status


class Generation:
    def __init__(
        self,
        admitted: Admitted,
        backend: Backend,
        upstreams: Upstreams,
        on_end: Callable[["Generation"], None],
    ) -> None:
        self.admitted = admitted
        self.record = admitted.record
        self.reply = admitted.reply
        self.ended = False
        self.error: ApiError | None = None
        self.recorded = asyncio.Event()
        self.fallbacks = Fallbacks(admitted.routes)
        self.reading = Reading()
        self._backend = backend
        self._upstreams = upstreams
        self._on_end = on_end
        self._began = time.monotonic()
        self._stopwatch = Stopwatch(self._elapsed_ms, flex=admitted.job.flex)
        self._ticket: str | None = None  # Of the attempt that is under way.
        self._cut: Step | None = None  # Held back, while a host with more memory is tried.
        self._outgrown_host = ""
        self._retry: asyncio.TimerHandle | None = None
        self._busy_timer: asyncio.TimerHandle | None = None
        self._reservation = admitted.reservation
        self._reserving: asyncio.Task[None] | None = None
        self._unreserved: list[Event] = []
        self._unread = UnreadSteps()

    @property
    def cancelled(self) -> bool:
        return self.record.status == Status.CANCELLED

    @property
    def used(self) -> Used:
        """A prompt that never left the queue cost nothing."""
        written = self.reply.completion_tokens
        prompt = self.reply.prompt_tokens if written or self.record.queue_ms is not None else 0
        tokens = prompt, written, self.reply.cached_tokens
        return Used(*tokens, self.fallbacks.route.prices.cost(*tokens))

    def start(self) -> None:
        """On the present model: the one that was asked for, or later a fallback."""
        self.reading = Reading()
        self._setbacks = Setbacks(self.record)
        if (seconds := self.fallbacks.busy_seconds) is not None:
            self._busy_timer = asyncio.get_running_loop().call_later(seconds, self._leave_if_busy)
        try:
            self._dispatch(self._next_attempt(), give_up_at=0)
        except Exception as error:  # A timer has nobody else to catch it.
            self.fail(as_api_error(error))

    def cancel(self) -> None:
        self._end(Status.CANCELLED)

    def fail(self, error: ApiError, status: Status = Status.FAILED) -> None:
        self._end(status, error)

    async def read(self, patience: float, *, eagerly: bool = True) -> list[Step]:
        """The steps since the last read. Waits for the end, or for at most `patience` seconds.

        Reading `eagerly` also returns as soon as there is a step.
        """
        return await self._unread.read(patience, eagerly=eagerly)

    def handle(self, event: Event) -> None:
        if event.ticket != self._ticket:
            return
        if self._reserving:
            self._unreserved.append(event)
        elif self._reservation and (wanted := self._reservation.wanted(event, self.reply)):
            self._unreserved = [event]
            self._reserving = asyncio.create_task(self._reserve(self._reservation, wanted))
        else:
            self._take(event)

    async def _reserve(self, reservation: Reservation, wanted: Amount) -> None:
        try:
            try:
                while not (self.ended or await request_threads.run(reservation.extend, wanted, self.used)):
                    if not self.fallbacks.route.service:
                        self._withdraw()
                        self.record.attempts[-1]["ended"] = "Other requests held the rest of a budget."
                        self._stopwatch.interrupt("budget")
                    await asyncio.sleep(RESERVE_AGAIN_SECONDS)
            except DATABASE_AWAY:
                self._reservation = None  # Running replies finish without the database.
            events, self._unreserved, self._reserving = self._unreserved, [], None
            if not self._ticket:
                self._dispatch(self._next_attempt(), time.monotonic() + gateway_settings.failover_seconds)
            for event in events:
                self.handle(event)
        except Exception as error:
            self.fail(as_api_error(error))

    def _take(self, event: Event) -> None:
        self._stopwatch.note(event)
        match event:
            case Step():
                take = self._move if event.finish and event.finish.outgrown_bytes else self._add
                take(event)
            case Outputs():
                self.reply.outputs |= {output.index: output for output in event.outputs}
            case Accepted():
                self.reply.accepted = event
                self.record.revision = storable(event.revision)[:REVISION_LENGTH]
                self._note(event.notes)
            case Usage() if self.fallbacks.route.service:
                self.reply.usage, self.reply.cached_tokens = event, event.cached_tokens
                self._note(event.notes)
            case Echo():
                self.reply.echo = event
            case PromptScores():
                scores = self.reply.prompt_scores  # A replay may begin with some that are here already.
                scores += event.logprobs[len(scores) - event.position :]
            case Started():
                if self.record.queue_ms is None:
                    self.record.queue_ms = self.reply.queue_ms = self._elapsed_ms()
                self.reading.start(self.record.worker, self.reply.prompt_tokens, event.cached_tokens)
                self.reply.cached_tokens = self.reading.cached_tokens
            case _:
                self._end_attempt(event)

    def _note(self, notes: Sequence[str]) -> None:
        if notes:
            self.record.notes = list(dict.fromkeys([*self.record.notes, *map(storable, notes)]))

    def _end_attempt(self, event: Event) -> None:
        match event:
            case Done():
                self._ticket = None
                self._end(Status.COMPLETED)
            case Failed():
                self._fall_back(self._error(event.problem))
            case Declined():
                self._setbacks.note_decline(event)
                self._replay(event.problem.message)
            case Lost():
                self._setbacks.note_loss(event)
                self._replay(event.reason, "memory" if event.cause == "evicted" else "failover")

    def _add(self, step: Step) -> None:
        if self.record.first_token_ms is None:
            self.record.first_token_ms = self.reply.first_token_ms = self._elapsed_ms()
        if self._cut and self._cut.choice == step.choice:
            self._cut = None
        self.reply.choices[step.choice].steps.append(step)
        self._unread.add(step)

    def _move(self, step: Step) -> None:
        self._cut, self._outgrown_host = step, self.record.worker
        if {host.name for host in self._backend.hosts() if host.takes_work} - self._hosts_to_avoid():
            self._replay("The reply outgrew the worker's memory.")
        else:
            self._add_cut(step)

    def _add_cut(self, step: Step) -> None:
        self._add(step)
        self._note([OUT_OF_MEMORY])

    @property
    def _outgrown_bytes(self) -> int:
        return self._cut.finish.outgrown_bytes if self._cut and self._cut.finish else 0

    def _hosts_to_avoid(self) -> set[str]:
        if not self._cut:
            return set(self._setbacks.declined)
        small = (host.name for host in self._backend.hosts() if host.memory_budget <= self._outgrown_bytes)
        return {*self._setbacks.declined, *small, self._outgrown_host}

    def _replay(self, reason: str, phase: str = "failover") -> None:
        self._withdraw()
        self._stopwatch.interrupt(phase)
        self.record.attempts[-1]["ended"] = reason
        if self._setbacks.crashes >= MAX_CRASHES:
            message = f"The model's runner died {MAX_CRASHES} times on this request. {reason}"
            self.fail(ApiError(500, "runner_crashed", message, headers={"x-should-retry": "false"}))
        elif self._setbacks.are_too_many:
            self._fall_back(ApiError(503, "unavailable", f"No worker could finish this request. {reason}"))
        else:
            # A request that no host has accepted has nothing to lose, and its client can retry.
            may_come_back = self.reply.accepted and not (
                self._setbacks.unable or self.fallbacks.cover("unavailable")
            )
            is_worth_waiting = self.reply.has_begun or may_come_back
            patience = gateway_settings.failover_seconds if is_worth_waiting else 0
            self._dispatch(self._next_attempt(), time.monotonic() + patience)

    def _leave_if_busy(self) -> None:
        """An outside service does not say when a request leaves its queue, so its first token counts."""
        has_started = self.record.queue_ms is not None and not self.fallbacks.route.service
        if self._reserving:
            self._busy_timer = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._leave_if_busy)
        elif not (has_started or self.reply.has_begun) and self.fallbacks.busy_seconds is not None:
            self._fall_back(None)

    def _fall_back(self, error: ApiError | None) -> None:
        """Moves to the next model after an error or a wait, or else fails."""
        fallbacks, record, reply = self.fallbacks, self.record, self.reply
        self._withdraw()
        if reply.has_begun or not fallbacks.move_on(error):
            assert error
            self.fail(error if reply.has_begun else fallbacks.error_to_tell(error))
            return
        self._stop_waiting()
        if record.attempts and not record.attempts[-1]["ended"]:
            # A service's words may quote the prompt, so they go only in the notes, which an erasure clears.
            record.attempts[-1]["ended"] = f"It failed ({error.code})." if error else "It was busy too long."
        route, is_first = fallbacks.route, fallbacks.route is fallbacks.first
        record.model, record.revision, record.worker, record.queue_ms = route.name, route.revision, "", None
        record.fallback_from = "" if is_first else fallbacks.first.name
        record.fallback_reason = "" if is_first else fallbacks.reason
        record.notes = [*route.notes, *map(storable, fallbacks.notes)]
        self._stopwatch.interrupt("failover", starts_afresh=True)
        reply.fallback = "" if is_first else route.name
        reply.accepted, reply.usage, reply.echo, reply.cached_tokens = None, None, None, 0
        self._cut = None  # It was a step of the other model.
        if self._reservation and (wanted := self._reservation.reprice(route.prices)):
            self._reserving = asyncio.create_task(self._start_if_affordable(self._reservation, wanted))
        else:
            self.start()

    async def _start_if_affordable(self, reservation: Reservation, wanted: Amount) -> None:
        refusal = None
        try:
            if not await request_threads.run(reservation.extend, wanted, self.used):
                refusal = ApiError(429, "rate_limit_exceeded", "Running requests hold the rest of a budget.")
        except Exception as error:
            refusal = as_api_error(error)
        self._reserving = None
        if self.ended:
            return
        if refusal:
            self._fall_back(refusal)
        else:
            self.start()

    def _stop_waiting(self) -> None:
        for timer in (self._retry, self._busy_timer):
            if timer:
                timer.cancel()

    def _next_attempt(self) -> Job:
        begun = self.reply.accepted if self.reply.has_begun else None
        if not begun:
            self.reply.prompt_scores.clear()  # The next host's tokenizer may differ.
        job = self.fallbacks.route.job
        return msgspec.structs.replace(
            job,
            attempt=len(self.record.attempts) + 1,
            delivered=tuple(choice.progress for choice in self.reply.choices) if begun else (),
            scored=len(self.reply.prompt_scores),
            answered=tuple(self.reply.outputs),
            revision=begun.revision if begun else job.revision,
            crashes=self._setbacks.crashes,
            outgrown_bytes=self._outgrown_bytes,
        )

    def _dispatch(self, job: Job, give_up_at: float) -> None:
        if self.ended:
            return
        try:
            if service := self.fallbacks.route.service:
                worker = self._upstreams.submit(job, service)
            else:
                worker = self._backend.submit(job, avoid=self._hosts_to_avoid())
        except JobError as refusal:
            if self._cut:
                self._add_cut(self._cut)
                if all(choice.finish for choice in self.reply.choices):
                    self._end(Status.COMPLETED)
                else:
                    self._dispatch(self._next_attempt(), give_up_at)
            elif time.monotonic() < give_up_at:
                self._setbacks.forget_temporary()  # The others may have recovered by the next try.
                self._retry = asyncio.get_running_loop().call_later(
                    RETRY_SECONDS, self._dispatch, job, give_up_at
                )
            else:
                problem = self._setbacks.problem_to_tell(refusal.problem, has_begun=self.reply.has_begun)
                self._fall_back(self._error(problem))
            return
        self._ticket = job.ticket
        self.record.worker = worker
        attempt = {"worker": worker, "at_ms": self._elapsed_ms(), "from_token": self.reply.completion_tokens}
        self.record.attempts.append(attempt | {"ended": None})

    def _error(self, problem: Problem) -> ApiError:
        error = ApiError.from_problem(problem)
        error.param = self.admitted.dialect.params.get(error.param or "", error.param)
        return error

    def _withdraw(self) -> None:
        if self._ticket:
            (self._upstreams if self.fallbacks.route.service else self._backend).cancel(self._ticket)
            self._ticket = None

    def _end(self, status: Status, error: ApiError | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        self.error = error
        self.record.status = status
        self.record.duration_ms = self._elapsed_ms()
        self.record.phases_ms = self._stopwatch.stop(self.record.duration_ms)
        self._withdraw()
        self._stop_waiting()
        self._unread.close()
        self._on_end(self)

    def _elapsed_ms(self) -> float:
        return round(1000 * (time.monotonic() - self._began), 1)
