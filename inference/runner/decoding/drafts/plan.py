"""Chooses the drafts that give the most tokens for a step's time.

At a given rate of tokens for time, a drafted token is worth checking if its chance exceeds the tokens that
its time would otherwise give. Choosing so raises the rate, and a few rounds find the best (Dinkelbach).
"""

from itertools import takewhile
from typing import NamedTuple

from inference.runner.decoding.drafts.cost import Prices
from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.sequence import Sequence

MOST_TOKENS = 256  # In one step. Each has logits as wide as the vocabulary.
MARGIN = 1.15  # Chances and prices are estimates, so a draft must promise this much more than it costs.
MOST_DELAY = 1.0  # What others' drafts may add to the step of a row that has none.
ROUNDS = 3


class Offer(NamedTuple):
    drafter: Drafter
    chances: list[float]
    drafting: float  # What the drafter itself takes for a token, in plain steps.


Plan = dict[Sequence, Offer]  # Each cut to the length that is to be drafted.


def choose(offers: dict[Sequence, list[Offer]], rows: int, prices: Prices) -> Plan:
    rate: float = rows * MARGIN
    best: Plan = {}
    for _ in range(ROUNDS):
        plan = _at_rate(offers, rate, prices, MOST_TOKENS)
        while longest := _too_long(plan, rows, prices):
            plan = _at_rate(offers, rate, prices, longest * 3 // 4)
        reached = (rows + sum(sum(offer.chances) for offer in plan.values())) / (1 + _cost(plan, prices))
        if reached <= rate:
            break
        best, rate = plan, reached
    return best


def _at_rate(offers: dict[Sequence, list[Offer]], rate: float, prices: Prices, most: int) -> Plan:
    plan = {}
    for sequence, choices in offers.items():
        best = 0.0
        for offer in choices:
            bar = rate * (prices.token + offer.drafting)
            chances = list(takewhile(bar.__lt__, offer.chances[:most]))
            if (gain := sum(chances) - bar * len(chances) - rate * prices.row) > best:
                plan[sequence], best = offer._replace(chances=chances), gain
    return plan


def _too_long(plan: Plan, rows: int, prices: Prices) -> int:
    """The longest draft's length if the plan is past a bound, else 0."""
    lengths = [len(offer.chances) for offer in plan.values()]
    delays_others = len(plan) < rows and _cost(plan, prices) > MOST_DELAY
    return max(lengths) if delays_others or sum(lengths) > MOST_TOKENS else 0


def _cost(plan: Plan, prices: Prices) -> float:
    return sum(prices.row + (prices.token + each.drafting) * len(each.chances) for each in plan.values())
