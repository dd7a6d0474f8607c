"""Where a holder of limits stands against its budget, and whether its requests are refused."""

from functools import cached_property
from typing import Any

from django.db.models import F, Sum
from django.utils import dateformat

from hosting.accounts.callers import Caller
from hosting.accounts.models import ApiKey, Limited
from hosting.catalog.aliases import allow_some_model
from hosting.core import money
from hosting.dashboard import formats
from hosting.records.budgets import MONEY, UNITS, Budget, budgets_of
from hosting.records.budgets import TOKENS as IN_TOKENS
from hosting.records.models import Usage

TOKENS = Sum(F("prompt_tokens") + F("completion_tokens"), default=0)


class ShownBudget:
    """A holder's budget in a page's words. It is read only if the page shows it."""

    def __init__(self, holder: Limited) -> None:
        self._holder = holder
        self.period = "today" if holder.budget_period == Limited.Period.DAY else "this month"

    @cached_property
    def budgets(self) -> list[Budget]:
        """Those that it has: in tokens, in money, or both."""
        units = (unit for unit in UNITS if getattr(self._holder, unit.field) is not None)
        return [budgets_of([self._holder], unit)[0] for unit in units]

    @property
    def spent_tokens(self) -> int:
        return int(budgets_of([self._holder], IN_TOKENS)[0].spent)

    @property
    def renewal(self) -> str:
        budget = self.budgets[0]
        return f"{dateformat.format(budget.renews_on, 'j M Y')}, 00:00 {budget.renews_at.tzinfo}"

    def spenders(self) -> list[dict[str, Any]]:
        """What each key has spent of the first budget. Usage without a key is named after its origin."""
        budget = self.budgets[0]
        total, shown = (Sum("cost"), money.in_words) if budget.unit is MONEY else (TOKENS, formats.compact)
        usage = Usage.objects.filter(**self._holder.charged, day__gte=budget.first_day)
        rows = list(usage.values_list("key", "origin").annotate(spent=total).order_by("-spent"))
        keys = ApiKey.objects.in_bulk([key for key, _, _ in rows if key])
        return [
            {"key": keys.get(key) or Usage.Origin(origin).label, "spent": spent, "shown": shown(spent)}
            for key, origin, spent in rows
            if spent
        ]

    def obstacle(self) -> str:
        """Why its requests are refused, if they are."""
        if unit := self._holder.zero_limit:
            return f"Requests are blocked: an admin has set the limit of {unit} to 0."
        if not allow_some_model([self._holder]):
            return "Requests are blocked: no registered model is allowed."
        if spent := [budget for budget in self.budgets if budget.is_spent]:
            which = "Requests to models with a price" if spent[0].unit is MONEY else "Requests"
            return f"{which} are blocked: the budget is spent. It renews on {self.renewal}."
        return ""


def key_state(key: ApiKey) -> str:
    """As `ApiKey.state`, but "blocked" if any of the limits that apply to it refuse every request."""
    return "blocked" if key.state == "active" and key_obstacle(key) else key.state


def key_obstacle(key: ApiKey) -> str:
    """Why every request of a working key is refused, if it is, and by whose limits."""
    caller = Caller(key.user, key)
    for holder in caller.limit_holders:
        if obstacle := ShownBudget(holder).obstacle():
            return f"{obstacle} See the limits of {holder.in_a_sentence}."
    if allow_some_model(caller.limit_holders, local_only=caller.is_local_only):
        return ""
    listing = (holder for holder in caller.limit_holders if holder.allowed_models is not None)
    limits = [f"{holder.in_a_sentence} allows {holder.allowed_models_in_words}" for holder in listing]
    limits += ["it is local only"] if caller.is_local_only else []
    return f"Requests are blocked: it can use no model, since {' and '.join(limits)}."
