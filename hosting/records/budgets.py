"""How much of a budget is spent. Admission, alerts and the dashboard all ask here.

A budget is in tokens or in money. What is spent is summed from the daily usage totals. Periods follow
the service's time zone, wherever the caller or the viewer is.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from django.utils import timezone

from hosting.accounts.models import Limited
from hosting.core import money
from hosting.core.sql import fetch

_SPENT = "(SELECT COALESCE(SUM({amount}), 0) FROM records_usage WHERE day >= %s AND {whose})"
HOLDERS_A_QUERY = 500  # Each is a column, of which PostgreSQL allows 1,664.


class Unit(NamedTuple):
    """What a budget is counted in."""

    field: str  # Of its holder.
    amount_sql: str  # Of a record, or of a row of usage.
    reserved_column: str
    in_words: Callable[[float], str]

    def limits(self, holder: Limited, amount: float) -> bool:
        """Whether the holder's budget has a say in a request. One in money has none if the model is free."""
        return getattr(holder, self.field) is not None and (self is TOKENS or amount > 0)


TOKENS = Unit("token_budget", "prompt_tokens + completion_tokens", "reserved_tokens", "{:.0f} tokens".format)
MONEY = Unit("cost_budget", "cost", "reserved_cost", money.in_words)
UNITS = (TOKENS, MONEY)


class Amount(NamedTuple):
    """In each of the UNITS."""

    tokens: float = 0
    cost: float = 0

    def of(self, unit: Unit) -> float:
        return self.tokens if unit is TOKENS else self.cost


class Budget(NamedTuple):
    """One holder's current period."""

    unit: Unit
    limit: float | None
    spent: float
    first_day: date
    renews_on: date

    @property
    def left(self) -> float:
        return money.rounded((self.limit or 0) - self.spent)

    @property
    def progress(self) -> str:
        if self.unit is TOKENS:
            return f"{self.spent:,.0f} of {self.limit:,.0f} tokens"
        return f"{money.in_words(self.spent)} of {money.in_words(self.limit or 0)}"

    @property
    def is_spent(self) -> bool:
        return self.has_spent(percent=100)

    def has_spent(self, percent: int) -> bool:
        return self.limit is not None and 100 * self.spent >= percent * self.limit

    @property
    def renews_at(self) -> datetime:
        return datetime.combine(self.renews_on, time(), timezone.get_default_timezone())


def today() -> date:
    return timezone.localdate(timezone=timezone.get_default_timezone())


def budget_period(period: str, day: date) -> tuple[date, date]:
    """The first day of the period that holds this day, and of the next."""
    if period == Limited.Period.DAY:
        return day, day + timedelta(days=1)
    first = day.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)


def budgets_of(holders: Sequence[Limited], unit: Unit) -> list[Budget]:
    day, budgets = today(), []
    for start in range(0, len(holders), HOLDERS_A_QUERY):
        some = [(each, budget_period(each.budget_period, day)) for each in holders[start:][:HOLDERS_A_QUERY]]
        sums = ", ".join(
            _SPENT.format(amount=unit.amount_sql, whose=holder.charged_sql) for holder, _ in some
        )
        (totals,) = fetch(f"SELECT {sums}", [first_day.isoformat() for _, (first_day, _) in some])
        for (holder, period), spent in zip(some, totals, strict=True):
            budgets.append(Budget(unit, getattr(holder, unit.field), money.rounded(float(spent)), *period))
    return budgets
