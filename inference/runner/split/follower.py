"""The loop of a rank that does not lead. It gets no jobs, and does what the leader's messages say.

Each public method but `turn` and `close` is a command, whose arguments are checked against its annotations.
"""

import math
import time
from functools import cache
from typing import Any, get_type_hints

import mlx.core as mx
import msgspec
import numpy as np

from inference.jobs import PrefixScope
from inference.runner.batching.rows import Feed
from inference.runner.engine import DISK_POLL_SECONDS
from inference.runner.executor.executor import Step
from inference.runner.prefixes.tree import Key
from inference.runner.process.inbox import Inbox
from inference.runner.process.vitals import Load, Vitals
from inference.runner.split.link import LinkError
from inference.runner.split.passes import RankExecutor

REST_SECONDS = 0.05  # An idle group meets this often, so that the leader hears of the others' memory.


class Follower:
    def __init__(self, executor: RankExecutor, ratio: float, inbox: Inbox, vitals: Vitals) -> None:
        """`ratio` is this rank's KV for each byte that the leader counts."""
        self._executor = executor
        self._link = executor.link
        self._ratio = ratio
        self._inbox = inbox
        self._vitals = vitals
        self._allowance = inbox.next_allowance(None)
        self._steps: dict[int, Step] = {}
        self._ready: set[int] = set()
        self._has_finished = False

    def turn(self) -> None:
        message = self._link.receive_message()
        if not self._link.is_last:
            self._link.send_message(message)  # First, so that the next rank builds its pass beside ours.
        self._vitals.step_began = time.monotonic()
        for name, arguments in msgspec.msgpack.decode(message, type=list[tuple[str, msgspec.Raw]]):
            getattr(self, name)(*_decoder(name).decode(arguments))
        self._executor.tidy()
        self._vitals.step_began = None

    def close(self) -> None:
        """This rank's host has said to stop. The leader hears that, and ends the group in good order."""
        while not self._has_finished:
            self.turn()

    def claim(
        self, id: int, scope: PrefixScope, key: bytes, boundaries: list[int], last_line: list[int]
    ) -> None:
        self._executor.claim(id, scope, _key(key), boundaries, last_line)
        self._ready.update(self._executor.ready())

    def offer(self, id: int, most: int) -> None:
        self._link.least(self._shorten_claim(id, most))

    def restore(self, id: int, length: int, cached: int) -> None:
        self._shorten_claim(id, cached)
        if self._executor.restore(id, length) != cached:
            raise LinkError("A rank has lost a prefix that it offered.")

    def read(self, id: int, chunk: list[int], scored: bool) -> None:
        self._executor.read_chunk(id, chunk, scored=scored)

    def step(self, feeds: dict[int, Feed], tokens: list[int]) -> None:
        step = self._executor.step(feeds, mx.array(tokens))
        step.logits = None
        self._steps[step.number] = step

    def accept(self, step: int, counts: dict[int, int]) -> None:
        self._executor.accept(self._steps[step], counts)

    def retire(self, step: int) -> None:
        del self._steps[step]

    def keep(self, id: int, scope: PrefixScope, key: bytes, step: int | None) -> None:
        self._executor.keep(id, scope, _key(key), self._steps[step] if step else None)

    def pause(self, ids: list[int]) -> None:
        self._executor.pause(ids)

    def drop(self, keys: dict[int, tuple[PrefixScope, bytes] | None]) -> None:
        self._executor.drop({id: named and (named[0], _key(named[1])) for id, named in keys.items()})
        self._ready -= keys.keys()

    def end_caches(self, holders: list[str]) -> None:
        self._inbox.end_caches(frozenset(holders))
        self._executor.end_caches(holders)

    def share_memory(self, running: int, used: int, wanted: int, rests: bool) -> None:
        applied = self._allowance.bytes  # The leader asks again only once it has heard the last answer.
        if self._inbox.has_news:
            self._allowance = self._inbox.take().allowance
        allowed, ceiling = self._allowance.bytes, self._allowance.ceiling
        weights = self._executor.model.weights_bytes
        rooms = (int((each - weights) / self._ratio) for each in (allowed, ceiling))
        self._link.least(*rooms, not self._inbox.is_stopped)
        used, wanted = (math.ceil(each * self._ratio) for each in (used, wanted))
        self._executor.fit(allowed - weights - used)
        self._vitals.load = Load(running, 0, used, self._executor.cached_bytes)
        self._vitals.report_memory(
            applied, min(weights + wanted, ceiling) if weights + wanted > allowed else 0
        )
        if rests and self._link.spins:
            time.sleep(REST_SECONDS)

    def finish(self) -> None:
        self._executor.close()
        self._link.part()
        self._has_finished = True
        self._inbox.stop()

    def _shorten_claim(self, id: int, most: int) -> int:
        while id not in self._ready:
            time.sleep(DISK_POLL_SECONDS)
            self._ready.update(self._executor.ready())
        return self._executor.shorten_claim(id, most)


@cache
def _decoder(name: str) -> msgspec.msgpack.Decoder[Any]:
    *arguments, _ = get_type_hints(getattr(Follower, name)).values()
    return msgspec.msgpack.Decoder(tuple[*arguments])  # type: ignore[valid-type]


def _key(data: bytes) -> Key:
    return np.frombuffer(data, np.int64)
