"""Dispatches a request to one model, and again whenever an attempt is lost or declined. These hold:

- At most one attempt is under way. Each has its own ticket, which fences off a worker that was given up.
- The next attempt carries all that was delivered, so the client sees one unbroken reply.
- A host that declines is not asked again, unless it said that its reason was temporary. The client hears that
  reason only if no other host takes the job.
- A reply that outgrows its host's memory moves to a host with more. Its last step is held back meanwhile, and
  ends the reply only if no such host takes it.
- An outside model's attempt is never lost or declined, so it is never replayed.
"""

import asyncio
import time
import weakref
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, as_api_error
from hosting.gateway.fallback import Fallbacks
from hosting.gateway.reply import Reply
from hosting.gateway.stopwatch import Stopwatch
from hosting.records.models import Request
from inference.backend import Backend
from inference.events import Declined, Done, Event, Lost, Step
from inference.jobs import MAX_CRASHES, Job
from inference.problems import JobError, Problem
from inference.upstream.backend import Upstreams

MAX_FAILED_ATTEMPTS = 32
RETRY_SECONDS = 0.25
UNAVOIDABLE_TOKENS = 32  # Even a full hit reads the opening of the assistant's turn.
OUT_OF_MEMORY = "The reply was cut short, since no worker had the memory for more of it."


class Owner(Protocol):
    """The generation for which the attempts are made."""

    record: Request
    reply: Reply
    fallbacks: Fallbacks
    stopwatch: Stopwatch

    def take(self, event: Event) -> None: ...

    def leave_model(self, error: ApiError) -> None: ...


@dataclass(slots=True)
class Reading:
    """How much of the prompt the attempts have read."""

    first_worker: str | None = None  # None until an attempt has begun to read.
    first_cached_tokens: int = 0
    repeated_tokens: int = 0  # Those that later attempts have read.
    cached_tokens: int = 0  # Those that no attempt has read.

    def start(self, worker: str, prompt_tokens: int, cached_tokens: int) -> None:
        cached = min(cached_tokens, prompt_tokens)
        if self.first_worker is None:
            self.first_worker, self.first_cached_tokens, self.cached_tokens = worker, cached, cached
        elif prompt_tokens - cached > UNAVOIDABLE_TOKENS:
            self.repeated_tokens += prompt_tokens - cached
            self.cached_tokens = min(self.cached_tokens, cached)


class _Outgrown(NamedTuple):
    step: Step  # Held back, while a host with more memory is tried.
    host: str
    bytes: int


class Attempts:
    def __init__(self, owner: Owner, backend: Backend, upstreams: Upstreams) -> None:
        self.ticket: str | None = None  # Of the attempt that is under way.
        self.reading = Reading()
        self._owner: Owner = weakref.proxy(owner)  # Or a large prompt would wait for the collector.
        self._record, self._reply = owner.record, owner.reply
        self._backend, self._upstreams = backend, upstreams
        self._job, self._service = owner.fallbacks.route.job, owner.fallbacks.route.service
        self._earlier = len(owner.record.attempts)  # Those on other models.
        self._failures = self._crashes = 0
        self._declined: dict[str, Declined] = {}  # By host.
        self._may_succeed_later = False  # Some host was only full, or was lost.
        self._outgrown: _Outgrown | None = None
        self._retry: asyncio.TimerHandle | None = None

    def dispatch(self, *, patiently: bool = False) -> None:
        """If no host takes it, it is refused at once or, `patiently`, tried again for a while."""
        self._try(time.monotonic() + (gateway_settings.failover_seconds if patiently else 0))

    def withdraw(self, reason: str = "") -> None:
        """Nothing is under way after this. The first reason that an attempt is given stays on the record."""
        if self._retry:
            self._retry.cancel()
        if self.ticket:
            (self._upstreams if self._service else self._backend).cancel(self.ticket)
            self.ticket = None
        if reason and (attempts := self._record.attempts[self._earlier :]):
            attempts[-1]["ended"] = attempts[-1]["ended"] or reason

    def cut_short(self, reason: str) -> None:
        """The next attempt gives each choice one last token, with which its parser is flushed."""
        self.withdraw(reason)
        self._job = replace(self._job, max_tokens=1)

    def replay(self, event: Declined | Lost) -> None:
        if isinstance(event, Declined):
            self._declined[self._record.worker] = event
            self._may_succeed_later |= event.temporary
            self._failures += 1
            self._replay(event.problem.message)
        else:
            self._may_succeed_later = True
            self._crashes += event.cause == "crashed"
            self._failures += event.cause != "evicted"
            self._replay(event.reason, "memory" if event.cause == "evicted" else "failover")

    def holds_back(self, step: Step) -> bool:
        """True if the step ends its choice for want of memory, and another host is being asked to go on."""
        if step.finish and step.finish.outgrown_bytes:
            self._outgrown = _Outgrown(step, self._record.worker, step.finish.outgrown_bytes)
            if {host.name for host in self._backend.hosts() if host.takes_work} - self._hosts_to_avoid():
                self._replay("The reply outgrew the worker's memory.")
                return True
            self._record.add_notes([OUT_OF_MEMORY])
        if self._outgrown and self._outgrown.step.choice == step.choice:
            self._outgrown = None
        return False

    def _replay(self, reason: str, phase: str = "failover") -> None:
        owner, reply = self._owner, self._reply
        self.withdraw(reason)
        owner.stopwatch.interrupt(phase)
        if self._crashes >= MAX_CRASHES:
            message = f"The model's runner died {MAX_CRASHES} times on this request. {reason}"
            owner.leave_model(ApiError(500, "runner_crashed", message, headers={"x-should-retry": "false"}))
        elif self._failures >= MAX_FAILED_ATTEMPTS:
            owner.leave_model(ApiError(503, "unavailable", f"No worker could finish this request. {reason}"))
        else:
            # A request that no host has accepted has nothing to lose, and its client can retry.
            may_come_back = reply.accepted and not (self._unable or owner.fallbacks.cover("unavailable"))
            self.dispatch(patiently=bool(reply.has_begun or may_come_back))

    def _try(self, give_up_at: float) -> None:
        try:
            job = self._next_job()
            if self._service:
                worker = self._upstreams.submit(job, self._service)
            else:
                worker = self._backend.submit(job, avoid=self._hosts_to_avoid())
        except JobError as refusal:
            self._after_refusal(refusal.problem, give_up_at)
        except Exception as error:  # A timer has nobody else to catch it.
            self._owner.leave_model(as_api_error(error))
        else:
            self.ticket, self._record.worker = job.ticket, worker
            at_ms, written = self._owner.stopwatch.elapsed_ms(), self._reply.completion_tokens
            self._record.attempts.append(
                {"worker": worker, "at_ms": at_ms, "from_token": written, "ended": None}
            )

    def _next_job(self) -> Job:
        reply = self._reply
        begun = reply.accepted if reply.has_begun else None
        if not begun:
            reply.prompt_scores.clear()  # The next host's tokenizer may differ.
        return replace(
            self._job,
            attempt=len(self._record.attempts) + 1,
            delivered=tuple(choice.progress for choice in reply.choices) if begun else (),
            scored=len(reply.prompt_scores),
            answered=tuple(reply.outputs),
            revision=begun.revision if begun else self._job.revision,
            crashes=self._crashes,
            outgrown_bytes=self._outgrown.bytes if self._outgrown else 0,
        )

    def _after_refusal(self, problem: Problem, give_up_at: float) -> None:
        """The backend has no host left for the job."""
        if self._outgrown and (step := self._outgrown.step).finish:
            self._record.add_notes([OUT_OF_MEMORY])
            self._owner.take(replace(step, finish=replace(step.finish, outgrown_bytes=0)))
            if all(choice.finish for choice in self._reply.choices):
                self._owner.take(Done(step.ticket))
            else:
                self._try(give_up_at)
        elif time.monotonic() < give_up_at:
            self._declined = self._unable  # The others may have recovered by the next try.
            self._retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._try, give_up_at)
        else:
            self._owner.leave_model(ApiError.from_problem(self._problem_to_tell(problem)))

    def _problem_to_tell(self, refusal: Problem) -> Problem:
        unable = self._unable
        # While a worker may yet serve the request, its client should retry rather than shorten it.
        should_retry = self._may_succeed_later or self._reply.has_begun or refusal.code == "overloaded"
        if unable and not should_retry:
            problems = (each.problem for each in unable.values())
            return max(problems, key=lambda problem: problem.overflow.limit if problem.overflow else -1)
        if attempts := self._record.attempts[self._earlier :]:
            # Whichever was asked last, the reason to tell is that of a worker that may yet serve it.
            told = ([each for each in attempts if each["worker"] not in unable] or attempts)[-1]
            return replace(refusal, message=f"{refusal.message} On {told['worker']}: {told['ended']}")
        return refusal

    @property
    def _unable(self) -> dict[str, Declined]:
        """The hosts that have declined for good."""
        return {host: declined for host, declined in self._declined.items() if not declined.temporary}

    def _hosts_to_avoid(self) -> set[str]:
        if not (outgrown := self._outgrown):
            return set(self._declined)
        small = (host.name for host in self._backend.hosts() if host.memory_budget <= outgrown.bytes)
        return {*self._declined, *small, outgrown.host}
