"""Whether two greedy replies to one prompt are the same, but for rounding.

Rounding depends on the batch's shape and on how the prompt was cut into chunks. In 16 bits it moves a log
probability by tenths, so where two tokens are nearly tied either may win, and the replies then rightly part.
A wrong cache or mask moves log probabilities by whole units.
"""

from collections.abc import Sequence
from typing import NamedTuple

from inference.events import Step

TOLERANCE = 0.5  # Four steps of bfloat16, for a logit between 16 and 32.
TOP_LOGPROBS = 10  # What both replies must have asked for.


class Agreement(NamedTuple):
    same: int  # Tokens, before the replies part.
    parted: bool
    drift: float  # The most that a log probability moved, or that the reference disliked a token by.

    @property
    def holds(self) -> bool:
        return self.drift <= TOLERANCE


def compare(steps: Sequence[Step], reference: Sequence[Step]) -> Agreement:
    drift = 0.0
    for same, (step, expected) in enumerate(zip(steps, reference, strict=False)):
        assert step.logprob
        assert expected.logprob
        if step.token != expected.token:
            rivals = (each.logprob for each in expected.logprob.top if each.token == step.logprob.token)
            gap = expected.logprob.logprob - next(rivals, float("-inf"))
            return Agreement(same, True, max(drift, abs(gap)))
        drift = max(drift, abs(step.logprob.logprob - expected.logprob.logprob))
    is_cut = len(steps) != len(reference)
    return Agreement(min(len(steps), len(reference)), is_cut, float("inf") if is_cut else drift)
