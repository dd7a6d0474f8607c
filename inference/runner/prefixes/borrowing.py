"""Fetches a prefix's files from a peer, for as long as that is sooner than reading its tokens.

The link's speed is measured by the transfer itself. Each byte that arrives earns the time that its share of a
token would take to read, and a transfer that falls behind that is given up. What has come by then is used.
The speed is remembered, so that the next prompts do not try a link that is too slow. These hold:

- A peer that is gone, frozen or slow costs a few seconds, and no transfer outlasts the reading that it saves.
- Nothing is believed. A file must open under the scope's key, and must have the shapes of this model's cache.
"""

import contextlib
import io
import logging
import math
import socket
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import msgspec

from inference import lending
from inference.lending import LENGTH, Borrow, Offer, Read, Speeds, Wanted, frame, tag_of
from inference.runner.prefixes.disk_index import entries_for
from inference.runner.prefixes.hints import hints_for
from inference.runner.prefixes.sealing import Sealer
from inference.runner.prefixes.tree import Key

logger = logging.getLogger(__name__)

GRACE_SECONDS = 2  # The head start of a transfer, and the longest silence within it.
# The peer may first have to write the prefix, for which it gets this share of the time to read it.
WRITING_SHARE, LONGEST_WRITING_SECONDS = 1 / 8, 15
REMEMBERED_SECONDS = 600
MEASURABLE_BYTES = 2**22  # The time for fewer is mostly that of the round trips.
MAX_LISTING_BYTES = 2**20  # Enough for a full disk tier.
CHUNK_BYTES = 2**20


class Lender(NamedTuple):
    model: str
    name: str
    token_seconds: float  # What this runner would take to read a token of that prompt.
    boundaries: Sequence[int] = ()  # Of that prompt. Its later turns may go back to their snapshots.


class LinkSpeeds:
    """In bytes a second."""

    def __init__(self) -> None:
        self.latest = Speeds().bytes_fetched
        self._measured: dict[str, tuple[float, float]] = {}  # By peer, with when.

    def to(self, peer: str) -> float:
        """Infinite if it has not been measured lately, so that it is tried."""
        speed, when = self._measured.get(peer, (math.inf, -math.inf))
        return speed if time.monotonic() < when + REMEMBERED_SECONDS else math.inf

    def record(self, peer: str, speed: float) -> None:
        self.latest, self._measured[peer] = speed, (speed, time.monotonic())


class PeerFiles:
    """A peer's files of one scope and model. Once anything has gone wrong, none opens."""

    def __init__(self, lender: Lender, tokens: int, token_bytes: int, speeds: LinkSpeeds) -> None:
        """`tokens` is the most that the peer can save this runner."""
        self._lender, self._speeds = lender, speeds
        self._reading_seconds = tokens * lender.token_seconds
        self._byte_seconds = lender.token_seconds / max(token_bytes, 1)
        self._socket = socket.socket(socket.AF_UNIX)
        self._received = 0
        self._waited = 0.0  # For the peer alone, so that opening its files is not held against the link.
        self._has_fallen_behind = False

    @property
    def is_worth_trying(self) -> bool:
        return self._speeds.to(self._lender.name) * self._byte_seconds > 1

    def names(self, sealer: Sealer, key: Key) -> list[str]:
        """Of the peer's files that lie wholly within this prompt."""
        offers = self._offers(Wanted(sealer.folder_name, hints_for(sealer, key)))
        spans = list({(each.start, each.end) for each in offers if 0 <= each.start <= each.end <= len(key)})
        tags, names = {each.tag for each in offers}, (each.name for each in entries_for(sealer, key, spans))
        return [name for name in names if tag_of(name, self._lender.name) in tags]

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        try:
            self._socket.sendall(frame(Read(name)))
            yield self._answer(math.inf)
        except (OSError, ValueError) as error:
            if self._socket.fileno() >= 0:
                logger.warning("Gave up fetching KV from %s: %s", self._lender.name, error)
            self._socket.close()
            raise

    def close(self) -> None:
        self._socket.close()
        if self._received >= MEASURABLE_BYTES or self._has_fallen_behind:
            self._speeds.record(self._lender.name, max(self._received, 1) / self._waited)

    def _offers(self, wanted: Wanted) -> list[Offer]:
        patience = GRACE_SECONDS + min(WRITING_SHARE * self._reading_seconds, LONGEST_WRITING_SECONDS)
        try:
            self._socket.settimeout(patience)
            self._socket.connect(lending.socket_path() or "")
            self._socket.sendall(frame(Borrow(self._lender.model, self._lender.name)) + frame(wanted))
            self._socket.recv(1, socket.MSG_PEEK)
            return msgspec.msgpack.decode(self._answer(MAX_LISTING_BYTES).read(), type=list[Offer])
        except (OSError, msgspec.DecodeError, UnicodeError):
            return []

    def _answer(self, limit: float) -> BinaryIO:
        (size,) = LENGTH.unpack(self._receive(LENGTH.size).read())
        if size > limit:
            raise ConnectionError("it sent more than was asked for")
        return self._receive(size)

    def _receive(self, size: int) -> BinaryIO:
        received = io.BytesIO()
        while left := size - received.tell():
            earned = min(self._received * self._byte_seconds, self._reading_seconds)
            if (ahead := GRACE_SECONDS + earned - self._waited) <= 0:
                self._has_fallen_behind = True
                raise TimeoutError("reading the tokens is sooner")
            self._socket.settimeout(min(ahead, GRACE_SECONDS))
            began = time.monotonic()
            try:
                data = self._socket.recv(min(left, CHUNK_BYTES))
            except TimeoutError:
                self._has_fallen_behind = ahead < GRACE_SECONDS
                raise
            finally:
                self._waited += time.monotonic() - began
            if not data:
                raise ConnectionError("the connection was closed")
            self._received += received.write(data)
        received.seek(0)
        return received
