"""One user's usage and keys, read from the daily totals."""

from datetime import date, timedelta
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce
from django.utils import dateformat

from hosting.accounts.models import ApiKey, Limited, Team, User
from hosting.dashboard.charts import Series, bar_chart
from hosting.dashboard.people.budgets import TOKENS, ShownBudget, key_state
from hosting.dashboard.people.limits import describe_limits
from hosting.records.budgets import today
from hosting.records.models import Usage

DAYS = 30


def first_day() -> date:
    return today() - timedelta(days=DAYS - 1)


def recent_tokens(owner: str, **within: int) -> Coalesce:
    """An annotation for users, teams or keys, as `owner` says: their tokens in the last 30 days."""
    rows = Usage.objects.filter(**{owner: OuterRef("pk")}, day__gte=first_day(), **within)
    return Coalesce(Subquery(rows.values(owner).annotate(tokens=TOKENS).values("tokens")), 0)


def standing(holder: Limited) -> dict[str, Any]:
    return {"holder": holder, "limits": describe_limits(holder), "budget": ShownBudget(holder)}


def key_rows(keys: QuerySet[ApiKey], team: Team | None = None) -> list[dict[str, Any]]:
    """Working keys first. For a team, the tokens leave out what a key spent elsewhere."""
    tokens = recent_tokens("key", **(team.charged if team else {}))
    found = keys.select_related("user", "team").annotate(tokens=tokens)
    ordered = sorted(found, key=lambda key: key.state != "active")
    return [standing(key) | {"key": key, "state": key_state(key)} for key in ordered]


class UserUsage:
    def __init__(self, user: User) -> None:
        self.user = user
        self.limits = describe_limits(user)
        self.budget = ShownBudget(user)
        self.recent: QuerySet[Usage] = Usage.objects.filter(user=user, day__gte=first_day())

    def totals(self) -> dict[str, float]:
        return self.recent.aggregate(count=Sum("requests", default=0), tokens=TOKENS, spent=Sum("cost"))

    def models(self) -> list[Any]:
        return list(
            self.recent.values("model").annotate(count=Sum("requests"), tokens=TOKENS).order_by("-tokens")
        )

    def api_keys(self) -> list[dict[str, Any]]:
        return key_rows(self.user.keys.all())

    def chart(self) -> dict[str, Any]:
        days = [first_day() + timedelta(days=offset) for offset in range(DAYS)]

        def daily(column: str) -> list[int]:
            sums = dict(self.recent.values_list("day").annotate(Sum(column)))
            return [sums.get(day, 0) for day in days]

        return bar_chart(
            [dateformat.format(day, "j M") for day in days],
            [
                Series("Completion", "main", daily("completion_tokens")),
                Series("Prompt", "soft", daily("prompt_tokens")),
            ],
        )
