"""What drafts add to a step on this device, measured as the batch runs.

A step with drafts costs 1 + a price for each row that has one + a price for each drafted token, in units of a
plain step of the same rows. Ratios outlast a change of context or load, which seconds do not. The two prices
are fitted by least squares, apart for each doubling of the batch's size. Evidence fades, and the prices then
return to a guess, so that one slow spell cannot switch speculation off for good.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

HALF_LIFE_STEPS = 128
FRESH_STEPS = 32  # For how long a plain step's time serves as the unit.
GUESS_WEIGHT = 0.02  # Beside a measured step's 1.
CHEAPEST_TOKEN = 0.002


class Prices(NamedTuple):
    row: float
    token: float


@dataclass(slots=True)
class Fit:
    # The normal equations' sums: rows², rows·tokens, tokens², rows·excess and tokens·excess.
    sums: list[float] = field(default_factory=lambda: [0.0] * 5)
    step: int = 0
    count: int = 0

    def faded(self, step: int) -> list[float]:
        return [each * 0.5 ** ((step - self.step) / HALF_LIFE_STEPS) for each in self.sums]


class StepCost:
    def __init__(self) -> None:
        self.plain_seconds = 0.0  # The latest that is known.
        self._fits: defaultdict[int, Fit] = defaultdict(Fit)
        self._plain: deque[float] = deque(maxlen=3)
        self._step = 0
        self._plain_step = 0

    def rows_changed(self) -> None:
        self._plain.clear()

    def needs_plain_step(self, rows: int) -> bool:
        """To measure the others by. The less is known, the sooner."""
        patience = FRESH_STEPS if self._plain else min(self._fits[rows.bit_length()].count + 1, FRESH_STEPS)
        return self._step - self._plain_step >= patience

    def record_plain(self, seconds: float) -> None:
        self._step = self._plain_step = self._step + 1
        self._plain.append(seconds)
        self.plain_seconds = median_low(self._plain)

    def record(self, rows: int, drafts: int, tokens: int, seconds: float) -> None:
        self._step += 1
        if not self._plain:
            return
        price = self.prices(rows)
        expected = 1 + price.row * drafts + price.token * tokens
        # Noise grows with a step's length, and a stall says little about the next step.
        excess = min(max(seconds / self.plain_seconds, 1), 3 * expected) - 1
        terms = drafts * drafts, drafts * tokens, tokens * tokens, drafts * excess, tokens * excess
        fit = self._fits[rows.bit_length()]
        fit.sums = [old + new / expected**2 for old, new in zip(fit.faded(self._step), terms, strict=True)]
        fit.step = self._step
        fit.count += 1

    def prices(self, rows: int) -> Prices:
        guess = Prices(row=0.02 + 0.5 / rows, token=1 / (rows + 20))
        rr, rt, tt, re, te = self._fits[rows.bit_length()].faded(self._step)
        rr, re = rr + GUESS_WEIGHT / guess.row**2, re + GUESS_WEIGHT / guess.row
        tt, te = tt + GUESS_WEIGHT / guess.token**2, te + GUESS_WEIGHT / guess.token
        row = min(max((re * tt - te * rt) / (rr * tt - rt * rt), 0), re / rr)
        return Prices(row, max((te - row * rt) / tt, CHEAPEST_TOKEN))
