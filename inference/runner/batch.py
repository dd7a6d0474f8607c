"""The sequences that are decoding, on mlx-lm's BatchGenerator.

The generator merges, pads and filters their caches and runs the model. Prompts are read before they come
here (see prefill.py), so a sequence joins with one token left and is sampled in the same step. Tokens are
taken from our sampler, because the generator's own responses come a step late.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import mlx.core as mx
from mlx_lm.generate import BatchGenerator

from inference.runner import kv, sampling
from inference.runner.batch_cache import BatchCache
from inference.runner.model import Model
from inference.runner.sequence import Computed, Scores, Sequence

EVALUATE_STATE_EVERY = 256


@dataclass(slots=True)
class Row:
    sequence: Sequence
    uid: int
    position: int  # Of the next token to draw.
    present: bool = True


@dataclass(slots=True)
class Draw:
    """Tokens that the device may still be computing."""

    rows: list[Row]
    tokens: mx.array
    scores: dict[int, tuple[mx.array, mx.array]]  # By uid, for the rows that want log probabilities.


class Batch:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._generator: BatchGenerator | None = None
        self._rows: dict[Sequence, Row] = {}
        self._running: list[Row] = []
        self._joining: list[Row] = []
        self._groups: Iterator[list[Row]] = iter(())
        self._logits: mx.array | None = None
        self._draws: list[Draw] = []
        self._passes = 0

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._rows

    def add(self, sequence: Sequence, cache: kv.Cache) -> None:
        """The cache holds all of the sequence's tokens but the last."""
        self._generator = self._generator or self._new_generator()
        *cached, last = sequence.tokens()
        (uid,) = self._generator.insert([[last]], caches=[[BatchCache(cache)]], all_tokens=[cached])
        self._rows[sequence] = Row(sequence, uid, len(sequence.generated))
        self._joining.append(self._rows[sequence])

    def remove(self, sequences: list[Sequence]) -> list[Computed]:
        """Removes those that are here. Their caches cost nothing unless they are evaluated."""
        rows = [self._rows.pop(sequence) for sequence in sequences if sequence in self._rows]
        if not rows or not self._generator:
            return []
        for row in rows:
            row.present = False
        self._running = [row for row in self._running if row.present]
        self._joining = [row for row in self._joining if row.present]
        caches = self._generator.remove([row.uid for row in rows], return_prompt_caches=True)
        if not self._rows:
            # A generator that only ever sees one-token replies piles up their last inputs.
            self._generator = None
            self._draws.clear()
        extracted = (caches[row.uid] for row in rows)
        return [
            Computed(row.sequence, tokens, cache.layers)
            for row, ([cache], tokens) in zip(rows, extracted, strict=True)
        ]

    def step(self, *, may_run_ahead: bool) -> Iterator[tuple[Sequence, int, Scores | None]]:
        """Starts a decode step and yields tokens, in order.

        Running ahead leaves this step's tokens for the next call, so that the device computes while Python
        parses, sends and builds the next graph. A first or last token is never left.
        """
        assert self._generator
        joined = bool(self._joining)
        self._groups = filter(None, [self._running, self._joining])  # The generator's order of work.
        self._generator.next()
        if joined:
            self._running, self._joining = self._running + self._joining, []
        left = 1 if may_run_ahead and not joined and self._can_run_ahead() else 0
        while len(self._draws) > left:
            draw = self._draws.pop(0)
            for row, token in zip(draw.rows, cast(list[int], draw.tokens.tolist()), strict=True):
                if row.present:
                    scores = draw.scores.get(row.uid)
                    yield row.sequence, token, scores and _listed(*scores)

    def _can_run_ahead(self) -> bool:
        return self._model.can_run_ahead and not any(
            row.sequence.sampler.needs_history or row.sequence.length + 2 >= row.sequence.max_length
            for row in self._running
        )

    def _new_generator(self) -> BatchGenerator:
        # The scheduler bounds the batch and each sequence knows its own end, so nothing here is limited.
        return BatchGenerator(
            self._forward,
            sampler=self._sample,
            max_tokens=sys.maxsize,
            completion_batch_size=sys.maxsize,
            prefill_batch_size=sys.maxsize,
            stream=mx.default_stream(mx.default_device()),
        )

    def _forward(self, inputs: mx.array, cache: list[BatchCache]) -> mx.array:
        layers = cache[0].layers
        self._passes += 1
        if self._passes % EVALUATE_STATE_EVERY == 0:
            kv.evaluate(layers)  # Counters that no logit depends on would grow a lazy graph for ever.
        logits: mx.array = self._model.network(inputs, cache=layers)
        self._logits = logits
        # The generator would normalise them, in 16 bits, for the sampler. Ours needs them as they are.
        return mx.zeros((len(inputs), 1, 1))

    def _sample(self, _: mx.array) -> mx.array:
        rows = next(self._groups)
        assert self._logits is not None
        samplers = [row.sequence.sampler for row in rows]
        logits, self._logits = self._logits[:, -1, : samplers[0].width].astype(mx.float32), None
        tokens = sampling.sample(logits, samplers, [row.position for row in rows])
        scores = {}
        for index, row in enumerate(rows):
            row.position += 1
            if (alternatives := row.sequence.request.job.top_logprobs) is not None:
                scores[row.uid] = sampling.score(logits[index], tokens[index], alternatives)
        if scores:
            mx.async_eval(scores)
        self._draws.append(Draw(rows, tokens, scores))
        return tokens


def _listed(ids: mx.array, logprobs: mx.array) -> Scores:
    return list(zip(cast(list[int], ids.tolist()), cast(list[float], logprobs.tolist()), strict=True))
