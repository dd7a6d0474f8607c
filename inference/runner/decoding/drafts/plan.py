"""Chooses the drafts that give the most tokens for a step's time.

A plan must give the batch as a whole more tokens a second than a plain step would. So a draft never costs the
other rows more tokens than it gains for its own.

At a given rate of tokens for time, each row takes the offer that gains most. Their tokens are then added, the
best value first, and the plan is cut at the size that gives the highest rate. A second round starts from
that.
"""

import math
from collections import Counter
from itertools import takewhile
from typing import NamedTuple, TypeVar

from inference.runner.decoding.drafts.cost import MOST_DRAFTED, SIZES, Prices
from inference.runner.decoding.drafts.drafter import Drafter

MARGIN = 1.15  # Chances and prices are estimates, so a draft must promise this much more than it costs.
# What drafts may add to the step of a row that has none: the most, and the least however many such rows wait.
MOST_DELAY = 1.0
CROWD_DELAY = 0.25
ROUNDS = 2

Key = TypeVar("Key")


class Offer(NamedTuple):
    drafter: Drafter
    chances: list[float]
    context: int  # The row's length.


def choose(offers: dict[Key, list[Offer]], rows: int, prices: Prices) -> dict[Key, Offer]:
    """Each chosen offer is cut to the length that is to be drafted."""
    rate: float = rows * MARGIN
    best: dict[Key, Offer] = {}
    for _ in range(ROUNDS):
        plan, reached = _cut(_worthwhile(offers, rate, rows, prices), rows, prices)
        if reached <= rate:
            break
        best, rate = plan, reached
    return best


def _worthwhile(offers: dict[Key, list[Offer]], rate: float, rows: int, prices: Prices) -> dict[Key, Offer]:
    cheapest = min(prices.tokens[count] / count for count in SIZES)
    picked = {}
    for key, choices in offers.items():
        most = 0.0
        for offer in choices:
            # All rows share a network's passes. Some take one for each token, and others one for a draft.
            one, two = (offer.drafter.passes(tokens) * prices.guess / rows for tokens in (1, 2))
            bar = rate * (cheapest + prices.context * offer.context + two - one)
            chances = list(takewhile(bar.__lt__, offer.chances))
            if (gain := sum(chances) - bar * len(chances) - rate * (prices.row + 2 * one - two)) > most:
                picked[key], most = offer._replace(chances=chances), gain
    return picked


def _cut(picked: dict[Key, Offer], rows: int, prices: Prices) -> tuple[dict[Key, Offer], float]:
    offers, token_price = list(picked.values()), prices.tokens[-1] / MOST_DRAFTED
    by_value = sorted(
        (-chance / (token_price + prices.context * offer.context), ahead, at)
        for at, offer in enumerate(offers)
        for ahead, chance in enumerate(offer.chances)
    )[:MOST_DRAFTED]
    tokens, cost, drafts, guesses = float(rows), 0.0, 0, 0
    best, best_rate = 0, 0.0
    for count, (_, ahead, at) in enumerate(by_value, 1):
        offer = offers[at]
        tokens += offer.chances[ahead]
        cost += prices.context * offer.context + (0 if ahead else prices.row)
        drafts += not ahead
        guesses = max(guesses, offer.drafter.passes(ahead + 1))
        if rows + count in SIZES:
            added = cost + prices.tokens[count] + prices.guess * guesses
            if added <= _allowed_delay(drafts, rows - drafts) and tokens / (1 + added) > best_rate:
                best, best_rate = count, tokens / (1 + added)
    lengths = Counter(at for _, _, at in by_value[:best])
    keys = list(picked)
    plan = {
        keys[at]: offers[at]._replace(chances=offers[at].chances[:length]) for at, length in lengths.items()
    }
    return plan, best_rate


def _allowed_delay(drafting: int, waiting: int) -> float:
    """The more rows wait for each one that gains, the less they may be made to."""
    return min(max(drafting / waiting, CROWD_DELAY), MOST_DELAY) if waiting else math.inf
