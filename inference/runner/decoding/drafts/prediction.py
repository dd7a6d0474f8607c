"""Drafts from the text that a request says its reply will resemble."""

from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.sequence import Sequence


class PredictionDrafter(Drafter):
    def chances(self, sequence: Sequence, most: int) -> list[float]:
        return sequence.predicted.follower.chances(most) if sequence.predicted else []

    def draft(self, lengths: dict[Sequence, int]) -> list[list[int]]:
        return [
            each.predicted.follower.draft(length) if each.predicted else []
            for each, length in lengths.items()
        ]
