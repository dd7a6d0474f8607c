"""What a step costs on this device, learned from the steps that the batch takes.

A step's time is a sum: a fixed part, a price for each token, for each row that has a draft, for each token of
context that a row reads and that a drafted token reads, and for each pass of a draft network. Kernels also
have cliffs. A quantized product, say, reads the weights once for each token up to some count, and once for
all above it. So each of `SIZES` has a term of its own, for whatever changes just past that many tokens.

The terms are fitted by least squares, starting from a guess. They are relative to the machine's present
speed, which is followed apart, so they outlast a change of load. Evidence fades, and the terms then return to
the guess, so that one slow spell cannot switch speculation off for good.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_DRAFTED = 256  # In one step. Each token has logits as wide as the vocabulary.
# The counts of tokens that steps with drafts are cut to. Few sizes also mean few graphs to compile.
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256)
CONTEXT_UNIT = 10_000
# For the terms of `Shape`, in steps of one short row: the guess, and how far from it the truth may well be.
GUESS = np.array([0.95, 0.05, 0.1, 0.2, 0.02, 0.1, *[0] * len(SIZES)])
DOUBT = np.array([0.3, 0.2, 0.3, 0.5, 0.1, 0.2, *[0.2] * len(SIZES)])
NOISE = 0.2  # Of one step's time, as a share of it.
HALF_LIFE_STEPS = 256
SPEED_STEPS = 16  # In about so many, the machine's speed is followed.
STALL = 3  # A step that takes more times what was expected says little about the next.
CHEAPEST_TOKEN = 0.002


class Shape(NamedTuple):
    tokens: int
    drafts: int  # Rows that have one.
    context: int  # Summed over the rows.
    drafted_context: int  # Summed over the drafted tokens.
    guesses: int  # Passes of a draft network.


class Prices(NamedTuple):
    """What drafts add to a step, as shares of that step without them."""

    tokens: list[float]  # For each count of drafted tokens, up to MOST_DRAFTED.
    row: float = 0.0
    context: float = 0.0  # For each drafted token and each token of its row.
    guess: float = 0.0


class StepCost:
    def __init__(self) -> None:
        self.seconds = 0.0  # That the latest step took.
        self._unit = 0.0  # The seconds that the terms count in.
        self._terms: NDArray[np.float64] | None = GUESS
        self._products = np.zeros((len(GUESS), len(GUESS)))  # These two are the normal equations.
        self._targets = np.zeros(len(GUESS))

    def record(self, shape: Shape, seconds: float) -> None:
        amounts = _amounts(shape)
        expected = max(float(amounts @ self._fitted()), GUESS[0] / STALL)
        self.seconds, self._unit = seconds, self._unit or seconds / expected
        surprise = min(max(seconds / self._unit / expected, 1 / STALL), STALL)
        weighted, fading = amounts / (NOISE * expected) ** 2, 0.5 ** (1 / HALF_LIFE_STEPS)
        self._products = fading * self._products + np.outer(weighted, amounts)
        self._targets = fading * self._targets + weighted * expected * surprise
        self._unit *= surprise ** (1 / SPEED_STEPS)
        self._terms = None

    def prices(self, rows: int, context: int) -> Prices:
        terms = self._fitted()
        plain = max(float(_amounts(Shape(rows, 0, context, 0, 0)) @ terms), GUESS[0] / STALL)
        _, token, row, _, drafted_context, guess, *cliffs = terms / plain
        drafted = np.arange(MOST_DRAFTED + 1)
        steps = np.cumsum([0, *cliffs])[np.searchsorted(SIZES, rows + drafted)]
        tokens = np.maximum(token * drafted + steps - steps[0], CHEAPEST_TOKEN * drafted)
        return Prices(tokens.tolist(), max(row, 0), max(drafted_context, 0) / CONTEXT_UNIT, max(guess, 0))

    def _fitted(self) -> NDArray[np.float64]:
        if self._terms is None:
            self._terms = np.linalg.solve(
                self._products + np.diag(DOUBT**-2), self._targets + GUESS / DOUBT**2
            )
        return self._terms


def _amounts(shape: Shape) -> NDArray[np.float64]:
    tokens, drafts, context, drafted_context, guesses = shape
    contexts = context / CONTEXT_UNIT, drafted_context / CONTEXT_UNIT
    return np.array([1, tokens, drafts, *contexts, guesses, *(tokens > size for size in SIZES)], np.float64)
