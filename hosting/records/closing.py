"""Writes ended requests to the database, with their parser failures and usage, exactly once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import connection, transaction
from django.utils import timezone

from hosting.core.sql import Table, fetch
from hosting.records.models import Excerpt, ParserFailure, Request, Usage
from hosting.records.signals import announce, requests_closed

Status = Request.Status

OUTCOME_FIELDS = [
    "worker",
    "status",
    "finish_reason",
    "error_code",
    "error_message",
    "notes",
    "attempts",
    "parser_failure_count",
    "prompt_tokens",
    "cached_tokens",
    "completion_tokens",
    "accepted_draft_tokens",
    "queue_ms",
    "first_token_ms",
    "duration_ms",
]

_RECORDS, _USAGE = Table(Request), Table(Usage)
_UNCLOSED = """
    SELECT id, status, user_id, key_id, team_id FROM records_request
    WHERE id IN ({ids}) AND duration_ms IS NULL ORDER BY id {lock}
"""


class _UsageRow(NamedTuple):
    day: str
    user_id: int | None
    key_id: int | None
    team_id: int | None
    model: str


@dataclass
class Outcome:
    record: Request
    failures: list[ParserFailure] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)


@transaction.atomic
def close_records(outcomes: Sequence[Outcome]) -> None:
    """Safe to repeat, as when a commit went through but its answer was lost.

    A record that another gateway closed as interrupted has no duration, and is corrected by its true outcome.
    """
    marks = ", ".join(["%s"] * len(outcomes))
    lock = "FOR UPDATE" if connection.features.has_select_for_update else ""
    rows = fetch(_UNCLOSED.format(ids=marks, lock=lock), [outcome.record.pk for outcome in outcomes])
    stored = {pk: row for pk, *row in rows}
    outcomes = [outcome for outcome in outcomes if outcome.record.pk in stored]
    records = [outcome.record for outcome in outcomes]
    for record in records:
        # The user, the key or the team may have been deleted meanwhile.
        _, record.user_id, record.key_id, record.team_id = stored[record.pk]
    newly_closed = [record for record in records if stored[record.pk][0] == Status.RUNNING]
    _RECORDS.update(records, OUTCOME_FIELDS)
    if failures := [failure for outcome in outcomes for failure in outcome.failures]:
        ParserFailure.objects.bulk_create(failures)
        Excerpt.objects.bulk_create(excerpt for outcome in outcomes for excerpt in outcome.excerpts)
    _add_usage(records, {record.pk for record in newly_closed})
    announce(requests_closed, Request, requests=newly_closed, failures=failures)


def _add_usage(records: list[Request], uncounted: set[str]) -> None:
    totals: defaultdict[_UsageRow, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.in_batch and record.status != Status.COMPLETED:
            continue  # A line may be tried many times, and counts when it is answered.
        day = timezone.localdate(record.created_at).isoformat()
        totals[_UsageRow(day, record.user_id, record.key_id, record.team_id, record.model)].update(
            requests=int(record.pk in uncounted or record.in_batch),
            prompt_tokens=record.prompt_tokens,
            completion_tokens=record.completion_tokens,
        )
    # In one order on every gateway, so that their row locks cannot deadlock.
    for row in sorted(totals, key=str):
        if not _USAGE.increase(totals[row], **row._asdict()):
            Usage.objects.create(**row._asdict(), **totals[row])
