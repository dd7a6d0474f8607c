"""Keeps the tallies: adds closed requests and refusals to them, and drops those that no period reaches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from django.db import connection

from hosting.dashboard.models import Tally
from hosting.dashboard.overview.histogram import bucket_of
from hosting.dashboard.overview.periods import PERIODS, Grain, step_start
from hosting.records.models import Request

Measure = Tally.Measure
Count = tuple[Measure, str, str, int]  # With a model, a label and an amount.

# The ORM's upsert can only overwrite. This one adds, so gateways need not read or lock first.
UPSERT = f"""
    INSERT INTO {Tally._meta.db_table} (grain, measure, start, model, label, amount) VALUES {{rows}}
    ON CONFLICT (grain, measure, start, model, label)
    DO UPDATE SET amount = {Tally._meta.db_table}.amount + excluded.amount
"""
ROWS_PER_STATEMENT = 2000


def add_requests(requests: Sequence[Request], **_: object) -> None:
    by_minute: defaultdict[datetime, list[Count]] = defaultdict(list)
    for request in requests:
        by_minute[request.created_at.replace(second=0, microsecond=0)] += _counts(request)
    _add(by_minute.items())


def add_refusals(counts: Mapping[tuple[datetime, str], int], **_: object) -> None:
    _add((minute, [(Measure.REFUSAL, "", code, count)]) for (minute, code), count in counts.items())


def _add(additions: Iterable[tuple[datetime, list[Count]]]) -> None:
    amounts: defaultdict[tuple[str, str, str, str, str], int] = defaultdict(int)
    for moment, counts in additions:
        steps = [(grain.value, _for_database(step_start(moment, grain))) for grain in Grain]
        for measure, model, label, amount in counts:
            name = measure.value
            for grain, start in steps:
                amounts[grain, name, start, model, label] += amount
    # Every gateway takes the rows' locks in the same order, so none can deadlock with another.
    rows = [(*key, amount) for key, amount in sorted(amounts.items()) if amount]
    with connection.cursor() as cursor:
        for first in range(0, len(rows), ROWS_PER_STATEMENT):
            batch = rows[first : first + ROWS_PER_STATEMENT]
            statement = UPSERT.format(rows=", ".join(["(%s, %s, %s, %s, %s, %s)"] * len(batch)))
            cursor.execute(statement, [value for row in batch for value in row])


def expire(**_: object) -> None:
    for grain in Grain:
        oldest = min(
            period.starts()[0] for period in PERIODS.values() if grain in (period.grain, period.edge)
        )
        Tally.objects.filter(grain=grain, measure__in=Measure.values, start__lt=oldest).delete()


def labels(measure: Measure, column: str = "label") -> list[str]:
    """The values seen lately, for filters to offer without reading the records."""
    seen = Tally.objects.filter(grain=Grain.DAY, measure=measure).values_list(column, flat=True)
    return sorted(seen.distinct())


def _counts(request: Request) -> Iterator[Count]:
    model = request.model
    for measure, label in (
        (Measure.STATUS, request.outcome),
        (Measure.FINISH_REASON, request.finish_reason),
        (Measure.ERROR, request.error_code),
        (Measure.WORKER, request.worker),
    ):
        if label:
            yield measure, model, label, 1
    yield Measure.PARSER_FAILURE, model, "", min(request.parser_failure_count, 1)
    yield Measure.TOKENS, model, "prompt", request.prompt_tokens
    yield Measure.TOKENS, model, "cached", request.cached_tokens
    yield Measure.TOKENS, model, "completion", request.completion_tokens
    yield Measure.TOKENS, model, "drafted", request.accepted_draft_tokens
    if request.first_token_ms is not None and not request.in_batch:  # Lines queue by design.
        yield Measure.FIRST_TOKEN, model, bucket_of(request.first_token_ms), 1
    if speed := request.tokens_per_second:
        yield Measure.SPEED, model, bucket_of(speed), 1
    user = str(request.user_id or 0)  # Nobody has the id 0: it stands for a user deleted during the reply.
    yield Measure.USER_REQUESTS, "", user, 1
    yield Measure.USER_TOKENS, "", user, request.prompt_tokens + request.completion_tokens


def _for_database(moment: datetime) -> str:
    return str(connection.ops.adapt_datetimefield_value(moment))
