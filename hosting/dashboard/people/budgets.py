"""Where a holder of limits stands against its budget, and whether its requests are refused."""

from functools import cached_property
from typing import Any

from django.db.models import F, Sum
from django.utils import dateformat

from hosting.accounts.callers import Caller
from hosting.accounts.models import ApiKey, Limited
from hosting.records.budgets import Budget, budgets_of
from hosting.records.models import Usage

TOKENS = Sum(F("prompt_tokens") + F("completion_tokens"), default=0)


class ShownBudget:
    """A holder's budget in a page's words. It is read only if the page shows it."""

    def __init__(self, holder: Limited) -> None:
        self._holder = holder
        self.limit = holder.token_budget
        self.period = "today" if holder.budget_period == Limited.Period.DAY else "this month"

    @cached_property
    def _budget(self) -> Budget:
        return budgets_of([self._holder])[0]

    @property
    def spent(self) -> int:
        return self._budget.spent

    @property
    def renewal(self) -> str:
        return f"{dateformat.format(self._budget.renews_on, 'j M Y')}, 00:00 {self._budget.renews_at.tzinfo}"

    def spenders(self) -> list[dict[str, Any]]:
        """This period's tokens by key, or by where they came from if they have none."""
        usage = Usage.objects.filter(**self._holder.charged, day__gte=self._budget.first_day)
        rows = list(usage.values_list("key", "origin").annotate(tokens=TOKENS).order_by("-tokens"))
        keys = ApiKey.objects.in_bulk([key for key, _, _ in rows if key])
        return [
            {"key": keys.get(key) or Usage.Origin(origin).label, "tokens": tokens}
            for key, origin, tokens in rows
            if tokens
        ]

    def obstacle(self) -> str:
        """Why every request is refused, if it is."""
        if unit := self._holder.zero_limit:
            return f"Requests are blocked: an admin has set the limit of {unit} to 0."
        if self.limit is not None and self._budget.is_spent:
            return f"Requests are blocked: the budget is spent. It renews on {self.renewal}."
        return ""


def key_state(key: ApiKey) -> str:
    """As `ApiKey.state`, but "blocked" if any of the limits that apply to it refuse every request."""
    is_blocked = key.state == "active" and any(
        ShownBudget(h).obstacle() for h in Caller(key.user, key).limit_holders
    )
    return "blocked" if is_blocked else key.state
