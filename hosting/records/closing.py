"""Writes ended requests to the database, with their parser failures and usage, exactly once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from django.db import transaction
from django.db.models import F
from django.utils import timezone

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
    unclosed = Request.objects.filter(pk__in=[o.record.pk for o in outcomes], duration_ms=None).order_by("pk")
    rows = unclosed.select_for_update().values_list("pk", "status", "user", "key", "team")
    stored = {pk: row for pk, *row in rows}
    outcomes = [outcome for outcome in outcomes if outcome.record.pk in stored]
    records = [outcome.record for outcome in outcomes]
    for record in records:
        _, record.user_id, record.key_id, record.team_id = stored[
            record.pk
        ]  # Any may have been deleted meanwhile.
    newly_closed = [record for record in records if stored[record.pk][0] == Status.RUNNING]

    # An upsert is one short query, where bulk_update builds a CASE for every column.
    Request.objects.bulk_create(
        records, update_conflicts=True, unique_fields=["id"], update_fields=OUTCOME_FIELDS
    )
    failures = ParserFailure.objects.bulk_create(failure for o in outcomes for failure in o.failures)
    Excerpt.objects.bulk_create(excerpt for outcome in outcomes for excerpt in outcome.excerpts)
    _add_usage(records, {record.pk for record in newly_closed})
    announce(requests_closed, Request, requests=newly_closed, failures=failures)


def _add_usage(records: list[Request], uncounted: set[str]) -> None:
    totals: defaultdict[tuple[date, int | None, int | None, int | None, str], Counter[str]] = defaultdict(
        Counter
    )
    for record in records:
        if record.in_batch and record.status != Status.COMPLETED:
            continue  # A line may be tried many times, and counts when it is answered.
        day = timezone.localdate(record.created_at)
        totals[day, record.user_id, record.key_id, record.team_id, record.model].update(
            requests=int(record.pk in uncounted or record.in_batch),
            prompt_tokens=record.prompt_tokens,
            completion_tokens=record.completion_tokens,
        )
    # In one order on every gateway, so that their row locks cannot deadlock.
    for (day, user_id, key_id, team_id, model), counts in sorted(
        totals.items(), key=lambda item: str(item[0])
    ):
        owner = {"day": day, "user_id": user_id, "key_id": key_id, "team_id": team_id, "model": model}
        one_row = Usage.objects.filter(pk__in=Usage.objects.filter(**owner).values("pk")[:1])
        if not one_row.update(**{name: F(name) + count for name, count in counts.items()}):
            Usage.objects.create(**owner, **counts)
