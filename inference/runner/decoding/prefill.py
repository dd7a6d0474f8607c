"""Reads prompts into caches, a chunk at a time, so that running replies keep moving.

Each prompt is read by itself. mlx-lm would read them in lockstep, padded to the longest, so that a
short prompt paid for another user's long one.
"""

import time
from dataclasses import dataclass, field

from inference.runner.cache import kv
from inference.runner.cache.prefix_cache import PrefixCache
from inference.runner.decoding.model import Model
from inference.runner.decoding.sequence import Computed, Sequence

MIN_CHUNK = 32
# The most seconds and tokens to read between two decode steps, and when nothing is decoding.
SHARED_CHUNK = (0.5, 256)
SOLE_CHUNK = (1.0, 2048)
# Each group that joins the batch costs a copy of its KV, so a burst of short prompts should join
# as one. They are read whole, and count for less against the budget.
SHORT_PROMPT = 64
SHORT_PROMPT_DISCOUNT = 6


@dataclass(eq=False, slots=True)
class Reading:
    sequence: Sequence
    due: int  # Short prompts come first, but cannot overtake a long one for ever.
    tokens: list[int]  # All but the last, which the first decode step reads.
    cache: kv.Cache = field(default_factory=list)
    done: int = 0

    @property
    def is_complete(self) -> bool:
        return self.done == len(self.tokens)


class Prefill:
    def __init__(self, model: Model, prefixes: PrefixCache) -> None:
        self._model = model
        self._prefixes = prefixes
        self._owners: dict[str, list[Reading]] = {}  # In the order of their turns.
        self._last_owner: str | None = None
        self._tokens_read = 0
        self._tokens_per_second = 64.0  # Cautious, until measured.

    def __bool__(self) -> bool:
        return bool(self._owners)

    def add(self, sequence: Sequence) -> None:
        reading = Reading(sequence, self._tokens_read + sequence.length, sequence.tokens()[:-1])
        self._owners.setdefault(sequence.owner, []).append(reading)

    def remove(self, sequences: list[Sequence]) -> list[Computed]:
        """Removes those that are here."""
        computed = []
        for owner in self._owners.keys() & {sequence.owner for sequence in sequences}:
            for reading in [each for each in self._owners[owner] if each.sequence in sequences]:
                self._owners[owner].remove(reading)
                computed.append(Computed(reading.sequence, reading.tokens[: reading.done], reading.cache))
            if not self._owners[owner]:
                del self._owners[owner]
        return computed

    def budget(self, *, shared: bool) -> int:
        """How many tokens to read before the loop does anything else."""
        seconds, most = SHARED_CHUNK if shared else SOLE_CHUNK
        return max(min(int(seconds * self._tokens_per_second), most), MIN_CHUNK)

    def next(self) -> Reading:
        """Owners take turns. Whoever had the last one goes behind all who have come since."""
        if self._last_owner in self._owners:
            self._owners[self._last_owner] = self._owners.pop(self._last_owner)
        owner = self._last_owner = next(iter(self._owners))
        return min(self._owners[owner], key=lambda reading: reading.due)

    def begin(self, reading: Reading) -> None:
        """Starts from the longest cached prefix. This is left until now: a sibling may have just read it."""
        cache, reading.done = self._prefixes.find(reading.sequence.scope, reading.tokens)
        reading.cache = cache or self._model.new_cache()

    def read(self, reading: Reading, budget: int) -> int:
        """Reads one chunk, and returns how much of the budget that took."""
        request = reading.sequence.request
        # A cache that cannot be trimmed serves a later prompt only from a point where it was saved.
        stops = () if self._model.can_always_trim else request.prompt.boundaries
        stop = min((each for each in stops if reading.done < each < len(reading.tokens)), default=None)
        stop = stop or len(reading.tokens)
        is_short = len(reading.tokens) - reading.done <= SHORT_PROMPT
        chunk = reading.tokens[reading.done : stop if is_short else min(reading.done + budget, stop)]
        if not chunk:
            return 0
        began = time.perf_counter()
        self._model.read(chunk, reading.cache)
        speed = len(chunk) / (time.perf_counter() - began)
        if 2 * len(chunk) >= budget >= MIN_CHUNK or speed > self._tokens_per_second:
            self._tokens_per_second = speed  # A small chunk's time is mostly overhead.
        self._tokens_read += len(chunk)
        reading.done += len(chunk)
        if reading.done == stop:
            self._prefixes.keep(reading.sequence.scope, reading.tokens[:stop], reading.cache)
        return len(chunk) // SHORT_PROMPT_DISCOUNT if is_short else len(chunk)
