"""Requests a minute, concurrent requests and token budgets.

They are counted from the records, under a lock on the user's row. So they hold across threads and
gateways, and there is no second set of counters to drift or to leak when a process dies.
"""

import math
from datetime import date, datetime, time, timedelta

from django.db.models import Count, F, Min, Q, Sum
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import ApiKey, Limited, User
from hosting.errors import ApiError
from hosting.records.models import Request, Usage

MINUTE = timedelta(minutes=1)


def check_limits(caller: Caller) -> dict[str, str]:
    """Raise a 429, or return `x-ratelimit-*` headers. Call it in the transaction that adds the record."""
    User.objects.select_for_update(no_key=True).values("pk").get(pk=caller.user.pk)
    headers: dict[str, str] = {}
    checks = [_Check(holder, headers) for holder in caller.limit_holders]
    # A spent budget comes first, since waiting will not mend it.
    for check in checks:
        check.budget()
    for check in checks:
        check.rate()
        check.concurrency()
    return headers


def budget_period(period: str, today: date) -> tuple[date, date]:
    """The first day of this period, and of the next."""
    if period == Limited.Period.DAY:
        return today, today + timedelta(days=1)
    first = today.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)


class _Check:
    """The limits of one user or one key."""

    def __init__(self, holder: Limited, headers: dict[str, str]) -> None:
        self.holder = holder
        self.headers = headers
        self.now = timezone.now()
        if isinstance(holder, ApiKey):
            self.whose, self.own = "This key", Q(user=holder.user_id, key=holder)
        else:
            self.whose, self.own = "Your account", Q(user=holder)
        self.running = Request.objects.filter(self.own, status=Request.Status.RUNNING)

    def budget(self) -> None:
        if (limit := self.holder.token_budget) is None:
            return
        period = self.holder.budget_period
        first_day, renewal = budget_period(period, timezone.localdate(self.now))
        # In this order a request that ends between the two queries is counted twice, never missed.
        reserved = self.running.aggregate(sum=Sum("reserved_tokens", default=0))["sum"]
        usage = Usage.objects.filter(self.own, day__gte=first_day)
        spent = usage.aggregate(sum=Sum(F("prompt_tokens") + F("completion_tokens"), default=0))["sum"]
        reset = (timezone.make_aware(datetime.combine(renewal, time())) - self.now).total_seconds()
        self._report("tokens", limit, limit - spent - reserved, reset)
        if spent >= limit:
            message = (
                f"{self.whose} has spent its budget of {limit} tokens a {period}. "
                f"It renews on {renewal}, or an admin can raise it."
            )
            headers = self.headers | {"x-should-retry": "false"}
            raise ApiError(429, "insufficient_quota", message, headers=headers, retry_after=reset)
        if spent + reserved >= limit:
            raise self._refusal(
                f"{self.whose} has {limit - spent} tokens left of its budget, and its running requests may "
                "need them. Try again when one ends, or give them a lower `max_tokens`."
            )

    def rate(self) -> None:
        if (limit := self.holder.requests_per_minute) is None:
            return
        recent = Request.objects.filter(self.own, created_at__gt=self.now - MINUTE)
        count, oldest = recent.aggregate(count=Count("*"), oldest=Min("created_at")).values()
        reset = ((oldest or self.now) + MINUTE - self.now).total_seconds()
        self._report("requests", limit, limit - count - 1, reset)
        if count >= limit:
            message = f"{self.whose} may make {limit} requests a minute. Try again in {math.ceil(reset)} s."
            raise self._refusal(message, retry_after=reset)

    def concurrency(self) -> None:
        limit = self.holder.concurrent_requests
        if limit is not None and self.running.count() >= limit:
            self._report("requests", limit, 0, 1)
            raise self._refusal(f"{self.whose} may have {limit} requests at a time. Try again when one ends.")

    def _report(self, unit: str, limit: int, remaining: int, reset_seconds: float) -> None:
        """The headers show whichever limit is nearest."""
        remaining = max(0, remaining)
        if remaining <= int(self.headers.get(f"x-ratelimit-remaining-{unit}", remaining)):
            self.headers[f"x-ratelimit-limit-{unit}"] = str(limit)
            self.headers[f"x-ratelimit-remaining-{unit}"] = str(remaining)
            self.headers[f"x-ratelimit-reset-{unit}"] = f"{math.ceil(reset_seconds)}s"

    def _refusal(self, message: str, retry_after: float = 1) -> ApiError:
        return ApiError(429, "rate_limit_exceeded", message, headers=self.headers, retry_after=retry_after)
