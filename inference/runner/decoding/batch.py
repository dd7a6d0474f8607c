"""The sequences that are decoding: one pass over the weights gives each of them a token.

Prompts are read before they come here (see prefill.py), so a sequence joins with one token left, and shares
the next pass with the others. mlx-lm's BatchGenerator would give it a pass of its own, and would slice out
log probabilities for every row, which doubles the operations of a small model's step.

On a GPU the batch runs ahead. The next pass needs the last tokens only as arrays, so it starts before they
are known, and they are parsed and sent while it runs. Sampling comes after that, so a grammar or a penalty
has seen the last token by then, and holds up nobody.

A step with drafts gives a row several tokens (verifier.py). Drafts follow from the last token, so the batch
stops running ahead when the speculator expects some, and takes it up again when there are none.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import mlx.core as mx

from inference.runner.batching.grouped import GroupedCache
from inference.runner.cache import kv
from inference.runner.decoding import sampling
from inference.runner.decoding.drafts.drafter import Fed, Pass
from inference.runner.decoding.drafts.speculator import Draft, Speculator
from inference.runner.decoding.row import Row, Token, listed
from inference.runner.decoding.sequence import Sequence, SequenceKV
from inference.runner.decoding.verifier import Run, verify
from inference.runner.executor.model import Model
from inference.runner.vision.reader import shift_after

EVALUATE_STATE_EVERY = 256


@dataclass(slots=True)
class Sampled:
    """Tokens that the device may still be computing."""

    rows: list[Row]
    tokens: mx.array
    scores: dict[Row, tuple[mx.array, mx.array]]  # For the rows that want log probabilities.


class Batch:
    def __init__(self, model: Model, speculator: Speculator | None = None) -> None:
        self._model = model
        self._speculator = speculator
        self._trained = speculator.trained if speculator else None  # It holds its layers of each row's cache.
        self._rows: list[Row] = []  # In the cache's order.
        self._cache = model.new_batch_cache()
        self._joining: dict[Sequence, kv.Cache] = {}
        self._ahead: Sampled | None = None
        self._passes = 0

    def __len__(self) -> int:
        return len(self._rows) + len(self._joining)

    def add(self, sequence: Sequence, cache: kv.Cache) -> None:
        """The cache holds all of the sequence's tokens but the last."""
        self._joining[sequence] = cache

    def remove(self, sequences: list[Sequence]) -> list[SequenceKV]:
        """Removes those that are here. Their caches cost nothing unless they are evaluated."""
        leaving = set(sequences)
        computed = [
            SequenceKV(sequence, sequence.tokens()[:-1], self._joining.pop(sequence))
            for sequence in sequences
            if sequence in self._joining
        ]
        for index, row in enumerate(self._rows):
            if row.sequence in leaving:
                row.present = False
                cache = self._cache.extract(index)
                if self._trained:
                    cache = cache + self._trained.leave(row.sequence)
                computed.append(SequenceKV(row.sequence, row.tokens[: row.cached], cache))
        self._cache.keep([index for index, row in enumerate(self._rows) if row.present])
        self._rows = [row for row in self._rows if row.present]
        if not self._rows:
            self._ahead = None
        if self._speculator:
            for each in computed:
                self._speculator.forget(each.sequence)
        return computed

    def step(self, *, may_run_ahead: bool) -> Iterator[Token]:
        """Starts a decode step and yields tokens, in order. Each must reach its sequence before the next.

        Running ahead leaves this step's tokens for the next call, so that the device computes while Python
        parses, sends and builds the next graph. A first token is never left, nor the last that fits.
        """
        earlier, self._ahead = self._ahead, None
        is_first = bool(self._joining)
        self._join()
        speculator = self._speculator
        asks = speculator is not None and speculator.is_due()
        if speculator and asks and not earlier and (drafts := speculator.drafts(self._sequences())):
            yield from self._check(drafts, speculator, is_timed=not is_first)
            return
        began = time.perf_counter()
        runs_ahead = may_run_ahead and not is_first and self._can_run_ahead()
        inputs = self._inputs(earlier)
        logits = self._forward(inputs)
        if earlier:
            mx.async_eval(logits)
            yield from _deliver(earlier)
        if speculator and asks and runs_ahead:
            runs_ahead = not speculator.expects_drafts(self._sequences())
        sampled = self._sample(logits)
        if runs_ahead:
            self._ahead = sampled
        else:
            yield from _deliver(sampled)
        if speculator:
            if not is_first and bool(earlier) == runs_ahead:  # Else this call waited for two passes, or none.
                speculator.cost.record_plain(time.perf_counter() - began)
            if speculator.is_observed:
                self._show(
                    speculator, [Fed(row.sequence, row.cached - 1, 1, 1, None) for row in self._rows], inputs
                )

    def drain(self) -> Iterator[Token]:
        """Yields the tokens that running ahead has left. Each cache then holds all tokens but the last."""
        earlier, self._ahead = self._ahead, None
        if earlier:
            yield from _deliver(earlier)

    def _check(
        self, drafts: dict[Sequence, Draft], speculator: Speculator, *, is_timed: bool
    ) -> Iterator[Token]:
        """A step in which some rows are fed a draft after their last token."""
        assert isinstance(self._cache, GroupedCache)
        began = time.perf_counter()
        runs: list[Run] = []
        tokens: list[int] = []
        for row in self._rows:
            draft = drafts[row.sequence].tokens if row.sequence in drafts else []
            runs.append(Run(row, draft, len(tokens)))
            tokens += [row.tokens[-1], *draft]
        inputs = mx.array(tokens)
        yield from verify(self._forward(inputs, [run.count for run in runs]), runs)
        for index, run in enumerate(runs):
            self._cache.roll_back(index, run.count - run.kept)
        if is_timed:
            speculator.cost.record(
                len(runs), len(drafts), len(tokens) - len(runs), time.perf_counter() - began
            )
        if speculator.is_observed:
            drafters = {sequence: draft.drafter for sequence, draft in drafts.items()}
            fed = [
                Fed(row.sequence, row.cached - run.kept, run.count, run.kept, drafters.get(row.sequence))
                for row, run in zip(self._rows, runs, strict=True)
            ]
            self._show(speculator, fed, inputs)

    def _show(self, speculator: Speculator, fed: list[Fed], inputs: mx.array) -> None:
        assert isinstance(self._cache, GroupedCache)
        speculator.observe(Pass(fed, inputs, self._cache.in_order))

    def _sequences(self) -> list[Sequence]:
        return [row.sequence for row in self._rows]

    def _join(self) -> None:
        if self._joining:
            rows = [Row(sequence, sequence.tokens(), sequence.length - 1) for sequence in self._joining]
            shifts = [
                shift_after(self._model.encoder, each.request.prompt.pictures) for each in self._joining
            ]
            caches = []
            for sequence, cache in self._joining.items():
                own, drafts = self._model.split(cache)
                caches.append(own)
                if self._trained:
                    self._trained.join(sequence, drafts)
            self._cache.add(caches, [row.cached for row in rows], shifts)
            self._rows = self._rows + rows
            self._joining = {}
            if self._speculator:
                self._speculator.cost.rows_changed()

    def _inputs(self, earlier: Sampled | None) -> mx.array:
        """Each row's last token. Those of an earlier step are taken without waiting for them."""
        if earlier is None:
            return mx.array([row.tokens[-1] for row in self._rows])
        if earlier.rows == self._rows:
            return earlier.tokens
        stayed = [index for index, row in enumerate(earlier.rows) if row.present]
        joined = mx.array([row.tokens[-1] for row in self._rows[len(stayed) :]], earlier.tokens.dtype)
        return mx.concatenate([earlier.tokens[mx.array(stayed, mx.int32)], joined])

    def _forward(self, inputs: mx.array, counts: list[int] | None = None) -> mx.array:
        self._passes += 1
        if self._passes % EVALUATE_STATE_EVERY == 0:
            self._cache.evaluate()  # Counters that no logit depends on would grow a lazy graph for ever.
        cache = self._cache
        logits = cache.forward(inputs, counts) if isinstance(cache, GroupedCache) else cache.forward(inputs)
        return logits[:, : self._rows[0].sequence.sampler.width].astype(mx.float32)

    def _sample(self, logits: mx.array) -> Sampled:
        rows = self._rows
        samplers = [row.sequence.sampler for row in rows]
        tokens = sampling.sample(logits, samplers, [row.position for row in rows])
        scores = {}
        for index, row in enumerate(rows):
            row.cached += 1
            if (alternatives := row.sequence.request.job.top_logprobs) is not None:
                scores[row] = sampling.score(logits[index], tokens[index], alternatives)
        mx.async_eval(tokens, list(scores.values()))
        return Sampled(rows, tokens, scores)

    def _can_run_ahead(self) -> bool:
        return self._model.can_run_ahead and not any(
            row.sequence.length + 2 >= row.sequence.max_length for row in self._rows
        )


def _deliver(sampled: Sampled) -> Iterator[Token]:
    for row, token in zip(sampled.rows, cast(list[int], sampled.tokens.tolist()), strict=True):
        if row.present:
            row.tokens.append(token)
            scores = sampled.scores.get(row)
            yield row.sequence, token, scores and listed(*scores), False
