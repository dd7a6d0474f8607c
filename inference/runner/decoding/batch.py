"""The decode loop's step: one pass over the weights for every running reply, its draft, and chunks of prompt.

The batch runs ahead, so that the device never waits for Python. A step is started before the tokens
of the one before are known: it takes them as arrays, and takes every draft in flight to be right. Those
tokens are parsed and sent while the new pass runs. Only then is its sampling queued, so a grammar or a
penalty has seen every earlier token, and holds up nobody. A sequence whose draft turns out wrong loses its
part in the new step, so the batch does not run ahead of drafts that are likely to be.

Between two calls at most one step is in flight, and every sequence in it has had all of its earlier tokens.
"""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import mlx.core as mx

from inference.runner.batching.rows import Feed
from inference.runner.decoding.drafts.speculator import Drafts, Speculator
from inference.runner.decoding.prefill import Chunk, Prefill
from inference.runner.decoding.sequence import Sequence
from inference.runner.decoding.verifier import Drawn, Part, Token
from inference.runner.executor.executor import Executor, Step

# Waiting for a step's tokens idles the device for about this share of it. Running ahead may waste as much.
MOST_WASTED = 0.05
ONE_TOKEN = Feed()


@dataclass(slots=True)
class InFlight:
    step: Step
    parts: dict[Sequence, Part]  # Those that are to get tokens from it.
    chunks: list[Chunk]
    drafts: Drafts
    rows: list[Sequence]  # That were decoding.
    began: float
    drawn: Drawn | None = None


class Batch:
    def __init__(
        self,
        executor: Executor,
        prefill: Prefill,
        speculator: Speculator | None,
        deliver: Callable[[Iterable[Token]], None],
    ) -> None:
        """`deliver` adds each token to its sequence, and sends them all."""
        self._executor = executor
        self._prefill = prefill
        self._speculator = speculator
        self._deliver = deliver
        self._sequences: dict[Sequence, None] = {}
        self._ahead: InFlight | None = None
        self._latest_ids: list[int] = []
        self._finished_at = 0.0

    def __bool__(self) -> bool:
        return bool(self._sequences or self._in_flight())

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._sequences

    @property
    def is_decoding(self) -> bool:
        return bool(self._sequences)

    @property
    def tickets(self) -> set[str]:
        """Of the jobs that have a part in the batch."""
        reading = (chunk.sequence for flight in self._in_flight() for chunk in flight.chunks)
        return {sequence.request.ticket for sequence in (*self._sequences, *reading)}

    def add(self, sequence: Sequence) -> None:
        """The executor holds all of its tokens but the last."""
        self._sequences[sequence] = None

    def remove(self, sequences: list[Sequence]) -> None:
        """The executor is left with no token that the sequence does not have."""
        for sequence in sequences:
            self._sequences.pop(sequence, None)
            if self._speculator:
                self._speculator.forget(sequence)
        for flight in self._in_flight():
            for sequence in sequences:
                if flight.parts.pop(sequence, None) and sequence in flight.rows:
                    self._executor.accept(flight.step, {sequence.id: 1})
            flight.chunks = [chunk for chunk in flight.chunks if chunk.sequence not in sequences]
            flight.step.is_typical = False
        if self._ahead and not (self._ahead.parts or self._ahead.chunks):
            self._ahead = None

    def step(self, chunks: list[Chunk]) -> None:
        """A sequence whose last chunk is among these gets its first token, and joins the batch."""
        pending = self._ahead.parts if self._ahead else {}
        rows = [each for each in self._sequences if each not in pending or pending[each].count <= each.room]
        latest = self._start(rows, chunks)
        earlier, self._ahead = self._ahead, latest
        if earlier:
            self._finish(earlier)
        if latest:
            self._draw(latest)
            if not self._should_run_ahead(latest):
                self.drain()
            self._keep(chunks, latest.step)
        self._executor.tidy()

    def drain(self) -> None:
        """Delivers the tokens that are in flight."""
        earlier, self._ahead = self._ahead, None
        if earlier:
            self._finish(earlier)

    def _in_flight(self) -> Collection[InFlight]:
        return (self._ahead,) if self._ahead else ()

    def _keep(self, chunks: list[Chunk], step: Step) -> None:
        self._executor.accept(step, {chunk.sequence.id: chunk.count for chunk in chunks})
        self._prefill.keep(chunks, step)

    def _start(self, rows: list[Sequence], chunks: list[Chunk]) -> InFlight | None:
        began, pending = time.perf_counter(), self._ahead.parts if self._ahead else {}
        if not (rows or chunks):
            return None
        drafts = self._speculator.drafts(rows, pending) if self._speculator and rows else {}
        feeds, parts, first = {}, {}, 0
        for sequence in rows:
            draft = drafts.get(sequence)
            part = parts[sequence] = Part(sequence, first, draft.tokens if draft else [])
            feeds[sequence.id] = Feed(part.count, part.count) if draft else ONE_TOKEN
            first += part.count
        tokens = self._tokens(list(parts.values()), chunks)
        for chunk in chunks:
            feeds[chunk.sequence.id] = chunk.feed
            if chunk.is_last:
                parts[chunk.sequence], first = Part(chunk.sequence, first), first + 1
                self.add(chunk.sequence)
        return InFlight(self._executor.step(feeds, tokens), parts, chunks, drafts, rows, began)

    def _tokens(self, parts: list[Part], chunks: list[Chunk]) -> mx.array:
        """A step's input. Those of its tokens that the device is still computing are not waited for."""
        pending = self._ahead.parts if self._ahead else {}
        computed = [self._ahead.drawn.tokens] if self._ahead and self._ahead.drawn else []
        known: list[int] = []  # With a zero for each computed token.
        sources: dict[int, int] = {}  # From a place among the input to one among the computed tokens.
        for part in parts:
            if earlier := pending.get(part.sequence):
                sources[len(known)] = earlier.first + earlier.count - 1
            known.append(0 if earlier else part.sequence.last_token)
            if isinstance(part.draft, list):
                known += part.draft
            else:
                start = sum(array.size for array in computed)
                sources |= {len(known) + ahead: start + ahead for ahead in range(part.draft.size)}
                known += [0] * part.draft.size
                computed.append(part.draft)
        for chunk in chunks:
            known += chunk.tokens
        if not sources:
            return mx.array(known)
        pool = mx.concatenate([*computed, mx.array(known, mx.uint32)]).astype(mx.int32)
        return pool[mx.array([sources.get(at, at - len(known)) for at in range(len(known))])]

    def _draw(self, latest: InFlight) -> None:
        step, due = latest.step, []
        # Now, so that the end of the pass runs while grammars' masks are made.
        mx.async_eval(step.logits, step.prompts_read)
        if parts := [part for part in latest.parts.values() if not part.sequence.has_ended]:
            assert step.logits is not None
            latest.drawn = Drawn(step.logits, parts)
            due = [latest.drawn.tokens, list(latest.drawn.scores.values())]
        mx.async_eval(due, step.prompts_read)
        step.logits = None

    def _finish(self, earlier: InFlight) -> None:
        step, drawn = earlier.step, earlier.drawn
        mx.eval(step.prompts_read, drawn and drawn.tokens)
        now = time.perf_counter()
        seconds, self._finished_at = now - max(earlier.began, self._finished_at), now
        if drawn:
            self._deliver(drawn.accept(earlier.parts.values()))
        decoded = [part for sequence in earlier.rows if (part := earlier.parts.get(sequence))]
        self._executor.accept(step, {part.sequence.id: max(part.accepted, 1) for part in decoded})
        if later := self._ahead:
            for part in decoded:
                if max(part.accepted, 1) < part.count:
                    later.parts.pop(part.sequence, None)  # It was fed a history that never came about.
            # Starting a slow step has delayed the wait for this one.
            step.is_typical &= later.step.is_typical and not later.chunks
        if earlier.chunks:
            self._prefill.record(earlier.chunks, seconds)
        if self._speculator:
            self._speculator.observe(earlier.drafts, decoded)
            # A step in which rows join or leave also copies their stack.
            before, self._latest_ids = self._latest_ids, list(step.fed)
            if step.is_typical and not earlier.chunks and before == self._latest_ids:
                self._speculator.record(earlier.rows, earlier.drafts, seconds)

    def _should_run_ahead(self, latest: InFlight) -> bool:
        if self._prefill and self._prefill.reads_apart:
            return False  # The tokens would have to wait for the next chunk.
        if not (latest.rows or self._prefill):
            return False  # It holds nothing but first tokens, which people are waiting for.
        if self._speculator and self._speculator.needs_tokens(list(latest.parts)):
            return False
        doubt = sum(1 - draft.chance for sequence, draft in latest.drafts.items() if sequence in latest.parts)
        return doubt <= MOST_WASTED * len(latest.parts)
