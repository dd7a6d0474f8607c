"""Drafts the tokens that a grammar leaves no choice about, such as a schema's keys."""

from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.sequence import Sequence


class ForcedDrafter(Drafter):
    def chances(self, sequence: Sequence, most: int) -> list[float]:
        return [1.0] * min(len(sequence.sampler.forced()), most)

    def draft(self, lengths: dict[Sequence, int]) -> list[list[int]]:
        return [sequence.sampler.forced()[:length] for sequence, length in lengths.items()]
