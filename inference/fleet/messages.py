"""What gateways and workers say to each other, apart from the Celery task that carries a job.

Any of it may be lost or come twice, since Redis may restart or a connection break between a command and
its answer. So orders can be repeated safely, and events are numbered.

Gateways are upgraded first, and workers over days, so protocol 1 is only added to:

- A tag, a field's name and its meaning stay, even when a class is renamed.
- A new field has a default, and older readers ignore it. Events and the messages here are arrays, so there it
  goes last. If ignoring it would be wrong, it needs a capability (inference/capabilities.py). That holds for
  a ModelSpec as for a Job, and keeps it out of an older worker's Catalog and Load.
- A new value of a Literal, or member of a union, makes its whole message unreadable to older readers. Going
  down, it needs a capability. In a heartbeat it would put the worker out of service, so add a field instead.
- A new event has its ticket first, and is not an attempt's last. Older gateways count it, and pass over it.
- A new order goes only to workers that list a capability for it. Each message is decoded by itself, but a
  worker of the first release drops the orders that came in one entry with an unknown one.

tests/upgrades holds the messages as first released.
"""

import contextlib
import logging
from typing import NamedTuple, get_args

import msgspec
from msgspec import Struct

from inference.events import Event
from inference.jobs import ModelSpec
from inference.status import HostStatus

logger = logging.getLogger(__name__)


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Numbered(_Message, frozen=True, tag="n", gc=False):
    number: int  # Counts the ticket's events from 0.
    event: Event

    @property
    def ticket(self) -> str:
        return self.event.ticket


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


class UnknownEvent(NamedTuple):
    """Holds the place of an event from a later release, which would otherwise look like a gap."""

    number: int
    ticket: str
    is_essential: bool  # Of a kind that this release acts on, so the reply is not whole without it.


class _AnyEvent(Struct, array_like=True):
    kind: str
    ticket: str


class _AnyNumbered(_Message, frozen=True, tag="n"):
    number: int
    event: _AnyEvent


_EVENT_KINDS = {kind.__struct_config__.tag for kind in get_args(Event)}
# An inbox entry is its sender's address and all the messages that were waiting.
_decode_entry = msgspec.json.Decoder(tuple[str, list[msgspec.Raw]]).decode
_decode_report = msgspec.json.Decoder(Report).decode
_decode_order = msgspec.json.Decoder(Order).decode


def decode_reports(entry: bytes) -> tuple[str, list[Report | UnknownEvent]]:
    sender, messages = _decode_entry(entry)
    reports: list[Report | UnknownEvent] = []
    for message in messages:
        try:
            reports.append(_decode_report(message))
        except msgspec.ValidationError:
            with contextlib.suppress(msgspec.ValidationError):  # Not an event, so nothing counts it.
                numbered = msgspec.json.decode(message, type=_AnyNumbered)
                event = numbered.event
                reports.append(UnknownEvent(numbered.number, event.ticket, event.kind in _EVENT_KINDS))
    return sender, reports


def decode_orders(entry: bytes) -> tuple[str, list[Order]]:
    sender, messages = _decode_entry(entry)
    orders: list[Order] = []
    for message in messages:
        try:
            orders.append(_decode_order(message))
        except msgspec.ValidationError as error:
            logger.warning("Skipped an order from %s (%s). This worker may need an upgrade.", sender, error)
    return sender, orders
