"""What gateways and workers say to each other, apart from the Celery task that carries a job.

Any of it may be lost or come twice, since Redis may restart, or a connection may break between a command and
its answer. So orders can be repeated safely, and events are numbered.

Both ends have the same PROTOCOL_VERSION, or they send each other nothing.
"""

import msgspec
from msgspec import Struct

from inference.desired import DesiredState
from inference.events import Event
from inference.status import HostStatus


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Numbered(_Message, frozen=True, tag="n", gc=False):  # The tag is short, since every token has one.
    number: int  # Counts the ticket's events from 0.
    event: Event


class HeldTickets(_Message, frozen=True):
    """Sent with each heartbeat: the gateway's tickets that the worker holds, and how many events each had."""

    tickets: dict[str, int]


class Shutdown(_Message, frozen=True):
    """The worker is exiting, and hands over whatever it holds or has yet to take from its queue."""


class CancelJob(_Message, frozen=True):
    ticket: str


Report = Numbered | HeldTickets | Shutdown
Order = CancelJob | DesiredState


class Heartbeat(Struct, frozen=True):
    status: HostStatus
    held: dict[str, int] = {}  # How many of its jobs came from each gateway.
    echoes: dict[str, int] = {}  # The latest beat that it has seen of each gateway and command.
    started_at: float = 0.0  # Tells which of two processes with one token is the successor.


class Verdict(Struct, frozen=True):
    """What a gateway's heartbeat tells one worker. With neither field set, it has yet to look it up."""

    accepted: bool
    refusal: str = ""


# An inbox entry is all the messages that were waiting.
decode_reports = msgspec.json.Decoder(list[Report]).decode
decode_orders = msgspec.json.Decoder(list[Order]).decode
