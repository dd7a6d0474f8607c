"""What the speculator asks of anything that guesses tokens.

Asking has two parts, so that a costly drafter works only when it pays. First it says, cheaply, how likely its
guesses would be. Then it is told how many tokens each row is to get, and drafts for all of them at once.
Nothing that a drafter proposes can change a reply: verifier.py keeps only what the model itself draws.
"""

from collections import abc
from typing import Protocol

import mlx.core as mx

from inference.runner.decoding.sequence import Sequence


class Drafter(Protocol):
    # It guesses on the device, so no token may be in flight.
    runs_network: bool = False

    def passes(self, tokens: int) -> int:
        """Of its network, for a draft of this length."""
        return self.runs_network * tokens

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        """For each token that it could draft, the probability that this and all before it are accepted.

        It is not called at every step, and the sequence may have grown by any number of tokens in between.
        """

    def draft(self, lengths: dict[Sequence, int]) -> abc.Sequence[list[int] | mx.array]:
        """At most so many tokens for each. It follows `chances`, with no token in between."""

    def observe(self, sequence: Sequence, drafted: int, right: int) -> None:
        """How many tokens of its latest draft were right."""
        return

    def forget(self, sequence: Sequence) -> None:
        """It has left the batch. It may come back, and it may never have been asked about."""
        return

    def end_caches(self, holders: abc.Collection[str]) -> None:
        """It must keep nothing of these holders' earlier replies."""
        return
