"""Sends jobs to a host as a gateway would, and notes when each event comes."""

import asyncio
import datetime
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from inference.cache_folder import HOLDER_LENGTH
from inference.desired import DesiredModel, DesiredState
from inference.events import LAST_EVENTS, Accepted, Declined, Event, Failed, Lost, Started, Step
from inference.host import Host
from inference.jobs import Job, ModelSpec, PrefixScope, RawPrompt, Sampling
from inference.problems import JobError
from inference.settings import HostSettings
from inference.status import ModelStatus

HEARTBEAT_WAIT_SECONDS = 0.75  # A runner reports its memory twice a second.


class EndedEarly(Exception):
    """A reply met an end token. The session forbids that token from here on, so measure again."""


@dataclass
class Reply:
    job: Job
    prompt_tokens: int = 0
    cached_tokens: int = 0
    steps: list[Step] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # Of each step, in seconds from the job's submission.
    sent_at: float = field(default_factory=time.perf_counter)
    ending: asyncio.Future[Event] = field(default_factory=asyncio.Future)

    def note(self, event: Event) -> None:
        if isinstance(event, Step):
            self.steps.append(event)
            self.times.append(time.perf_counter() - self.sent_at)
        elif isinstance(event, Accepted):
            self.prompt_tokens = event.prompt_tokens
        elif isinstance(event, Started):
            self.cached_tokens = event.cached_tokens
        elif isinstance(event, LAST_EVENTS) and not self.ending.done():
            self.ending.set_result(event)


class Session:
    def __init__(self, model: ModelSpec, settings: HostSettings) -> None:
        self.model = model
        self.settings = settings
        self._speculates = False
        self.host = self._new_host()
        self._replies: dict[str, Reply] = {}
        self._end_tokens: set[int] = set()

    def job(self, prompt: str, max_tokens: int, cache_scope: str = "", **fields: Any) -> Job:
        """Greedy, and in a cache scope of its own unless it is given one."""
        name = uuid.uuid4().hex
        scope = cache_scope or name
        bias = dict.fromkeys(self._end_tokens, -100.0)
        return Job(
            id=name,
            owner=name,
            cache_scope=scope,
            prefix_scope=PrefixScope(scope[:HOLDER_LENGTH], scope.encode()),
            model=self.model,
            input=RawPrompt(prompt),
            sampling=Sampling(seed=0, temperature=0, repetition_penalty=1, logit_bias=bias),
            date=datetime.datetime.now(datetime.UTC).date(),
            max_tokens=max_tokens,
            **fields,
        )

    async def run(self, job: Job) -> Reply:
        return (await self.run_together([job]))[0]

    async def run_together(self, jobs: Sequence[Job]) -> list[Reply]:
        """Raises JobError if one fails, and EndedEarly if one is too short to measure."""
        self._replies = {job.ticket: Reply(job) for job in jobs}
        replies = list(self._replies.values())
        for job in jobs:
            self.host.submit(job)
        for ending in await asyncio.gather(*(reply.ending for reply in replies)):
            if isinstance(ending, Failed | Declined):
                raise JobError(ending.problem.code, ending.problem.message)
            if isinstance(ending, Lost):
                raise JobError("unavailable", ending.reason)
        last_steps = (reply.steps[-1] for reply in replies if reply.steps)
        ends = {step.token for step in last_steps if step.finish and step.finish.reason == "stop"}
        if ends - self._end_tokens:
            self._end_tokens |= ends
            raise EndedEarly
        return replies

    async def restart(self) -> None:
        """Returns once a new runner is serving."""
        unloaded = DesiredModel(self.model, generation=time.monotonic_ns(), unload_older=True)
        self.host.set_desired(DesiredState((unloaded,)))
        await asyncio.sleep(HEARTBEAT_WAIT_SECONDS)  # A job that came at once would keep the old one.
        await self.run(self.job("1, 2, 3,", 1))

    async def speculate(self, speculates: bool) -> None:
        """Off at first, since a ledger is easy to draft and would flatter the other measures."""
        if speculates != self._speculates:
            await self.host.close()
            self._speculates = speculates
            self.host = self._new_host()
            await self.host.start(self.deliver)

    async def status(self) -> ModelStatus:
        """As of now, which takes a moment."""
        await asyncio.sleep(HEARTBEAT_WAIT_SECONDS)
        for status in self.host.status().models:
            return status
        raise JobError("unavailable", "The runner has gone.")

    def deliver(self, events: Sequence[Event]) -> None:
        for event in events:
            if reply := self._replies.get(event.ticket):
                reply.note(event)

    def _new_host(self) -> Host:
        return Host("bench", replace(self.settings, speculate=self._speculates))


@asynccontextmanager
async def open_session(model: ModelSpec, settings: HostSettings) -> AsyncIterator[Session]:
    """Its disk cache is in a folder of its own, so that it displaces nothing of the installation's."""
    with tempfile.TemporaryDirectory(prefix="russet-bench-") as home:
        session = Session(model, replace(settings, home=home))
        await session.host.start(session.deliver)
        try:
            yield session
        finally:
            await session.host.close()
