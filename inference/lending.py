"""What runners and workers say to each other about cached prefixes, apart from any job.

A runner reaches its own worker through a private socket. On one connection, which lasts as long as the
runner, it reports what its memory holds, and is asked to write prefixes to disk. Each further connection is
relayed to a peer, from whose disk the runner borrows:

    borrower                       lender
    Wanted                  ──►    has its runner write that prefix, if it is only in memory
                            ◄──    an Offer for each of the scope's files
    Read, any number        ──►
                            ◄──    that file, sealed as it is on disk

Each of these follows its length. No worker needs a scope's key for any of it.

Both Macs may have that key, so sealing hides nothing from either. These keep each to the tokens that it has:

- A file's name holds a digest of all the tokens up to its end, and a lender never tells a name. So to ask for
  a file is to prove that one has its tokens.
- A borrower sends no token. It sends hints (inference/runner/prefixes/hints.py), and the names of files that
  the lender has shown it knows.
"""

import hashlib
import os
import re
import struct
from pathlib import Path

import msgspec
from msgspec import Struct

from inference.hub_cache import PEERS_SOCKET

LENGTH = struct.Struct("!Q")
FILE_NAME = re.compile(r"([0-9]{1,9})-([0-9]{1,9})-([0-9a-f]{32})-([0-9a-f]{32})\.kv")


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
    hints: list[bytes]  # By which a runner finds the prompt in its memory.
    number: int = 0  # Given by the lender's worker.


class Written(Struct, frozen=True, tag=True):
    number: int  # Of the Wanted that it answers.


class Offer(Struct, frozen=True, array_like=True):
    start: int
    end: int
    tag: bytes  # See `tag_of`.


class Read(Struct, frozen=True):
    name: str


def tag_of(name: str, lender: str) -> bytes:
    """It differs by lender, or one could pass on another's offer, and so learn the name from the borrower."""
    return hashlib.blake2b(f"{name} {lender}".encode(), digest_size=16).digest()


def socket_path() -> str | None:
    """None outside a worker."""
    return str(Path(path).with_name("prefixes")) if (path := os.environ.get(PEERS_SOCKET)) else None


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
