"""The requests that a user, a key, a team or one of its members has running, and has made lately.

A line of a batch counts only `with_batches`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from django.db import connection

from hosting.accounts.models import Limited
from hosting.core.sql import fetch
from hosting.records.budgets import UNITS, Amount, Unit
from hosting.records.models import BATCH_TRANSPORT

_RUNNING = "status = 'running'"
_TOTALS = f"COUNT(*), COUNT(CASE WHEN transport = '{BATCH_TRANSPORT}' THEN 1 END), " + ", ".join(
    f"SUM({unit.reserved_column}), SUM({unit.amount_sql})" for unit in UNITS
)


class Running(NamedTuple):
    requests: int
    reserved: Amount
    used: Amount  # As last noted.


def running(holder: Limited, *, with_batches: bool, besides: Sequence[str] = ()) -> Running:
    """Of its running requests, but for those with these ids. The amounts always include lines."""
    condition = f"{_RUNNING} AND NOT {_is_among(besides)}" if besides else _RUNNING
    ((count, lines, *sums),) = fetch(f"SELECT {_TOTALS} {_rows(holder, condition, True)}", besides)
    reserved, used = (Amount(*(float(each or 0) for each in some)) for some in (sums[::2], sums[1::2]))
    return Running(count - (0 if with_batches else lines), reserved, used)


def charged_for(ids: Sequence[str], unit: Unit) -> float:
    """What those of the requests that have ended have added to the usage totals."""
    query = f"SELECT SUM({unit.amount_sql}) FROM records_request WHERE {_is_among(ids)} AND NOT {_RUNNING}"
    return float(fetch(query, ids)[0][0] or 0)


class Recent:
    """The requests that were made after a time."""

    def __init__(self, holder: Limited, since: datetime, *, with_batches: bool) -> None:
        self._rows = _rows(holder, "created_at > %s", with_batches)
        self._since = connection.ops.adapt_datetimefield_value(since)
        ((count, self._first),) = fetch(f"SELECT COUNT(*), MIN(created_at) {self._rows}", [self._since])
        self.count = int(count)

    def time_of(self, n: int) -> datetime | None:
        """When the `n`th was made, counting from 1."""
        query = f"SELECT created_at {self._rows} ORDER BY created_at LIMIT 1 OFFSET %s"
        found = self._first if n == 1 else next((at for (at,) in fetch(query, [self._since, n - 1])), None)
        if found is None:
            return None
        made_at = datetime.fromisoformat(str(found))  # SQLite may give text. It is UTC, and does not say so.
        return made_at.replace(tzinfo=made_at.tzinfo or UTC)


def _is_among(ids: Sequence[str]) -> str:
    return f"id IN ({', '.join(['%s'] * len(ids))})"


def _rows(holder: Limited, condition: str, with_batches: bool) -> str:
    counted = "" if with_batches else f" AND transport != '{BATCH_TRANSPORT}'"
    return f"FROM records_request WHERE {condition} AND {holder.charged_sql}{counted}"
