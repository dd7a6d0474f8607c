"""The sequences that are decoding: one pass over the weights gives each of them a token.

Prompts are read before they come here (see prefill.py), so a sequence joins with one token left, and shares
the next pass with the others. mlx-lm's BatchGenerator would give it a pass of its own, and would slice out
log probabilities for every row, which doubles the operations of a small model's step.

On a GPU the batch runs ahead. The next pass needs the last tokens only as arrays, so it starts before they
are known, and they are parsed and sent while it runs. Sampling comes after that, so a grammar or a penalty
has seen the last token by then, and holds up nobody.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import mlx.core as mx

from inference.runner.cache import kv
from inference.runner.decoding import sampling
from inference.runner.decoding.model import Model
from inference.runner.decoding.sequence import Scores, Sequence, SequenceKV

EVALUATE_STATE_EVERY = 256


@dataclass(eq=False, slots=True)
class Row:
    sequence: Sequence
    tokens: list[int]  # Without one that the device is still computing.
    cached: int  # How many tokens the cache holds.
    present: bool = True

    @property
    def position(self) -> int:
        """Of the next token to draw, within the reply."""
        return self.cached + 1 - len(self.sequence.request.prompt.tokens)


@dataclass(slots=True)
class Sampled:
    """Tokens that the device may still be computing."""

    rows: list[Row]
    tokens: mx.array
    scores: dict[Row, tuple[mx.array, mx.array]]  # For the rows that want log probabilities.


class Batch:
    def __init__(self, model: Model) -> None:
        self._model = model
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
                computed.append(
                    SequenceKV(row.sequence, row.tokens[: row.cached], self._cache.extract(index))
                )
        self._cache.keep([index for index, row in enumerate(self._rows) if row.present])
        self._rows = [row for row in self._rows if row.present]
        if not self._rows:
            self._ahead = None
        return computed

    def step(self, *, may_run_ahead: bool) -> Iterator[tuple[Sequence, int, Scores | None]]:
        """Starts a decode step and yields tokens, in order.

        Running ahead leaves this step's tokens for the next call, so that the device computes while Python
        parses, sends and builds the next graph. A first token is never left, nor the last that fits.
        """
        earlier, self._ahead = self._ahead, None
        is_first = bool(self._joining)
        self._join()
        runs_ahead = may_run_ahead and not is_first and self._can_run_ahead()
        logits = self._forward(self._inputs(earlier))
        if earlier:
            mx.async_eval(logits)
            yield from _deliver(earlier)
        sampled = self._sample(logits)
        if runs_ahead:
            self._ahead = sampled
        else:
            yield from _deliver(sampled)

    def drain(self) -> Iterator[tuple[Sequence, int, Scores | None]]:
        """Yields the tokens that running ahead has left. Each cache then holds all tokens but the last."""
        earlier, self._ahead = self._ahead, None
        if earlier:
            yield from _deliver(earlier)

    def _join(self) -> None:
        if self._joining:
            rows = [Row(sequence, sequence.tokens(), sequence.length - 1) for sequence in self._joining]
            self._cache.add(list(self._joining.values()), [row.cached for row in rows])
            self._rows = self._rows + rows
            self._joining = {}

    def _inputs(self, earlier: Sampled | None) -> mx.array:
        """Each row's last token. Those of an earlier step are taken without waiting for them."""
        if earlier is None:
            return mx.array([row.tokens[-1] for row in self._rows])
        if earlier.rows == self._rows:
            return earlier.tokens
        stayed = [index for index, row in enumerate(earlier.rows) if row.present]
        joined = mx.array([row.tokens[-1] for row in self._rows[len(stayed) :]], earlier.tokens.dtype)
        return mx.concatenate([earlier.tokens[mx.array(stayed, mx.int32)], joined])

    def _forward(self, inputs: mx.array) -> mx.array:
        self._passes += 1
        if self._passes % EVALUATE_STATE_EVERY == 0:
            self._cache.evaluate()  # Counters that no logit depends on would grow a lazy graph for ever.
        return self._cache.forward(inputs)[:, : self._rows[0].sequence.sampler.width].astype(mx.float32)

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


def _deliver(sampled: Sampled) -> Iterator[tuple[Sequence, int, Scores | None]]:
    for row, token in zip(sampled.rows, cast(list[int], sampled.tokens.tolist()), strict=True):
        if row.present:
            row.tokens.append(token)
            scores = sampled.scores.get(row)
            yield row.sequence, token, scores and _listed(*scores)


def _listed(ids: mx.array, logprobs: mx.array) -> Scores:
    return list(zip(cast(list[int], ids.tolist()), cast(list[float], logprobs.tolist()), strict=True))
