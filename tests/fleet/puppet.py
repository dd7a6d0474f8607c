"""A stand-in for a worker on a real Redis, for tests of the gateway's end."""

import asyncio

import msgspec

from inference.events import Accepted, Done, Lost, Started
from inference.fleet.link import Link
from inference.fleet.messages import (
    Heartbeat,
    HeldTickets,
    decode_orders,
)
from inference.status import HostStatus
from tests.fleet.jobs import job
from tests.support.waiting import eventually_async

SILENCE = 1
TICKET = job().ticket
ACCEPTED, STARTED, DONE = Accepted(TICKET, 3, "r", "hermes"), Started(TICKET, 0), Done(TICKET)


class Puppet:
    """Beats like a worker, but takes no task and says only what it is told to."""

    def __init__(self, settings, name="puppet"):
        self.status = HostStatus(name=name, max_jobs=2)
        self.orders = []
        self.held = {}
        self.gateways = []
        self.link = Link("workers", name, settings, lambda entry: self.orders.extend(decode_orders(entry)[1]))
        self.link.start()
        self.beating = asyncio.create_task(self.beat())

    async def beat(self):
        body = msgspec.json.encode(Heartbeat(self.status))
        while True:
            self.gateways = await self.link.beat(body) or self.gateways
            self.say(HeldTickets(self.held))
            await asyncio.sleep(self.link.beat_seconds)

    def say(self, *reports):
        for gateway in self.gateways:
            for report in reports:
                self.link.send(gateway.address, report)


async def ending(events):
    await eventually_async(lambda: events and isinstance(events[-1], Done | Lost))
    return events[-1]
