"""The batch's one way to its drafters: it asks them, chooses by measured cost, and collects the drafts.

While the batch runs ahead, a sequence's latest tokens are not known yet. A drafter is then asked for that
many more, and its draft is what follows them.
"""

import time
from itertools import takewhile
from typing import NamedTuple

import mlx.core as mx

from inference.runner.decoding.drafts.cost import Shape, StepCost
from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.drafts.forced import ForcedDrafter
from inference.runner.decoding.drafts.plan import Offer, choose
from inference.runner.decoding.drafts.prediction import PredictionDrafter
from inference.runner.decoding.drafts.suffix import SuffixDrafter
from inference.runner.decoding.drafts.trained import TrainedDrafter
from inference.runner.decoding.sequence import Sequence
from inference.runner.decoding.verifier import Part
from inference.runner.executor.executor import Executor

LONGEST_DRAFT = 64
ASKING_SHARE = 0.005  # Of the steps' time, for asking that comes to nothing.
LONGEST_REST = 256
RECORDED_REST = 8  # The last steps of a rest, which are timed for the next plan.


class Draft(NamedTuple):
    drafter: Drafter
    tokens: list[int] | mx.array
    chance: float  # That all of it is right.


Drafts = dict[Sequence, Draft]


class Speculator:
    def __init__(self, drafters: list[Drafter]) -> None:
        self.drafters = drafters
        self.cost = StepCost()
        # After asking in vain it rests for some steps, or until the rows that it asked about have left.
        self._rest = 0
        self._asked: set[int] = set()
        self._asking_seconds = 0.0

    def drafts(self, sequences: list[Sequence], pending: dict[Sequence, Part]) -> Drafts:
        """Call once for each step. `pending` has the parts of the step that is in flight."""
        self._rest -= 1
        if self._rest >= 0:
            return {}
        began = time.perf_counter()
        unknown = {sequence: part.count for sequence, part in pending.items()}
        plan = self._plan(sequences, self.drafters, unknown)
        # The lesser of two times, since the first look at a long prompt takes a while.
        earlier, self._asking_seconds = self._asking_seconds, time.perf_counter() - began
        if not plan and self.cost.seconds:
            steps = min(earlier, self._asking_seconds) / (ASKING_SHARE * self.cost.seconds)
            self._rest, self._asked = min(int(steps), LONGEST_REST), {each.id for each in sequences}
        drafts = {}
        for drafter in self.drafters:
            offers = {sequence: offer for sequence, offer in plan.items() if offer.drafter is drafter}
            lengths = {each: unknown.get(each, 0) + len(offer.chances) for each, offer in offers.items()}
            for sequence, tokens in zip(lengths, drafter.draft(lengths) if lengths else (), strict=True):
                if len(usable := _usable(sequence, tokens[: lengths[sequence]], pending.get(sequence))):
                    drafts[sequence] = Draft(drafter, usable, offers[sequence].chances[len(usable) - 1])
        return drafts

    def needs_tokens(self, sequences: list[Sequence]) -> bool:
        """Whether the next step should have drafts from a network, which cannot guess past unknown tokens."""
        networks = [drafter for drafter in self.drafters if drafter.runs_network]
        return bool(networks and sequences and self._rest <= 0 and self._plan(sequences, networks, {}))

    def observe(self, drafts: Drafts, parts: list[Part]) -> None:
        for part in parts if drafts else ():
            if draft := drafts.get(part.sequence):
                draft.drafter.observe(part.sequence, len(draft.tokens), part.accepted - 1)

    def record(self, sequences: list[Sequence], drafts: Drafts, seconds: float) -> None:
        """The time of a step for these rows alone."""
        if self._rest > RECORDED_REST:
            return  # Steps are then so quick that fitting each would slow them.
        counts = {sequence: len(draft.tokens) for sequence, draft in drafts.items()}
        shape = Shape(
            tokens=len(sequences) + sum(counts.values()),
            drafts=len(drafts),
            context=sum(each.length for each in sequences),
            drafted_context=sum(each.length * count for each, count in counts.items()),
            guesses=max((drafts[each].drafter.passes(count) for each, count in counts.items()), default=0),
        )
        self.cost.record(shape, seconds)

    def forget(self, sequence: Sequence) -> None:
        self._asked.discard(sequence.id)
        if not self._asked:
            self._rest = 0
        for drafter in self.drafters:
            drafter.forget(sequence)

    def _plan(
        self, sequences: list[Sequence], drafters: list[Drafter], unknown: dict[Sequence, int]
    ) -> dict[Sequence, Offer]:
        offers: dict[Sequence, list[Offer]] = {}
        for sequence in sequences:
            skipped = unknown.get(sequence, 0)
            end = min(skipped + LONGEST_DRAFT, sequence.room)
            for drafter in drafters if end > skipped else ():
                if not (skipped and drafter.runs_network) and (
                    chances := drafter.chances(sequence, end)[skipped:end]
                ):
                    offers.setdefault(sequence, []).append(Offer(drafter, chances, sequence.length))
        if not offers:
            return {}
        return choose(
            offers, len(sequences), self.cost.prices(len(sequences), sum(x.length for x in sequences))
        )


def speculator_for(executor: Executor) -> Speculator | None:
    if not executor.model.can_feed_several:
        return None
    trained = [TrainedDrafter(executor)] if executor.model.draft else []
    return Speculator([ForcedDrafter(), PredictionDrafter(), SuffixDrafter(), *trained])


def _usable(sequence: Sequence, tokens: list[int] | mx.array, pending: Part | None) -> list[int] | mx.array:
    if not isinstance(tokens, list):
        return tokens
    if pending:
        goes_on = isinstance(pending.draft, list) and tokens[: len(pending.draft)] == pending.draft
        tokens = tokens[pending.count :] if goes_on else []
    return list(takewhile(range(sequence.sampler.width).__contains__, tokens))
