"""Which marks a worker holds: its own count, and each gateway's copy.

A worker holds the marks in its runners' memory, those on its disk, and those of the prompts that it has been
sent. A gateway is told all of them when it first speaks to the worker, and from then on what changes. So a
gateway that has just started knows as much as any other.

Any message may be lost or come twice. Each therefore carries a checksum of the whole, and an empty one goes
out every few seconds. A gateway whose copy has another checksum asks for all of it again.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from operator import xor

from inference.fleet.messages import HeldMarks
from inference.lending import Speeds

# A prefix passes from a job to memory to disk, and each says so a little after the one before has let go.
LINGER_SECONDS = 3
ASK_AGAIN_SECONDS = 2
MAX_MARKS = 1_000_000  # More than a full disk tier has.


class Holdings:
    """The worker's end."""

    def __init__(self, send: Callable[[str, HeldMarks], None]) -> None:
        self.speeds: dict[str, Speeds] = {}  # By model.
        self._send = send
        self._counts: Counter[int] = Counter()  # In how many places each mark is.
        self._checksum = 0
        self._gateways: set[str] = set()
        self._has_held = False

    def add(self, marks: Collection[int]) -> None:
        new = list(set(marks).difference(self._counts))
        self._counts.update(marks)
        if new:
            self._has_held = True
            self._announce(new, [])

    def remove(self, marks: Collection[int]) -> None:
        if marks:
            asyncio.get_running_loop().call_later(LINGER_SECONDS, self._remove, marks)

    def meet(self, gateway: str) -> None:
        if gateway not in self._gateways:
            self._gateways.add(gateway)
            if self._has_held:
                self.tell_all(gateway)

    def tell_all(self, gateway: str) -> None:
        self._send(gateway, HeldMarks(list(self._counts), [], self._checksum, self.speeds, is_whole=True))

    def forget(self, gateway: str) -> None:
        self._gateways.discard(gateway)

    def confirm(self) -> None:
        if self._has_held:
            self._announce([], [])

    def _remove(self, marks: Collection[int]) -> None:
        if gone := count_down(self._counts, marks):
            self._announce([], gone)

    def _announce(self, added: list[int], removed: list[int]) -> None:
        self._checksum ^= _checksum(added) ^ _checksum(removed)
        for gateway in self._gateways:
            self._send(gateway, HeldMarks(added, removed, self._checksum, self.speeds))


class KnownHoldings:
    """A gateway's end."""

    def __init__(self) -> None:
        self.speeds: dict[str, Speeds] = {}
        self.sent: Counter[int] = Counter()  # Of its open attempts, which the worker may not have heard of.
        self.has_heard = False
        self._marks: set[int] = set()
        self._checksum = 0
        self._may_ask_at = 0.0

    def __contains__(self, mark: object) -> bool:
        return mark in self._marks or mark in self.sent

    def update(self, news: HeldMarks) -> bool:
        """True if the worker should now be asked for all of its marks."""
        if news.is_whole or len(self._marks) > MAX_MARKS:
            self._marks, self._checksum = set(), 0
        changed = (set(news.added) - self._marks) | (self._marks & set(news.removed))
        self._marks ^= changed
        self._checksum ^= _checksum(changed)
        self.speeds, self.has_heard = news.speeds, True
        if self._checksum == news.checksum or time.monotonic() < self._may_ask_at:
            return False
        self._may_ask_at = time.monotonic() + ASK_AGAIN_SECONDS
        return True


def count_down(counts: Counter[int], marks: Iterable[int]) -> list[int]:
    """Returns the marks that are now in no place. Subtracting a Counter would walk all of `counts`."""
    gone = []
    for mark in marks:
        counts[mark] -= 1
        if counts[mark] <= 0:
            del counts[mark]
            gone.append(mark)
    return gone


def _checksum(marks: Iterable[int]) -> int:
    return reduce(xor, marks, 0)
