"""What the speculator asks of anything that guesses tokens.

Asking has two parts, so that a costly drafter works only when it pays. First it says, cheaply, how likely its
guesses would be. Then it is told how many tokens each row is to get, and drafts for all of them at once.
Nothing that a drafter proposes can change a reply: verifier.py keeps only what the model itself draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import mlx.core as mx

from inference.runner.decoding.sequence import Sequence


@dataclass(frozen=True, slots=True)
class Fed:
    """One row's part in a pass: its last token, then its draft."""

    sequence: Sequence
    start: int  # Where the first of them stands in the sequence, prompt included.
    count: int
    kept: int  # The first, and the drafts that were accepted. The rest were taken back.
    drafter: "Drafter | None"


class Pass(NamedTuple):
    """While the batch runs ahead, a pass's tokens are not known yet. Evaluating them would hold it up."""

    rows: list[Fed]
    tokens: mx.array  # Each row's `count`, one row after another.
    # The model sees each token as a batch row, in an order of its own. This takes an array that it computed
    # in this pass, such as its last hidden states, and puts that in the order of `tokens`.
    in_order: Callable[[mx.array], mx.array]


class Drafter(Protocol):
    token_seconds: float = 0.0  # What it takes to draft one more token for every row.
    observes: bool = False  # Whether to call `observe`.

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        """For each token that it could draft, the probability that this and all before it are accepted.

        It is not called at every step, and the sequence may have grown by any number of tokens in between.
        """

    def draft(self, lengths: dict[Sequence, int]) -> list[list[int]]:
        """At most so many tokens for each. It follows `chances`, with no token in between."""

    def observe(self, latest: Pass) -> None:
        """Follows every pass, with drafts or without."""
        return

    def forget(self, sequence: Sequence) -> None:
        """It has left the batch. It may come back, and it may never have been asked about."""
        return
