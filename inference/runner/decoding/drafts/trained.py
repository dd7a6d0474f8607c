"""Drafts with the network that the executor holds.

It draws with the noise that the model will draw with. So the two agree at any temperature about as often as
their distributions allow.
"""

import mlx.core as mx

from inference.runner.decoding import sampling
from inference.runner.decoding.drafts.acceptance import LEAST_CHANCE
from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.sequence import Sequence
from inference.runner.executor.executor import Executor

FIRST_RATE = 0.7
RATE_WEIGHT = 12  # Outcomes.
FADING_TOKENS = 256  # While it is not asked, a bad rate fades over about this many, to be tried again.


class TrainedDrafter(Drafter):
    runs_network = True

    def __init__(self, executor: Executor) -> None:
        assert executor.model.draft
        self._executor = executor
        self._network = executor.model.draft
        self._rates: dict[Sequence, tuple[float, int]] = {}  # Of right guesses; and the length when measured.

    def passes(self, tokens: int) -> int:
        return 1 if self._network.guesses_at_once else tokens

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        rate = self._rate(sequence)
        chances = (rate ** (index + 1) for index in range(min(most, self._network.longest)))
        return [chance for chance in chances if chance >= LEAST_CHANCE]

    def draft(self, lengths: dict[Sequence, int]) -> list[mx.array]:
        by_id = {sequence.id: sequence for sequence in lengths}

        def draw(logits: mx.array, ids: list[int], ahead: int) -> mx.array:
            """A sampler knows only the reply so far, so its rules serve only the first guess."""
            samplers = [by_id[id].sampler for id in ids]
            positions = [len(by_id[id].generated) + ahead for id in ids]
            logits = logits[:, : samplers[0].width].astype(mx.float32)
            if ahead:
                tokens = sampling.draw(logits, samplers, positions)
            else:
                tokens = sampling.sample(logits, samplers, positions, [[] for _ in ids])
            mx.async_eval(tokens)
            return tokens

        last_tokens = {id: sequence.last_token for id, sequence in by_id.items()}
        guesses = self._executor.guess(last_tokens, {each.id: count for each, count in lengths.items()}, draw)
        return [guesses[id] for id in by_id]

    def observe(self, sequence: Sequence, drafted: int, right: int) -> None:
        rate = self._rate(sequence)
        for index in range(min(right + 1, drafted)):
            rate += ((index < right) - rate) / RATE_WEIGHT
        self._rates[sequence] = rate, sequence.length

    def forget(self, sequence: Sequence) -> None:
        self._rates.pop(sequence, None)

    def _rate(self, sequence: Sequence) -> float:
        rate, length = self._rates.get(sequence, (FIRST_RATE, 0))
        faded: float = 1 - (1 - 1 / FADING_TOKENS) ** (sequence.length - length)
        return rate + max(FIRST_RATE - rate, 0) * faded
