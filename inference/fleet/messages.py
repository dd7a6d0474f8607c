"""What gateways and workers say to each other, apart from the Celery task that carries a job.

Any of it may be lost or come twice, since Redis may restart or a connection break between a command and
its answer. So orders can be repeated safely, and events are numbered. A tag is part of protocol 1, so it
stays when its class is renamed.
"""

import msgspec
from msgspec import Struct

from inference.events import Event
from inference.jobs import ModelSpec
from inference.status import HostStatus


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Numbered(_Message, frozen=True, tag="n", gc=False):
    number: int  # Counts the ticket's events from 0.
    event: Event


class HeldTickets(_Message, frozen=True, tag="Roll"):
    """Sent with each heartbeat: the gateway's tickets that the worker holds, and how many events each had."""

    tickets: dict[str, int]


class Farewell(_Message, frozen=True):
    """The worker is exiting, and hands over whatever it holds or has yet to take from its queue."""


class Revoke(_Message, frozen=True, tag="Cancel"):
    ticket: str


class Catalog(_Message, frozen=True):
    models: tuple[ModelSpec, ...]


class Load(_Message, frozen=True):
    model: ModelSpec


class Unload(_Message, frozen=True):
    name: str


Report = Numbered | HeldTickets | Farewell
Order = Revoke | Catalog | Load | Unload


class Heartbeat(Struct, frozen=True):
    status: HostStatus
    held: dict[str, int] = {}  # How many of its jobs came from each gateway.


# An inbox entry is its sender's address and all the messages that were waiting.
decode_reports = msgspec.json.Decoder(tuple[str, list[Report]]).decode
decode_orders = msgspec.json.Decoder(tuple[str, list[Order]]).decode
