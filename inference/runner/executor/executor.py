"""The one owner of a model's weights and of all KV, running or cached.

Everything else in the runner decides, and tells the executor what to do with sequences that it knows by their
ids. The executor reads no clock to choose a pass, and knows nothing of jobs, users or sampling.

A sequence is claimed, restored, fed by any number of steps, and dropped. One that a step leaves out keeps its
KV. A step builds its pass without waiting for it, so the next may be built before its tokens are known. Each
fed sequence is then told how many of the step's tokens to accept. Accepting fewer than all also takes back
whatever a later step has fed it.
"""

import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

from inference.jobs import PrefixScope
from inference.runner.adapters.scope import AdaptedScope
from inference.runner.batching.rows import Feed, Row, Run
from inference.runner.cache import kv
from inference.runner.cache.footprint import capacity
from inference.runner.executor.drafts.drafting import Drafting, Draw
from inference.runner.executor.model import Model
from inference.runner.prefixes.disk import DiskTier
from inference.runner.prefixes.store import PrefixCache
from inference.runner.prefixes.tree import Key
from inference.runner.prompts.pictures.marks import Shown
from inference.runner.vision.reader import PictureReader, shift_after
from inference.settings import HostSettings

EVALUATE_STATE_EVERY = 256


class Fed(NamedTuple):
    first: int  # The place of the sequence's first token among the step's.
    draft: Run | None
    marked: dict[int, kv.Cache]  # Its cache at each mark of a chunk, by its length there.


@dataclass(slots=True)
class Step:
    """A pass that has been built."""

    number: int
    logits: mx.array | None  # For the tokens that need them, in the order of the feeds.
    prompts_read: mx.array | None  # Evaluating it computes the KV of the step's chunks of prompt.
    is_typical: bool  # Nothing was compiled for it, so its time says what later ones will take.
    fed: dict[int, Fed]
    tokens: mx.array
    hidden: mx.array | None


class Executor:
    stages = 1  # How many machines a pass goes through, one after another.

    def __init__(self, model: Model, settings: HostSettings, disk: DiskTier | None) -> None:
        self.model = model
        cap = None if settings.prefix_cache_gb is None else int(min(settings.prefix_cache_gb, 1e9) * 2**30)
        self.prefixes = PrefixCache(model.new_cache, cap, disk, wants_stops=not model.can_always_trim)
        self._batch = model.new_batch()
        self._drafting = Drafting(model.draft) if model.draft else None
        self._rows: dict[int, Row] = {}
        self._adapters: dict[int, str] = {}  # Of the sequences that have one, from their claim on.
        self._pictures: dict[int, PictureReader] = {}
        self._steps = 0
        self._starts_early = True

    @property
    def cached_bytes(self) -> int:
        return self.prefixes.bytes

    @property
    def awaits_disk(self) -> bool:
        return self.prefixes.is_busy

    def fit(self, room: int) -> None:
        """Holds the prefix cache to this many bytes."""
        self.prefixes.fit(room)

    def longest_chunk(self, context: int) -> int:
        """As far as memory goes. Only a split model limits that."""
        return sys.maxsize

    def claim(
        self, id: int, scope: PrefixScope, key: Key, boundaries: Sequence[int], last_line: Sequence[int]
    ) -> None:
        """Protects the sequence's cached prefix, and has the disk searched for it."""
        if isinstance(scope, AdaptedScope):
            self._adapters[id] = scope.adapter
        self.prefixes.claim(id, scope, key, boundaries, last_line)

    def ready(self) -> list[int]:
        """The claims that can now be restored. Each is named once."""
        return self.prefixes.ready()

    def shorten_claim(self, id: int, most: int) -> int:
        """Has `restore` take at most this many tokens from the prefix cache, and returns how many it will."""
        return self.prefixes.shorten(id, most)

    def restore(self, id: int, length: int, pictures: tuple[Shown, ...] = ()) -> int:
        """Gives a sequence KV with room for `length` tokens. Returns how many came from the prefix cache."""
        model = self.model
        cache, cached = self.prefixes.find(id, capacity(length)) or (model.empty_cache(), 0)
        own, drafts = model.split(cache)
        if self._drafting and (surplus := cached - self._drafting.add(id, drafts, cached)):
            own, cached = kv.restore(own, surplus), cached - surplus
        shift, adapter = shift_after(model.encoder, pictures), self._adapters.get(id, "")
        self._rows[id] = Row(own, cached, length, shift, adapter)
        if pictures and model.encoder:
            self._pictures[id] = PictureReader(model.network, model.encoder, pictures)
        return cached

    def stops(self, id: int) -> set[int]:
        """Where the prefix cache would like a restored sequence's KV, beside the end of its prompt."""
        return self.prefixes.stops(id)

    def read(self, id: int, tokens: list[int], end: int, *, scored: bool) -> tuple[int, mx.array | None]:
        """Reads a prompt's tokens up to about `end`, in a pass of its own, and waits for that.

        Returns the sequence's new length and, if it is `scored`, the chunk's logits.
        Near a picture a chunk ends where it must, and the call may only take a step in encoding the picture.
        """
        row, pictures = self._rows[id], self._pictures.get(id)
        if pictures and pictures.must_encode(row.length):
            pictures.encode(row.length)
            return row.length, None
        chunk = tokens[row.length : pictures.chunk_end(row.length, end) if pictures else end]
        logits = self.read_chunk(id, chunk, scored=scored)
        return row.length, logits

    def read_chunk(self, id: int, chunk: list[int], *others: mx.array, scored: bool) -> mx.array | None:
        """`others` are further inputs of the network, as in `step`."""
        row, pictures = self._rows[id], self._pictures.get(id)
        self._batch.release([row])
        kv.resize(row.cache, row.reserved)
        with self.model.selection.selected([row.adapter]):
            logits = (
                pictures.read(row.length, chunk, row.cache)
                if pictures
                else self.model.read(chunk, row.cache, *others)
            )
        row.length += len(chunk)
        mx.eval(row.compact())
        if self._drafting and self.model.grouped:
            self._drafting.follow(id, mx.array(chunk), self.model.grouped.take_hidden())
            self._drafting.limit_lag()
        return logits if scored else None

    def step(self, feeds: dict[int, Feed], tokens: mx.array, *others: mx.array) -> Step:
        """One pass over the weights for all these sequences. Their tokens come one sequence after another."""
        rows, model = self._rows, self.model
        self._steps += 1
        if self._steps % EVALUATE_STATE_EVERY == 0:
            # Counters that no logit depends on would grow a lazy graph for ever.
            kv.submit(self._batch.state(), [layer.state for id in feeds for layer in rows[id].layers])
        by_row = {rows[id]: feed for id, feed in feeds.items()}
        logits, runs, hidden = self._batch.forward(by_row, tokens, *others, starts_early=self._starts_early)
        fed, first, written = {}, 0, []
        for id, feed in feeds.items():
            run, marked = runs.get(rows[id]), {}
            if run and feed.is_prompt:
                # A run keeps what every layer made of all its tokens, which is too much for a chunk.
                marked = {run.start + mark: run.cache_at(mark) for mark in feed.marks}
                written += [
                    *run.row.compact(),
                    *(array for each in marked.values() for array in kv.compact(each)),
                ]
                run = None
            fed[id] = Fed(first, run, marked)
            first += feed.count
        prompts_read = mx.depends(mx.array(0), written) if written else None
        is_typical = not model.grouped or model.grouped.stages.is_warm
        return Step(self._steps, logits, prompts_read, is_typical, fed, tokens, hidden)

    def accept(self, step: Step, counts: dict[int, int]) -> None:
        """Each of these sequences keeps so many of the tokens that the step fed it, and at least one."""
        for id, count in counts.items():
            first, run, _ = step.fed[id]
            if run and count < run.feed.count:
                run.roll_back(count)
            if self._drafting:
                kept = slice(first, first + count)
                self._drafting.follow(
                    id, step.tokens[kept], None if step.hidden is None else step.hidden[kept]
                )

    def guess(self, last_tokens: dict[int, int], lengths: dict[int, int], draw: Draw) -> dict[int, mx.array]:
        """The draft network's next tokens, unevaluated. No step of these sequences may be in flight."""
        assert self._drafting
        if self._drafting.network.reads_model_cache:
            self._batch.release({self._rows[id] for id in lengths})
        return self._drafting.guess(last_tokens, lengths, {id: self._rows[id].cache for id in lengths}, draw)

    def keep(self, id: int, scope: PrefixScope, key: Key, step: Step | None = None) -> None:
        """Offers the prefix cache a sequence's KV: all of it, or up to a mark of its latest step."""
        row, marked = self._rows[id], step.fed[id].marked if step else {}
        self._batch.release([row])
        cache = marked.pop(len(key), row.cache)
        self.prefixes.keep(
            scope, key, cache + (self._drafting.cache_at(id, len(key)) if self._drafting else []), id
        )

    def pause(self, ids: Iterable[int]) -> None:
        """Lets go of what these sequences share with others: a step's arrays, and the picture encoder."""
        for id in self._rows.keys() & ids:
            self._batch.set_aside.add(self._rows[id])
            if id in self._pictures:
                self._pictures[id].forget_encoding()

    def drop(self, keys: dict[int, tuple[PrefixScope, Key] | None]) -> None:
        """Ends these sequences. Each that comes with a scope and a key leaves its KV to the prefix cache."""
        self.prefixes.release(keys)
        for id in keys:
            self._adapters.pop(id, None)
        rows = {id: self._rows.pop(id) for id in keys if id in self._rows}
        self._batch.release(set(rows.values()))
        self._batch.set_aside.difference_update(rows.values())
        for id, row in rows.items():
            self._pictures.pop(id, None)
            # A sequence that failed may have been fed a token that it never got.
            if (named := keys[id]) and len(named[1]) >= row.length:
                drafts = self._drafting.cache_at(id, row.length) if self._drafting else []
                self.prefixes.keep(named[0], named[1][: row.length], row.cache + drafts)
            if self._drafting:
                self._drafting.remove(id)

    def end_caches(self, holders: Collection[str]) -> None:
        """Drops these holders' cached prefixes. Their running sequences go on."""
        self.prefixes.forget(holders)

    def tidy(self) -> None:
        """Does the copying that no token waits for. Call it once a step's tokens have been sent."""
        while self._batch.set_aside:
            kv.submit(kv.compact(self._batch.set_aside.pop().cache))
        if self._drafting:
            self._drafting.limit_lag()

    def close(self) -> None:
        """Returns once the prefix cache is in its disk tier."""
        self.prefixes.close()
