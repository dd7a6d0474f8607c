"""The batch's one way to its drafters: it asks them, chooses by measured cost, and collects the drafts."""

import time
from itertools import takewhile
from typing import NamedTuple

from inference.runner.cache.footprint import capacity
from inference.runner.decoding.drafts.cost import StepCost
from inference.runner.decoding.drafts.drafter import Drafter, Pass
from inference.runner.decoding.drafts.forced import ForcedDrafter
from inference.runner.decoding.drafts.plan import Offer, Plan, choose
from inference.runner.decoding.drafts.prediction import PredictionDrafter
from inference.runner.decoding.drafts.suffix import SuffixDrafter
from inference.runner.decoding.drafts.trained import TrainedDrafter
from inference.runner.decoding.sequence import Sequence
from inference.runner.executor.model import Model

LONGEST_DRAFT = 64
ASKING_SHARE = 0.005  # Of the steps' time, for asking that comes to nothing.
LONGEST_REST = 256


class Draft(NamedTuple):
    drafter: Drafter
    tokens: list[int]


class Speculator:
    def __init__(self, drafters: list[Drafter], trained: TrainedDrafter | None = None) -> None:
        self.drafters = [*drafters, trained] if trained else drafters
        self.trained = trained
        self.cost = StepCost()
        self._rest = 0  # Steps until it is worth asking again.
        self._leavers = 0  # Or until as many rows have left as were asked.
        self._asking_seconds = 0.0

    @property
    def is_observed(self) -> bool:
        return any(drafter.observes for drafter in self.drafters)

    def is_due(self) -> bool:
        """Whether to ask at this step. Call once for each."""
        self._rest -= 1
        return self._rest < 0

    def drafts(self, sequences: list[Sequence]) -> dict[Sequence, Draft]:
        if self.cost.needs_plain_step(len(sequences)):
            return {}
        plan = self._plan(sequences, unknown=0)
        drafts = {}
        for drafter in self.drafters:
            if lengths := {
                each: len(offer.chances) for each, offer in plan.items() if offer.drafter is drafter
            }:
                for (sequence, length), tokens in zip(lengths.items(), drafter.draft(lengths), strict=True):
                    if known := list(takewhile(range(sequence.sampler.width).__contains__, tokens[:length])):
                        drafts[sequence] = Draft(drafter, known)
        return drafts

    def expects_drafts(self, sequences: list[Sequence]) -> bool:
        """For the step after the one whose tokens are still on the device."""
        return bool(self._plan(sequences, unknown=1))

    def observe(self, latest: Pass) -> None:
        for drafter in self.drafters:
            if drafter.observes:
                drafter.observe(latest)

    def forget(self, sequence: Sequence) -> None:
        self.cost.rows_changed()
        self._leavers -= 1
        if self._leavers == 0:
            self._rest = 0
        for drafter in self.drafters:
            drafter.forget(sequence)

    def _plan(self, sequences: list[Sequence], unknown: int) -> Plan:
        began, step_seconds = time.perf_counter(), self.cost.plain_seconds
        if not step_seconds:
            return {}
        offers = {
            sequence: [
                Offer(drafter, chances, drafter.token_seconds / step_seconds / len(sequences))
                for drafter in self.drafters
                if (chances := drafter.chances(sequence, room)[unknown:room])
            ]
            for sequence in sequences
            if (room := _room(sequence)) > 0
        }
        plan = choose(offers, len(sequences), self.cost.prices(len(sequences)))
        # The lesser of two times, since the first look at a long prompt takes a while.
        earlier, self._asking_seconds = self._asking_seconds, time.perf_counter() - began
        if not plan:
            steps = min(earlier, self._asking_seconds) / (ASKING_SHARE * step_seconds)
            self._rest, self._leavers = min(int(steps), LONGEST_REST), len(sequences)
        return plan


def speculator_for(model: Model) -> Speculator | None:
    if not model.can_feed_several:
        return None
    trained = TrainedDrafter(model.draft) if model.draft else None
    return Speculator([ForcedDrafter(), PredictionDrafter(), SuffixDrafter()], trained)


def _room(sequence: Sequence) -> int:
    """A draft stays within the reply's limit, and within the block of KV that the scheduler has set aside."""
    if sequence.has_ended or not sequence.generated:
        return 0  # A first token should not wait for a longer step.
    end = min(sequence.max_length - 1, capacity(sequence.length + 1))
    return min(LONGEST_DRAFT, end - sequence.length)
