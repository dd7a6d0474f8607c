"""A stand-in for a worker on a real Redis, for tests of the gateway's end."""

import asyncio

import msgspec
from django.conf import settings as django_settings

from inference.events import Accepted, Done, Lost, Started
from inference.fleet.backend import Fleet
from inference.fleet.link import Link
from inference.fleet.messages import (
    Heartbeat,
    HeldTickets,
    decode_orders,
)
from inference.fleet.seals import EVERYBODY, labelled
from inference.fleet.tokens import Invitation, Token, worker_key
from inference.status import HostStatus
from tests.fleet.jobs import job
from tests.support.waiting import eventually_async

SILENCE = 1
TICKET = job().ticket
ACCEPTED, STARTED, DONE = Accepted(TICKET, 3, "r", "hermes"), Started(TICKET, 0), Done(TICKET)
INVITATIONS = dict.fromkeys(("puppet", "mini", "other", "first", "second"), Invitation("salt"))


def token_of(name, salt="salt", secret_key=None):
    return Token(name, salt, worker_key(secret_key or django_settings.SECRET_KEY, name, salt), "", SILENCE)


def new_fleet(settings, name="gateway", invitations=INVITATIONS):
    async def read_invitations(in_use):
        return dict(invitations)

    return Fleet(name, settings, django_settings.SECRET_KEY, read_invitations)


class Puppet:
    """Beats like a worker, but takes no task and says only what it is told to."""

    def __init__(self, settings, name="puppet"):
        self.status = HostStatus(name=name, max_jobs=2)
        self.orders = []
        self.held = {}
        self.gateways = []
        self.token = token_of(name)
        self.link = Link("workers", name, settings, self._receive, lambda gateway: self.token.key)
        self.link.start()
        self.beating = asyncio.create_task(self.beat())

    def _receive(self, sender, entry):
        self.orders.extend(decode_orders(entry))

    async def beat(self):
        while True:
            echoes = {each.address: each.beat for each in self.gateways}
            heartbeat = msgspec.json.encode(Heartbeat(self.status, echoes=echoes))
            sealed = self.link.sealer.seal(self.token.key, "heartbeat", EVERYBODY, heartbeat)
            self.gateways = await self.link.beat(labelled(self.token.salt, sealed)) or self.gateways
            self.say(HeldTickets(self.held))
            await asyncio.sleep(self.link.beat_seconds)

    def say(self, *reports):
        for gateway in self.gateways:
            for report in reports:
                self.link.send(gateway.address, report)


async def ending(events):
    await eventually_async(lambda: events and isinstance(events[-1], Done | Lost))
    return events[-1]
