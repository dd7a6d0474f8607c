"""Writes ended requests to the database, with their parser failures and usage, exactly once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import connection, transaction
from django.utils import timezone

from hosting.core.sql import Table, fetch
from hosting.records.models import Excerpt, ParserFailure, Request, Usage
from hosting.records.signals import announce, requests_closed

Status = Request.Status

OUTCOME_FIELDS = [
    "model",
    "fallback_from",
    "fallback_reason",
    "worker",
    "revision",
    "status",
    "finish_reason",
    "error_code",
    "error_message",
    "notes",
    "attempts",
    "parser_failure_count",
    "prompt_tokens",
    "cached_tokens",
    "cache_miss",
    "missed_tokens",
    "missed_ms",
    "outline",
    "completion_tokens",
    "accepted_draft_tokens",
    "queue_ms",
    "first_token_ms",
    "duration_ms",
    "phases_ms",
    "cost",
]

_RECORDS, _USAGE = Table(Request), Table(Usage)
_UNCLOSED = """
    SELECT id, status, prompt_tokens, completion_tokens, cached_tokens, cost, user_id, key_id, team_id
    FROM records_request WHERE id IN ({ids}) AND duration_ms IS NULL ORDER BY id {lock}
"""
_DROP_OUTLINE = "UPDATE records_request SET outline = NULL WHERE id = %s"
_PROGRESS = """
    UPDATE records_request SET prompt_tokens = %s, completion_tokens = %s, cached_tokens = %s, cost = %s
    WHERE id = %s AND status = 'running'
"""


class Used(NamedTuple):
    """What a request is charged for. Records and usage have columns of these names."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0


class _UsageRow(NamedTuple):
    day: str
    user_id: int | None
    key_id: int | None
    team_id: int | None
    model: str
    origin: str


class _Stored(NamedTuple):
    status: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    cost: float
    user_id: int | None
    key_id: int | None
    team_id: int | None


@dataclass
class Outcome:
    record: Request
    failures: list[ParserFailure] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    outdates: str = ""  # The id of an earlier turn, whose outline is no longer needed.


@transaction.atomic
def close_records(outcomes: Sequence[Outcome]) -> None:
    """Safe to repeat, as when a commit went through but its answer was lost.

    A record that another gateway closed as interrupted has no duration, and is corrected by its true outcome.
    """
    marks = ", ".join(["%s"] * len(outcomes))
    lock = "FOR UPDATE" if connection.features.has_select_for_update else ""
    rows = fetch(_UNCLOSED.format(ids=marks, lock=lock), [outcome.record.pk for outcome in outcomes])
    stored = {pk: _Stored(*row) for pk, *row in rows}
    outcomes = [outcome for outcome in outcomes if outcome.record.pk in stored]
    records = [outcome.record for outcome in outcomes]
    newly_closed = [record for record in records if stored[record.pk].status == Status.RUNNING]
    for outcome in outcomes:
        if outcome.record.user_id and stored[outcome.record.pk].user_id is None:  # They may have been erased.
            outcome.record.error_message, outcome.record.notes, outcome.excerpts = "", [], []
            outcome.record.outline = None
    _RECORDS.update(records, OUTCOME_FIELDS)
    if outdated := sorted({outcome.outdates for outcome in outcomes if outcome.outdates}):
        with connection.cursor() as cursor:
            cursor.executemany(_DROP_OUTLINE, [(pk,) for pk in outdated])
    if failures := [failure for outcome in outcomes for failure in outcome.failures]:
        ParserFailure.objects.bulk_create(failures)
        Excerpt.objects.bulk_create(excerpt for outcome in outcomes for excerpt in outcome.excerpts)
    _add_usage(records, stored)
    for record in records:
        *_, record.user_id, record.key_id, record.team_id = stored[record.pk]
    announce(requests_closed, Request, requests=newly_closed, failures=failures)


def save_progress(used: Mapping[str, Used]) -> None:
    """Notes what running requests have used, to be charged if their gateway is killed."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(_PROGRESS, [(*used[pk], pk) for pk in sorted(used)])


def _origin_of(record: Request) -> str:
    if record.key_id:
        return Usage.Origin.KEY.value
    return (Usage.Origin.BATCHES if record.in_batch else Usage.Origin.PLAYGROUND).value


def _add_usage(records: list[Request], stored: dict[str, _Stored]) -> None:
    totals: defaultdict[_UsageRow, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    for record in records:
        if record.in_batch and record.status != Status.COMPLETED and not record.prompt_tokens:
            continue  # A line may be tried many times, and counts only when it is charged.
        before = stored[record.pk]  # The user, the key or the team may have been deleted meanwhile.
        day = timezone.localdate(record.created_at).isoformat()
        row = _UsageRow(day, before.user_id, before.key_id, before.team_id, record.model, _origin_of(record))
        is_new = before.status == Status.RUNNING
        totals[row]["requests"] += int(is_new or record.in_batch)
        for name in Used._fields:
            charged = 0 if is_new else getattr(before, name)
            totals[row][name] += max(0, getattr(record, name) - charged)
    # In one order on every gateway, so that their row locks cannot deadlock.
    for row in sorted(totals, key=str):
        if not _USAGE.increase(totals[row], **row._asdict()):
            Usage.objects.create(**row._asdict(), **totals[row])
