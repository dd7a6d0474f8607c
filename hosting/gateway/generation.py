"""One admitted request on its way: it takes the backend's events into its reply and record, and ends once.

The events come in through `handle`, and the transport takes steps out of `unread`. Both run on the event
loop, so nothing here needs a lock. attempts.py dispatches the job, fallback.py chooses the next model, and
reservations.py says how much of a budget to hold. These hold:

- The backend delivers an attempt's events in order and without gaps, or else ends it with Lost. Events of any
  other attempt are ignored.
- An event that would pass the request's reservation waits, with all after it, until more is reserved. If that
  takes more than one try, the attempt is withdrawn meanwhile.
- A reply whose budget others have spent ends as it would at its token limit, so its client gets all of it.
- Until its first token, and until a stream has named its model, a request may move to a fallback. All that
  was learned of the model before is then forgotten.
- A fallback is asked only once its cost is reserved, since a service charges for what it is sent.
- Every ending goes through `_end`, and the first one wins.
"""

import asyncio
import time
from collections.abc import Callable

from hosting.core.database import request_threads
from hosting.core.errors import DATABASE_AWAY, ApiError, as_api_error
from hosting.gateway.admission import Admitted
from hosting.gateway.attempts import RETRY_SECONDS, Attempts
from hosting.gateway.fallback import Fallbacks
from hosting.gateway.reservations import Reservation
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
from inference.upstream.backend import Upstreams

RESERVE_AGAIN_SECONDS = 1

Status = Request.Status


class Generation:
    def __init__(
        self,
        admitted: Admitted,
        backend: Backend,
        upstreams: Upstreams,
        on_end: Callable[["Generation"], None],
    ) -> None:
        began = time.monotonic()
        self.admitted = admitted
        self.record = admitted.record
        self.reply = admitted.reply
        self.unread = UnreadSteps()
        self.ended = False
        self.error: ApiError | None = None
        self.recorded = asyncio.Event()
        self.fallbacks = Fallbacks(admitted.routes)
        self.stopwatch = Stopwatch(
            lambda: round(1000 * (time.monotonic() - began), 1), flex=admitted.job.flex
        )
        self._backends = backend, upstreams
        self.attempts = Attempts(self, *self._backends)
        self._on_end = on_end
        self._busy_timer: asyncio.TimerHandle | None = None
        self._reservation = admitted.reservation
        self._reserving: asyncio.Task[None] | None = None
        self._unreserved: list[Event] = []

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
        if (seconds := self.fallbacks.busy_seconds) is not None:
            self._busy_timer = asyncio.get_running_loop().call_later(seconds, self._leave_if_busy)
        self.attempts.dispatch()

    def cancel(self) -> None:
        self._end(Status.CANCELLED)

    def fail(self, error: ApiError, status: Status = Status.FAILED) -> None:
        self._end(status, error)

    def handle(self, event: Event) -> None:
        if event.ticket != self.attempts.ticket:
            return
        if self._reserving:
            self._unreserved.append(event)
        elif self._reservation and (wanted := self._reservation.wanted(event, self.reply)):
            self._unreserved = [event]
            self._reserving = asyncio.create_task(self._go_on_once_reserved(self._reservation, wanted))
        else:
            self.take(event)

    def take(self, event: Event) -> None:
        record, reply = self.record, self.reply
        self.stopwatch.note(event)
        match event:
            case Step():
                self._add(event)
            case Outputs():
                reply.outputs |= {output.index: output for output in event.outputs}
            case Accepted():
                reply.accepted, record.revision = event, storable(event.revision)[:REVISION_LENGTH]
                record.add_notes(event.notes)
            case Usage() if self.fallbacks.route.service:
                reply.usage, reply.cached_tokens = event, event.cached_tokens
                record.add_notes(event.notes)
            case Echo():
                reply.echo = event
            case PromptScores():  # A replay may begin with some that are here already.
                reply.prompt_scores += event.logprobs[len(reply.prompt_scores) - event.position :]
            case Started():
                if record.queue_ms is None:
                    record.queue_ms = reply.queue_ms = self.stopwatch.elapsed_ms()
                self.attempts.reading.start(record.worker, reply.prompt_tokens, event.cached_tokens)
                reply.cached_tokens = self.attempts.reading.cached_tokens
            case Done():
                self.attempts.ticket = None  # There is nothing left to cancel.
                self._end(Status.COMPLETED)
            case Failed():
                self.leave_model(ApiError.from_problem(event.problem))
            case Declined() | Lost():
                self.attempts.replay(event)

    def _add(self, step: Step) -> None:
        if self.attempts.holds_back(step):
            return
        if self.record.first_token_ms is None:
            self.record.first_token_ms = self.reply.first_token_ms = self.stopwatch.elapsed_ms()
        self.reply.choices[step.choice].steps.append(step)
        self.unread.add(step)

    def leave_model(self, error: ApiError | None) -> None:
        """Moves to the next model after an error or, with None, a wait. Fails if there is no other."""
        fallbacks, reply = self.fallbacks, self.reply
        if error:
            error.param = self.admitted.dialect.params.get(error.param or "", error.param)
        if reply.has_begun or not fallbacks.move_on(error):
            assert error
            self.fail(error if reply.has_begun else fallbacks.error_to_tell(error))
            return
        # A service's words may quote the prompt, so they go only in the notes, which an erasure clears.
        self._stop(f"It failed ({error.code})." if error else "It was busy too long.")
        self.stopwatch.interrupt("failover", starts_afresh=True)
        fallbacks.start_afresh(self.record, reply)
        self.attempts = Attempts(self, *self._backends)
        if self._reservation and (wanted := self._reservation.move_to(fallbacks.route)):
            self._reserving = asyncio.create_task(self._start_once_reserved(self._reservation, wanted))
        else:
            self.start()

    def _leave_if_busy(self) -> None:
        """An outside service does not say when a request leaves its queue, so its first token counts."""
        has_started = self.record.queue_ms is not None and not self.fallbacks.route.service
        if self._reserving:
            self._busy_timer = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._leave_if_busy)
        elif not (has_started or self.reply.has_begun) and self.fallbacks.busy_seconds is not None:
            self.leave_model(None)

    async def _start_once_reserved(self, reservation: Reservation, wanted: Amount) -> None:
        try:
            if not await request_threads.run(reservation.extend, wanted, self.used):
                raise ApiError(429, "rate_limit_exceeded", "Running requests hold the rest of a budget.")
        except Exception as error:
            self._reserving = None
            self.leave_model(as_api_error(error))
        else:
            self._reserving = None
            self.start()

    async def _go_on_once_reserved(self, reservation: Reservation, wanted: Amount) -> None:
        try:
            try:
                while not await request_threads.run(reservation.extend, wanted, self.used):
                    self.attempts.withdraw("Other requests held the rest of a budget.")
                    self.stopwatch.interrupt("budget")
                    await asyncio.sleep(RESERVE_AGAIN_SECONDS)
            except DATABASE_AWAY:
                self._reservation = None  # Running replies finish without the database.
            except ApiError as spent:
                if not self.reply.completion_tokens:
                    raise
                self._reservation = None
                self.attempts.cut_short("Other requests spent the rest of a budget.")
                self.stopwatch.interrupt("budget")
                self.record.add_notes([f"The reply was cut short. {spent.message}"])
            events, self._unreserved, self._reserving = self._unreserved, [], None
            if not self.attempts.ticket:
                self.attempts.dispatch(patiently=True)
            for event in events:
                self.handle(event)
        except Exception as error:
            self._reserving = None
            self.fail(as_api_error(error))

    def _stop(self, reason: str = "") -> None:
        """Leaves nothing under way that could act later."""
        self.attempts.withdraw(reason)
        for pending in (self._busy_timer, self._reserving):
            if pending:
                pending.cancel()

    def _end(self, status: Status, error: ApiError | None = None) -> None:
        if self.ended:
            return
        self.ended, self.error = True, error
        self.record.status = status
        self.record.duration_ms = self.stopwatch.elapsed_ms()
        self.record.phases_ms = self.stopwatch.stop(self.record.duration_ms)
        self._stop()
        self.unread.close()
        self._on_end(self)
