"""How much of a token budget is spent. Admission, alerts and the dashboard all ask here.

Spent tokens are summed from the daily usage totals. Periods follow the service's time zone, wherever the
caller or the viewer is.
"""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from django.utils import timezone

from hosting.accounts.models import Limited
from hosting.core.sql import fetch

_SPENT = (
    "(SELECT COALESCE(SUM(prompt_tokens + completion_tokens), 0) FROM records_usage WHERE day >= %s AND {})"
)
HOLDERS_A_QUERY = 500  # Each is a column, of which PostgreSQL allows 1,664.


class Budget(NamedTuple):
    """One holder's current period."""

    limit: int | None
    spent: int
    first_day: date
    renews_on: date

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


def budgets_of(holders: Sequence[Limited]) -> list[Budget]:
    day, budgets = today(), []
    for start in range(0, len(holders), HOLDERS_A_QUERY):
        some = [(each, budget_period(each.budget_period, day)) for each in holders[start:][:HOLDERS_A_QUERY]]
        sums = ", ".join(_SPENT.format(holder.charged_sql) for holder, _ in some)
        (totals,) = fetch(f"SELECT {sums}", [first_day.isoformat() for _, (first_day, _) in some])
        for (holder, period), spent in zip(some, totals, strict=True):
            budgets.append(Budget(holder.token_budget, int(spent), *period))
    return budgets
