"""Checks requests a minute, concurrent requests and budgets. These hold:

- Limits are counted under a lock on the user's row, and then on the team's if it has limits. So they hold
  across threads and gateways.
- There are no separate counters, which could leak when a process dies. Requests are counted from their
  records, and spent tokens from the usage totals, which are written in the transaction that closes a record.
- A batch never locks out its owner or their team. Its lines count every request against a limit, but other
  requests do not count its lines. Tokens count for everybody, so lines leave half of a budget's rest free.
- Running requests count against a budget by what they reserve. reservations.py says how much that is.
"""

import math
from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from itertools import product
from typing import NamedTuple

from django.db import connection
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import ApiKey, Limited, Membership, Team
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.core.sql import fetch
from hosting.records import consumption
from hosting.records.budgets import TOKENS, UNITS, Amount, Budget, Unit, budgets_of

MINUTE = timedelta(minutes=1)
# Of its app's open requests, so that one visitor cannot shut out the others.
SUBJECT_SHARE = 0.25


def open_limits(caller: Caller) -> dict[str, int]:
    """How many requests one gateway keeps open, by owner and by cache scope."""
    if caller.in_batch:  # A batch bounds its own lines.
        return {}
    most = gateway_settings.max_requests_per_user
    share = {caller.scope: math.ceil(SUBJECT_SHARE * most)} if caller.subject else {}
    return {str(caller.user.pk): most} | share


def most_at_once(caller: Caller) -> int:
    """More requests than this are never admitted together, however long the caller waits."""
    limits = (limit for h in caller.limit_holders for limit in (h.requests_per_minute, h.concurrent_requests))
    return min([gateway_settings.max_requests_per_user, *open_limits(caller).values(), *filter(None, limits)])


class Headroom(NamedTuple):
    headers: dict[str, str]  # The `x-ratelimit-*` ones.
    free: Amount  # The least that any budget has left, beside running requests.


def check_limits(caller: Caller, wanted: int, likely: Amount) -> Headroom:
    """Raises a 429 unless that many requests may start. Call it in the transaction that adds the records."""
    _lock(caller)
    headers: dict[str, str] = {}
    checks = [
        _Check(holder, headers, caller.in_batch) for holder in caller.limit_holders if holder.has_limits
    ]
    # These come first, since waiting will not help.
    for check in checks:
        check.block()
    free = [
        min(
            (check.budget(unit, amount) for check in checks if unit.limits(check.holder, amount)),
            default=math.inf,
        )
        for unit, amount in zip(UNITS, likely, strict=True)
    ]
    for check in checks:
        check.rate(wanted)
        check.concurrency(wanted)
    return Headroom(headers, Amount(*free))


def may_reserve_more(caller: Caller, own_ids: Sequence[str], wanted: Amount) -> bool:
    """False while other requests may need the rest of a budget. Raises a 429 once they have used it.

    `own_ids` are the records of one request, of which a list of prompts has several.
    """
    _lock(caller)
    has_room = True
    for holder, (unit, amount) in product(caller.limit_holders, zip(UNITS, wanted, strict=True)):
        if unit.limits(holder, amount):
            others = consumption.running(holder, with_batches=True, besides=own_ids)
            (budget,) = budgets_of([holder], unit)
            left = budget.left + (consumption.charged_for(own_ids, unit) if len(own_ids) > 1 else 0)
            if others.used.of(unit) >= left:
                raise _Check(holder, {}, caller.in_batch).spent(budget)
            has_room &= others.reserved.of(unit) < left
    return has_room


def _lock(caller: Caller) -> None:
    if connection.features.has_select_for_update:  # On SQLite the transaction is itself the lock.
        fetch("SELECT 1 FROM accounts_user WHERE id = %s FOR NO KEY UPDATE", [caller.user.pk])
        if caller.team and caller.team.has_limits:
            fetch("SELECT 1 FROM accounts_team WHERE id = %s FOR NO KEY UPDATE", [caller.team.pk])


def _whose(holder: Limited) -> str:
    match holder:
        case Team():
            return f"The team {holder}"
        case Membership():
            return f"Your share of the team {holder.team}"
    return "This key" if isinstance(holder, ApiKey) else "Your account"


class _Check:
    """The limits of one holder."""

    def __init__(self, holder: Limited, headers: dict[str, str], with_batches: bool) -> None:
        self.holder = holder
        self.with_batches = with_batches
        self.headers = headers
        self.now = timezone.now()
        self.whose = _whose(holder)
        self.raiser = "a manager" if isinstance(holder, Membership) and not holder.is_manager else "an admin"

    @cached_property
    def running(self) -> consumption.Running:
        return consumption.running(self.holder, with_batches=self.with_batches)

    def block(self) -> None:
        if unit := self.holder.zero_limit:
            message = f"{self.whose} is blocked: its limit of {unit} is 0. Ask {self.raiser} to raise it."
            code = (
                "insufficient_quota"
                if 0 in (self.holder.token_budget, self.holder.cost_budget)
                else "rate_limit_exceeded"
            )
            raise ApiError(429, code, message, headers={"x-should-retry": "false"}, retry_after=60)

    def budget(self, unit: Unit, likely: float) -> float:
        """Returns what is left of it, beside running requests."""
        # In this order, a request that closes in between is counted twice, and never missed.
        reserved, (budget,) = self.running.reserved.of(unit), budgets_of([self.holder], unit)
        left = budget.left
        if unit is TOKENS:
            reset = (budget.renews_at - self.now).total_seconds()
            self._report("tokens", int(budget.limit or 0), int(left - reserved), reset)
        if budget.is_spent:
            raise self.spent(budget)
        # Lines may wait for hours with what they hold, so they leave room for their owner's other requests.
        if reserved >= left or (self.with_batches and reserved and 2 * (reserved + likely) > left):
            raise self._refusal(
                f"{self.whose} has {unit.in_words(left)} left of its budget, and its running requests may "
                "need them. Try again when one ends, or give them a lower `max_tokens`."
            )
        return left - reserved

    def spent(self, budget: Budget) -> ApiError:
        message = (
            f"{self.whose} has spent its budget of {budget.unit.in_words(budget.limit or 0)} "
            f"a {self.holder.budget_period}. It renews on {budget.renews_on}, or {self.raiser} can raise it."
        )
        headers, reset = self.headers | {"x-should-retry": "false"}, budget.renews_at - self.now
        return ApiError(
            429, "insufficient_quota", message, headers=headers, retry_after=reset.total_seconds()
        )

    def rate(self, wanted: int) -> None:
        if (limit := self.holder.requests_per_minute) is None:
            return
        recent = consumption.Recent(self.holder, self.now - MINUTE, with_batches=self.with_batches)
        count = recent.count
        excess = count + wanted - limit  # That many must leave the minute first.
        reset = ((recent.time_of(max(excess, 1)) or self.now) + MINUTE - self.now).total_seconds()
        self._report("requests", limit, limit - count - (0 if excess > 0 else wanted), reset)
        if excess > 0:
            message = f"{self.whose} may make {limit} requests a minute. Try again in {math.ceil(reset)} s."
            raise self._refusal(message, retry_after=reset)

    def concurrency(self, wanted: int) -> None:
        if (limit := self.holder.concurrent_requests) is None:
            return
        running = self.running.requests
        if running + wanted > limit:
            self._report("requests", limit, limit - running, 1)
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
