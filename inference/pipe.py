"""What a host and its runner say to each other: length-prefixed JSON over a socket pair.

The host starts `python -m inference.runner FD` and sends Launch. The runner exits when the socket closes.
"""

import struct

import msgspec
from msgspec import Struct

from inference.events import Event
from inference.jobs import Job, ModelSpec, Split, encode_job
from inference.settings import HostSettings
from inference.status import ModelStatus

LENGTH = struct.Struct("!I")
DEVICE_ERROR_STATUS = 70  # What a runner exits with when the GPU has failed it.


class Room(Struct, frozen=True):
    """The bytes that a host could give to its share of a split model."""

    free: int  # Beside the models that are loaded.
    most: int  # Beside those that are pinned.


class Membership(Struct, frozen=True):
    """A runner's place among those that serve one model together. Rank 0 leads, and alone gets jobs."""

    split: Split
    rank: int
    addresses: tuple[str, ...]  # Where each rank listens, as IP:PORT.
    rooms: tuple[Room, ...]  # Layers are divided by these.
    # For a tensor split over RDMA: for each rank, its device that leads to each other rank.
    rdma_devices: tuple[tuple[str | None, ...], ...] = ()
    patience: float = (
        4  # A rank that is frozen for this many seconds ends the group, and so does a dead link.
    )


class Launch(Struct, frozen=True, tag="launch"):
    model: ModelSpec
    settings: HostSettings
    memory_budget: int  # The host's whole budget: what does not fit in it never will.
    member: Membership | None = None
    in_worker: bool = False  # Its host is not the gateway's own.


class Join(Struct, frozen=True, tag="join"):
    """Seats a further registration of the runner's base. It gets jobs only once its seat is ready."""

    seat: int  # Never used twice.
    model: ModelSpec


class Leave(Struct, frozen=True, tag="leave"):
    """Frees a seat, which has no jobs."""

    seat: int


class Cancel(Struct, frozen=True, tag="cancel"):
    ticket: str


class Allowance(Struct, frozen=True, tag="allowance"):
    """How much memory the runner may hold in all. It loads its weights once this covers them.

    When it shrinks, the runner sheds its prefix cache to fit and admits nothing more until it does.
    """

    bytes: int
    ceiling: int  # The most that the host could ever allow, given the models that are pinned.


class EndCaches(Struct, frozen=True, tag="end_caches"):
    """Nothing of these holders' is to be kept from now on, in memory or on disk."""

    holders: frozenset[str]


class Stop(Struct, frozen=True, tag="stop"):
    """Tells a runner that is ready to write its prefix cache to disk, and exit."""


Order = Launch | Join | Leave | Job | Cancel | Allowance | EndCaches | Stop


class SeatReport(Struct, frozen=True):
    status: ModelStatus  # Its weights are its adapter's alone.
    is_unshareable: bool = False  # It has failed here, but may work in a runner of its own.


class RunnerHeartbeat(Struct, frozen=True):
    """Sent twice a second, and at once when the state, the allowance or a shortage changes."""

    status: ModelStatus
    allowance: int  # The latest that it has applied; until then the host must count the one before.
    wanted_bytes: int  # The allowance that it needs to go on, or 0 when it has enough.
    step_seconds: float  # How long the current decode step or prefill chunk has taken; 0 when idle.
    link_seconds: float = 0  # How long a rank has had nothing to do but wait for another.
    seats: dict[int, SeatReport] = {}


class Report(Struct, frozen=True, array_like=True):
    """One for each decode step, whatever the size of the batch."""

    events: list[Event]
    heartbeat: RunnerHeartbeat | None = None


decode_order = msgspec.json.Decoder(Order).decode
decode_report = msgspec.json.Decoder(Report).decode


def frame(message: Order | Report) -> bytes:
    body = msgspec.json.encode(message)
    return LENGTH.pack(len(body)) + body


def frame_job(job: Job) -> bytearray:
    """As `frame`, without a copy, since a job may be hundreds of megabytes. Raises JobError."""
    framed = encode_job(job, LENGTH.size)
    LENGTH.pack_into(framed, 0, len(framed) - LENGTH.size)
    return framed
