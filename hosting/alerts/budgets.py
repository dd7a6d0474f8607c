"""The budgets that are nearly or wholly spent. It takes the same few queries however many there are."""

from collections import Counter
from collections.abc import Iterator
from datetime import date

from django.db.models import F, Q, Sum
from django.utils import timezone

from hosting.accounts.models import ApiKey, Limited, Membership, Team, User
from hosting.alerts.conditions import Condition, Kind
from hosting.gateway.limits import budget_period
from hosting.records.models import Usage

LOW_PERCENT = 80

Charged = frozenset[tuple[str, int]]  # The items of `Limited.charged`.


def budgets() -> Iterator[Condition]:
    if not (holders := list(_holders())):
        return
    today = timezone.localdate(timezone=timezone.get_default_timezone())
    spending = _spending(today)
    for name, holder in holders:
        period, limit = holder.budget_period, holder.token_budget or 0
        spent = spending[period, frozenset(holder.charged.items())]
        if 100 * spent < LOW_PERCENT * limit:
            continue
        start, renewal = budget_period(period, today)
        subject = f"{holder._meta.model_name} {holder.pk} {start}"
        detail = f"It has used {spent:,} of {limit:,} tokens a {period}. The budget renews on {renewal}."
        title = f"{name} has used {LOW_PERCENT}% of its budget"
        yield Condition(Kind.BUDGET_LOW, subject, title, detail, raises=spent < limit)
        if spent >= limit:
            detail += " Its requests are refused until then, unless the budget is raised."
            yield Condition(Kind.BUDGET_SPENT, subject, f"{name} has used 100% of its budget", detail)


def _holders() -> Iterator[tuple[str, Limited]]:
    """A budget of 0 is a block, which an admin has chosen."""
    for user in User.objects.filter(token_budget__gt=0, is_active=True):
        yield f"The account {user}", user
    for team in Team.objects.filter(token_budget__gt=0):
        yield f"The team {team}", team
    of_active_users = Q(token_budget__gt=0, user__is_active=True)
    for share in Membership.objects.filter(of_active_users).select_related("user", "team"):
        yield f"The share of {share.user} in the team {share.team}", share
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    for key in ApiKey.objects.filter(of_active_users, unexpired, revoked_at=None).select_related("user"):
        yield f"The key {key} of {key.user}", key


def _spending(today: date) -> Counter[tuple[str, Charged]]:
    tokens = F("prompt_tokens") + F("completion_tokens")
    rows = Usage.objects.filter(day__gte=today.replace(day=1)).values("user_id", "key_id", "team_id")
    spending: Counter[tuple[str, Charged]] = Counter()
    for row in rows.annotate(in_month=Sum(tokens), in_day=Sum(tokens, filter=Q(day__gte=today), default=0)):
        for columns in (["user_id"], ["key_id"], ["team_id"], ["team_id", "user_id"]):
            charged = frozenset((column, row[column]) for column in columns)
            spending[Limited.Period.MONTH, charged] += row["in_month"]
            spending[Limited.Period.DAY, charged] += row["in_day"]
    return spending
