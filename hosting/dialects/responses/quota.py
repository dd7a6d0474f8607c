"""Bounds the bytes of responses that each user has stored, so that nobody can fill the disk.

Adding up a user's rows for each request would take too long, so each scope has a running total. It changes in
the transaction that changes the rows. Each row holds what it has added, and takes exactly that away again.
"""

from collections.abc import Mapping

from django.db import connection

from hosting.accounts.callers import Caller
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.core.sql import fetch
from hosting.dialects.responses.models import Space
from hosting.gateway.limits import SUBJECT_SHARE

_KEPT = "SELECT SUM(size), SUM(CASE WHEN scope = %s THEN size END) FROM responses_space WHERE user_id = %s"
_ADD = """
    INSERT INTO responses_space (scope, user_id, size) VALUES (%s, %s, %s)
    ON CONFLICT (scope) DO UPDATE SET size = responses_space.size + excluded.size
"""


def check(caller: Caller) -> None:
    """Responses that are under way when the quota is reached are still stored."""
    ((of_user, of_scope),) = fetch(_KEPT, [caller.scope, caller.user.pk])
    quota = gateway_settings.response_quota_mb
    for kept, mib in ((of_user, quota), (of_scope if caller.subject else 0, SUBJECT_SHARE * quota)):
        if (kept or 0) >= mib * 2**20:
            message = (
                f"Your stored responses have reached their quota of {mib:,g} MiB, and each is kept for "
                f"{gateway_settings.response_days:g} days. Send `store: false`, delete some, or have an "
                "admin raise RUSSET_RESPONSE_QUOTA_MB."
            )
            raise ApiError(413, "response_quota_exceeded", message, "store")


def add(scope: str, user_id: int, size: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute(_ADD, [scope, user_id, size])


def give_back(sizes: Mapping[tuple[str, int], int]) -> None:
    """By scope and user. A scope may hold a person's name, so its row goes with its last response."""
    for (scope, user_id), size in sorted(sizes.items()):  # In one order, so that row locks cannot deadlock.
        add(scope, user_id, -size)
    Space.objects.filter(scope__in=[scope for scope, _ in sizes], size__lte=0).delete()
