"""Drafts with a small model or a head (networks.py), a token at a time for all rows together.

Its layers of a row's cache may lag behind the model's, since reading many tokens at once costs little more
than reading one. They catch up when the row is to get a draft, has fallen far behind, or leaves the batch.
What it computes for its own guesses is dropped at once, and those that are accepted are read like any others.

It draws with the noise that the model will draw with. So the two agree at any temperature about as often as
their distributions allow.
"""

import copy
import time
from dataclasses import dataclass, field
from typing import cast

import mlx.core as mx

from inference.runner.cache import kv
from inference.runner.decoding import sampling
from inference.runner.decoding.drafts.acceptance import LEAST_CHANCE
from inference.runner.decoding.drafts.drafter import Drafter, Pass
from inference.runner.decoding.sequence import Sequence
from inference.runner.executor.draft_networks import DraftModel

LONGEST_DRAFT = 12
LONGEST_SHARED_LAG = 16  # More tokens than this are read apart, where they cost no logits.
LONGEST_LAG = 64
FIRST_RATE = 0.7
RATE_WEIGHT = 12  # Outcomes.
# While it is not asked, a bad rate or a slow time fades over about this many steps, to be tried again.
FADING_STEPS = 256
MOST_SLOWING = 1.25  # From one draft to the next. A stall says little about the next.


@dataclass(eq=False, slots=True)
class DraftRow:
    cache: kv.Cache
    length: int  # How many tokens the cache holds.
    rate: float  # Of right guesses.
    unread: list[mx.array] = field(default_factory=list)

    @property
    def lag(self) -> int:
        return sum(each.size for each in self.unread)


class TrainedDrafter(Drafter):
    observes = True

    def __init__(self, model: DraftModel) -> None:
        self._model = model
        self._rows: dict[Sequence, DraftRow] = {}

    def join(self, sequence: Sequence, cache: kv.Cache) -> None:
        """The draft's layers, which hold all of the sequence's tokens but the last."""
        self._rows[sequence] = DraftRow(cache, sequence.length - 1, FIRST_RATE)

    def leave(self, sequence: Sequence) -> kv.Cache:
        """The draft's layers, level with the model's. Catching up costs nothing unless they are evaluated."""
        row = self._rows.pop(sequence)
        self._catch_up(row)
        return row.cache

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        chances = (self._rows[sequence].rate ** (index + 1) for index in range(min(most, LONGEST_DRAFT)))
        return [chance for chance in chances if chance >= LEAST_CHANCE]

    def draft(self, lengths: dict[Sequence, int]) -> list[list[int]]:
        sequences = sorted(lengths, key=lambda each: -lengths[each])  # So rows drop out from the end.
        for row in map(self._rows.__getitem__, sequences):
            if row.lag > LONGEST_SHARED_LAG or not row.length:
                self._catch_up(row)
                kv.evaluate(row.cache)
        began = time.perf_counter()
        steps = [cast(list[int], each.tolist()) for each in self._guess(sequences, lengths)]
        seconds = (time.perf_counter() - began) / len(steps)
        self.token_seconds = min(seconds, MOST_SLOWING * self.token_seconds or seconds)
        drafts = {each: [step[at] for step in steps[: lengths[each]]] for at, each in enumerate(sequences)}
        return [drafts[sequence] for sequence in lengths]

    def observe(self, latest: Pass) -> None:
        hidden = self._model.model_states()
        hidden = None if hidden is None else latest.in_order(hidden)
        first = 0
        for fed in latest.rows:
            row = self._rows[fed.sequence]
            known = max(row.length - fed.start, 0)  # It has read the last token if it drafted from it.
            if known < fed.kept:
                row.unread.append(latest.tokens[first + known : first + fed.kept])
            if hidden is not None:
                self._model.note(hidden[first : first + fed.kept], row.cache)
            first += fed.count
            if fed.drafter is self:
                for index in range(min(fed.kept, fed.count - 1)):
                    row.rate += ((index < fed.kept - 1) - row.rate) / RATE_WEIGHT
            else:
                row.rate += max(FIRST_RATE - row.rate, 0) / FADING_STEPS
        if not any(fed.drafter is self for fed in latest.rows):
            self.token_seconds *= 1 - 1 / FADING_STEPS
        # One row a step, so that rows which began together do not hold up one step together.
        if (row := max(self._rows.values(), key=lambda row: row.lag)).lag >= LONGEST_LAG:
            self._catch_up(row)
            kv.evaluate(row.cache)

    def _guess(self, sequences: list[Sequence], lengths: dict[Sequence, int]) -> list[mx.array]:
        """For each step, a token for each row that still wants one. No step waits for the one before."""
        model, rows = self._model, [self._rows[each] for each in sequences]
        fed = [
            mx.concatenate([*row.unread, mx.array(each.generated[-1:])]).astype(mx.int32)
            for row, each in zip(rows, sequences, strict=True)
        ]
        caches, counts = [row.cache for row in rows], [each.size for each in fed]
        outputs = model.step(mx.concatenate(fed), caches, [row.length for row in rows], counts)
        for row, count in zip(rows, counts, strict=True):
            row.length, row.unread = row.length + count, []
        steps = [_draw(model.logits(outputs), sequences, 0)]
        scratch = list(map(_scratch, caches))
        for ahead in range(1, lengths[sequences[0]]):
            left = sum(lengths[each] > ahead for each in sequences)
            for at in range(left):
                model.note(outputs[at : at + 1], scratch[at])
            held = [row.length + ahead - 1 for row in rows[:left]]
            outputs = model.step(steps[-1][:left], scratch[:left], held, [1] * left)
            steps.append(_draw(model.logits(outputs), sequences[:left], ahead))
        for sequence, cache in zip(sequences, caches, strict=True):
            for layer in kv.layers(cache):
                if isinstance(layer, kv.FULL_ATTENTION):
                    layer.trim(lengths[sequence] - 1)
        return steps

    def _catch_up(self, row: DraftRow) -> None:
        if row.unread:
            tokens = mx.concatenate(row.unread).astype(mx.int32)
            row.length, row.unread = row.length + tokens.size, []
            kv.resize(row.cache, row.length + 1, like=self._model.blank)
            self._model.read(tokens, row.cache)


def _scratch(cache: kv.Cache) -> kv.Cache:
    """For guesses. Full attention is shared, and trimmed afterwards. Other layers are small, and copied."""
    layers = (
        each if isinstance(each, kv.FULL_ATTENTION) else copy.deepcopy(each) for each in kv.layers(cache)
    )
    return kv.replaced(cache, layers)


def _draw(logits: mx.array, sequences: list[Sequence], ahead: int) -> mx.array:
    """A sampler knows only the reply so far, so its grammar and penalties serve only the first guess."""
    samplers = [each.sampler for each in sequences]
    tokens = (sampling.draw if ahead else sampling.sample)(
        logits[:, : samplers[0].width].astype(mx.float32),
        samplers,
        [len(each.generated) + ahead for each in sequences],
    )
    mx.async_eval(tokens)
    return tokens
