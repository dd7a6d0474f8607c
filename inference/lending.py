"""What runners and workers say to each other about cached prefixes, apart from any job.

A runner reaches its own worker through a private socket. On one connection, which lasts as long as the
runner, it reports what its memory holds, and is asked to write prefixes to disk. Each further connection is
relayed to a peer, from whose disk the runner borrows:

    borrower                       lender
    Wanted                  ──►    has its runner write that prefix, if it is only in memory
                            ◄──    the names of the scope's files
    Read, any number        ──►
                            ◄──    that file, sealed as it is on disk

Each of these follows its length. No worker needs a scope's key for any of it.
"""

import os
import struct
from pathlib import Path

import msgspec
from msgspec import Struct

from inference.hub_cache import PEERS_SOCKET

LENGTH = struct.Struct("!Q")


class Speeds(Struct, frozen=True):
    """As a runner has last measured them. The defaults are those of a 30B mixture of experts on 1 GbE."""

    tokens_read: float = 650  # A second.
    bytes_fetched: float = 110e6


class Holding(Struct, frozen=True, tag=True):
    """What has changed in a runner's memory."""

    models: frozenset[str]  # For which it has had jobs. Those with one base share a runner.
    speeds: Speeds
    added: list[int] = []  # Marks. See inference/chains.py.
    removed: list[int] = []


class Borrow(Struct, frozen=True, tag=True):
    """Has the rest of its connection relayed to this peer."""

    model: str
    peer: str


class Wanted(Struct, frozen=True):
    folder: str  # Of one scope and model, in the disk tier.
    tokens: bytes  # The prompt, sealed under the scope's key. A runner that holds none of it has no such key.
    number: int = 0  # Given by the lender's worker.


class Written(Struct, frozen=True, tag=True):
    number: int  # Of the Wanted that it answers.


class Read(Struct, frozen=True):
    name: str
    limit: int | None = None  # In bytes.


def socket_path() -> str | None:
    """None outside a worker."""
    return str(Path(path).with_name("prefixes")) if (path := os.environ.get(PEERS_SOCKET)) else None


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
