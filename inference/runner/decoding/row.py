"""A sequence's place in the batch, and the tokens that the batch gives it."""

from dataclasses import dataclass
from typing import cast

import mlx.core as mx

from inference.runner.decoding.sequence import Scores, Sequence

Token = tuple[Sequence, int, Scores | None, bool]  # The last says that it was an accepted draft.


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


def listed(ids: mx.array, logprobs: mx.array) -> Scores:
    return list(zip(cast(list[int], ids.tolist()), cast(list[float], logprobs.tolist()), strict=True))
