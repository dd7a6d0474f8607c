"""The budgets that are nearly or wholly spent."""

from collections.abc import Iterator

from django.db.models import Q
from django.utils import timezone

from hosting.accounts.models import ApiKey, Limited, Membership, Team, User
from hosting.alerts.conditions import Condition, Kind
from hosting.records.budgets import MONEY, UNITS, Unit, budgets_of

LOW_PERCENT = 80


def budgets() -> Iterator[Condition]:
    for unit in UNITS:
        yield from _budgets_in(unit)


def _budgets_in(unit: Unit) -> Iterator[Condition]:
    named = list(_holders(Q((f"{unit.field}__gt", 0))))
    for (name, holder), budget in zip(named, budgets_of([holder for _, holder in named], unit), strict=True):
        if not budget.has_spent(LOW_PERCENT):
            continue
        subject = (
            f"{holder._meta.model_name} {holder.pk} {budget.first_day}{' cost' if unit is MONEY else ''}"
        )
        detail = f"It has used {budget.progress} a {holder.budget_period}. "
        detail += f"The budget renews on {budget.renews_on}."
        title = f"{name} has used {LOW_PERCENT}% of its budget"
        yield Condition(Kind.BUDGET_LOW, subject, title, detail, raises=not budget.is_spent)
        if budget.is_spent:
            detail += " Its requests are refused until then, unless the budget is raised."
            yield Condition(Kind.BUDGET_SPENT, subject, f"{name} has used 100% of its budget", detail)


def _holders(has_budget: Q) -> Iterator[tuple[str, Limited]]:
    """A budget of 0 is a block, which an admin has chosen."""
    for user in User.objects.filter(has_budget, is_active=True):
        yield f"The account {user}", user
    for team in Team.objects.filter(has_budget):
        yield f"The team {team}", team
    of_active_users = Q(has_budget, user__is_active=True)
    for share in Membership.objects.filter(of_active_users).select_related("user", "team"):
        yield f"The share of {share.user} in the team {share.team}", share
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    for key in ApiKey.objects.filter(of_active_users, unexpired, revoked_at=None).select_related("user"):
        yield f"The key {key} of {key.user}", key
