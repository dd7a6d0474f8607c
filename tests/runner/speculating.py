"""A rig that speculates by fixed prices, so that its steps do not depend on the clock."""

import random

import pytest

from inference.runner import engine
from inference.runner.decoding.drafts import speculator
from inference.runner.decoding.drafts.cost import MOST_DRAFTED, Prices, StepCost
from inference.runner.decoding.drafts.drafter import Drafter
from tests.runner.rigs import Rig


def linear(row, token, **others):
    """The prices of a device that has no cliffs."""
    return Prices([token * count for count in range(MOST_DRAFTED + 1)], row, **others)


CHEAP = linear(row=0.01, token=0.002)


class FixedCost(StepCost):
    def __init__(self, prices):
        super().__init__()
        self._prices = prices

    def prices(self, rows, context):
        return self._prices

    def record(self, shape, seconds):
        pass


def speculating(folder, *drafters, prices=CHEAP, spec=None, **settings):
    """With the product's own drafters, unless given others."""

    def build(executor):
        built = speculator.Speculator(list(drafters)) if drafters else speculator.speculator_for(executor)
        if built:
            built.cost = FixedCost(prices)
        return built

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "speculator_for", build)
        return Rig(folder, spec, speculate=True, **settings)


class Oracle(Drafter):
    """Knows the replies, and spoils its drafts at random: wrong, empty, too long, or not tokens at all."""

    def __init__(self, replies, seed=0, spoils=0.0):
        self._replies = {reply.job.id: reply for reply in replies}
        self._random = random.Random(seed)
        self._spoils = spoils

    def chances(self, sequence, most):
        return [1.0] * (self._random.choice([0, 0, 1, 2, 5, 12, 40]) if self._spoils else most)

    def draft(self, lengths):
        return [self._draft(sequence, length) for sequence, length in lengths.items()]

    def _draft(self, sequence, length):
        steps = self._replies[sequence.request.job.id].choice(sequence.choice)[len(sequence.generated) :]
        tokens = [step.token for step in steps] + [5] * length
        pick = self._random
        if pick.random() < self._spoils:
            wrong = [pick.randrange(200), pick.randrange(200), *sequence.request.prompter.eos_ids, -7, 2**40]
            tokens[pick.randrange(length)] = pick.choice(wrong)
        return tokens
