"""What gateways and workers say to each other, apart from the Celery task that carries a job.

Any of it may be lost or come twice, since Redis may restart, or a connection may break between a command and
its answer. So orders can be repeated safely, and events are numbered.

Both ends have the same PROTOCOL_VERSION, or they send each other nothing.
"""

import msgspec
from msgspec import Struct

from inference.desired import DesiredState
from inference.events import Event
from inference.hub_cache import DiskContents, Snapshot
from inference.lending import Speeds
from inference.status import HostStatus


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Numbered(_Message, frozen=True, tag="n", gc=False):  # The tag is short, since every token has one.
    number: int  # Counts the ticket's events from 0.
    event: Event


class HeldTickets(_Message, frozen=True):
    """Sent with each heartbeat: the gateway's tickets that the worker holds, and how many events each had."""

    tickets: dict[str, int]


class HeldMarks(_Message, frozen=True):
    """A change in what the worker's prefix caches hold. See inference/fleet/holdings.py."""

    added: list[int]
    removed: list[int]
    checksum: int  # Of all that it then holds.
    speeds: dict[str, Speeds]  # By model.
    is_whole: bool = False  # It holds only those that are added.


class AskForMarks(_Message, frozen=True):
    """The gateway has missed a change, and wants them all."""


class Shutdown(_Message, frozen=True):
    """The worker is exiting, and hands over whatever it holds or has yet to take from its queue."""


class CancelJob(_Message, frozen=True):
    ticket: str


class AskForPeers(_Message, frozen=True):
    """A worker wants channels to others that may serve this model: to the one named, or else to any."""

    number: int
    model: str
    worker: str = ""


class Grant(_Message, frozen=True):
    """Lets two workers open one channel. Each has a copy, in which `peer` names the other."""

    id: bytes
    key: bytes
    model: str
    hub_ids: tuple[str, ...]  # Of that model's weights, adapter and draft.
    peer: str
    endpoint: tuple[str, int]  # Of the worker that was asked for.


class Introductions(_Message, frozen=True):
    number: int  # Of the AskForPeers that it answers.
    grants: tuple[Grant, ...]


class Distrust(_Message, frozen=True):
    """That worker's invitation has ended."""

    worker: str


class PruneDisk(_Message, frozen=True):
    """From a command, which gets a DiskReport. With no snapshots, it only asks what the disk holds."""

    number: int
    snapshots: tuple[Snapshot, ...]
    dry_run: bool


class DiskReport(_Message, frozen=True):
    number: int  # Of the PruneDisk that it answers.
    contents: DiskContents


class ProbeLink(_Message, frozen=True):
    """From a command, which gets a LinkReport. It opens a test on the worker's link, or runs the `target`."""

    number: int
    password: bytes
    target: tuple[str, int] | None = None


class LinkReport(_Message, frozen=True):
    number: int  # Of the ProbeLink that it answers.
    error: str = ""  # It follows the worker's name.
    endpoint: tuple[str, int] | None = None  # Of the test that it has opened.
    round_trip_seconds: float = 0
    bytes_per_second: float = 0


Report = Numbered | HeldTickets | HeldMarks | Shutdown | AskForPeers | DiskReport | LinkReport
Order = CancelJob | AskForMarks | DesiredState | Grant | Introductions | Distrust | PruneDisk | ProbeLink


class Heartbeat(Struct, frozen=True):
    status: HostStatus
    held: dict[str, int] = {}  # How many of its jobs came from each gateway.
    echoes: dict[str, int] = {}  # The latest beat that it has seen of each gateway and command.
    started_at: float = 0.0  # Tells which of two processes with one token is the successor.
    endpoint: tuple[str, int] = ("", 0)  # Where other workers reach it, once it listens.


class Verdict(Struct, frozen=True):
    """What a gateway's heartbeat tells one worker. With neither field set, it has yet to look it up."""

    accepted: bool
    refusal: str = ""


# An inbox entry is all the messages that were waiting.
decode_reports = msgspec.json.Decoder(list[Report]).decode
decode_orders = msgspec.json.Decoder(list[Order]).decode
