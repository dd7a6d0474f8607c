"""Drives a Host as a gateway would, and remembers all that it delivers."""

import datetime
import itertools
from contextlib import asynccontextmanager

import psutil

from inference.desired import DesiredModel, DesiredState
from inference.events import LAST_EVENTS, Step
from inference.host import Host
from inference.jobs import Chat, Job, Message, ModelSpec, PrefixScope, Sampling
from tests.support.deployment import host_settings
from tests.support.waiting import eventually_async

_numbers = itertools.count()

SCOPE = PrefixScope("0123456789abcdef", b"a key")


def spec(folder, name="model", **fields):
    return ModelSpec(name=name, source=str(folder), **fields)


def job(model, tokens=3, text="script:prose", **fields):
    return Job(
        id=f"job-{next(_numbers)}",
        owner="owner",
        cache_scope="owner",
        prefix_scope=SCOPE,
        model=model,
        input=Chat(messages=(Message("user", text),)),
        sampling=Sampling(seed=0, temperature=0),
        date=datetime.date(2026, 1, 1),
        max_tokens=tokens,
        **fields,
    )


def runners():
    """The runner processes of this process."""
    found = set()
    for child in psutil.Process().children():
        try:
            if "inference.runner" in child.cmdline():
                found.add(child)
        except psutil.Error:
            continue
    return found


class Client:
    def __init__(self, host):
        self.host = host
        self.events = []
        self._strangers = runners()

    def submit(self, model, tokens=3, **fields):
        submitted = job(model, tokens, **fields)
        self.host.submit(submitted)
        return submitted.ticket

    def desire(self, *specs, **fields):
        self.host.set_desired(DesiredState(tuple(DesiredModel(each, **fields) for each in specs)))

    def load(self, model):
        self.desire(model, residency="warm", generation=next(_numbers) + 1)

    def unload(self, model, **fields):
        self.desire(model, generation=next(_numbers) + 1, unload_older=True, **fields)

    def submit_endless(self, model):
        """Sixteen times the firehose's whole script: far longer than any test lets it run."""
        return self.submit(model, 4000, choices=16)

    def of(self, ticket, kind=object):
        return [event for event in self.events if event.ticket == ticket and isinstance(event, kind)]

    def state(self, name="model"):
        return next((model.state for model in self.host.status().models if model.name == name), None)

    def runners(self):
        return runners() - self._strangers

    async def runner(self, besides=None):
        (process,) = await eventually_async(lambda: self.runners() - {besides})
        return process

    async def reaches(self, state, name="model"):
        await eventually_async(lambda: self.state(name) == state)

    async def sees(self, ticket, kind=Step):
        await eventually_async(lambda: self.of(ticket, kind))

    async def ending(self, ticket):
        await self.sees(ticket, LAST_EVENTS)
        (last,) = self.of(ticket, LAST_EVENTS)
        return last


@asynccontextmanager
async def hosting(*, in_worker=False, **settings):
    client = Client(Host("mac", host_settings(**settings), in_worker=in_worker))
    await client.host.start(client.events.extend)
    try:
        yield client
    finally:
        await client.host.close()
    assert not client.runners()
