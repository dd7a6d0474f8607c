"""A month's usage by team, user, key and model. It reads the daily totals, which outlive the records."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Case, F, QuerySet, Sum, Value, When

from hosting.core import money
from hosting.core.environment import gateway_settings
from hosting.core.errors import quoted
from hosting.records.budgets import today
from hosting.records.models import Usage

# A key's name, or where usage without a key came from.
_SPENDER = Case(
    *(When(origin=each, then=Value(each.label)) for each in Usage.Origin if each != Usage.Origin.KEY),
    default="key__name",
)
# For each way to group, its columns and where they come from.
GROUPS = {
    "team": {"team": "team__name"},
    "user": {"user": "user__username"},
    "key": {"key_id": "key", "key_prefix": "key__prefix", "key_name": "spender"},
    "model": {"model": "model"},
}
SUMS = {
    "requests": F("requests"),
    "prompt_tokens": F("prompt_tokens"),
    "completion_tokens": F("completion_tokens"),
    "total_tokens": F("prompt_tokens") + F("completion_tokens"),
    "cached_tokens": F("cached_tokens"),
    "cost": F("cost"),
}


def parse_month(text: str) -> date:
    """Its first day. With no text it is this month, in the zone of budgets."""
    if not (text := text.strip()):
        return today().replace(day=1)
    if not (match := re.fullmatch(r"([12][0-9]{3})[-/.](0?[1-9]|1[0-2])", text)):
        raise ValidationError({"month": f"{quoted(text)} is not a month. Write it as 2031-03."})
    return date(int(match[1]), int(match[2]), 1)


def parse_groups(text: str) -> list[str]:
    """With no text, all four."""
    names = text.lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in GROUPS]:
        message = f"Usage cannot be grouped by {quoted(unknown[0])}. Use any of {', '.join(GROUPS)}."
        raise ValidationError({"by": message})
    return [name for name in GROUPS if name in names or not names]


def columns_of(groups: Sequence[str]) -> list[str]:
    return [*(column for group in groups for column in GROUPS[group]), *SUMS, "currency"]


def monthly_usage(usage: QuerySet[Usage], month: date, groups: Sequence[str]) -> list[dict[str, Any]]:
    """In the order of the groups' names, which holds while usage grows. What was deleted has no name."""
    sources = [source for group in groups for source in GROUPS[group].values()]
    days = usage.filter(day__gte=month, day__year=month.year, day__month=month.month)
    rows = (
        days.annotate(spender=_SPENDER)
        .values_list(*sources)
        .annotate(**{f"sum_{name}": Sum(amount) for name, amount in SUMS.items()})
        .order_by(*sources)
    )
    values = ((*row, money.rounded(cost), gateway_settings.currency) for *row, cost in rows)
    return [dict(zip(columns_of(groups), row, strict=True)) for row in values]
