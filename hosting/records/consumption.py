"""What a user, a key, a team or one of its members has running and has used, in one query.

It is SQL because every limited request runs it under a lock, and the ORM takes ten times longer to build
such a query than the database takes to answer it.
"""

from datetime import UTC, date, datetime
from typing import NamedTuple

from django.db import connection

from hosting.accounts.models import Limited
from hosting.records.models import BATCH_TRANSPORT, Request

_QUERY = """
    SELECT * FROM
        (SELECT COUNT(*), COALESCE(SUM(reserved_tokens), 0) FROM records_request
            WHERE status = 'running' AND {own} AND {counted}) AS running,
        (SELECT COUNT(*), MIN(created_at) FROM records_request
            WHERE created_at > %(since)s AND {own} AND {counted}) AS recent,
        (SELECT COALESCE(SUM(prompt_tokens + completion_tokens), 0) FROM records_usage
            WHERE day >= %(first_day)s AND {own}) AS spent
"""


class Consumption(NamedTuple):
    running: int
    reserved_tokens: int
    recent: int
    oldest_recent: datetime | None
    spent_tokens: int


def consumption_of(holder: Limited, *, since: datetime, first_day: date, with_batches: bool) -> Consumption:
    """Requests count as recent from `since`, and tokens as spent from `first_day`."""
    own = " AND ".join(f"{column} = %({column})s" for column in holder.charged)
    counted = "TRUE" if with_batches else f"transport != '{BATCH_TRANSPORT}'"
    values = {
        **holder.charged,
        "since": connection.ops.adapt_datetimefield_value(since),
        "first_day": connection.ops.adapt_datefield_value(first_day),
    }
    with connection.cursor() as cursor:
        cursor.execute(_QUERY.format(own=own, counted=counted), values)
        running, reserved, recent, oldest, spent = cursor.fetchone()
    if isinstance(oldest, str):  # SQLite keeps times as text, in UTC.
        oldest = datetime.fromisoformat(oldest).replace(tzinfo=UTC)
    return Consumption(running, int(reserved), recent, oldest, int(spent))


def nth_recent(holder: Limited, n: int, *, since: datetime, with_batches: bool) -> datetime | None:
    """When the holder made its `n`th request after `since`, counting from 1."""
    recent = Request.objects.filter(created_at__gt=since, **holder.charged).order_by("created_at")
    if not with_batches:
        recent = recent.exclude(transport=BATCH_TRANSPORT)
    return recent.values_list("created_at", flat=True)[n - 1 :].first()
