"""Requests as CSV that a spreadsheet will not run."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone

from hosting.records.models import Request

COLUMNS = [
    "id",
    "created_at",
    "user__username",
    "key__prefix",
    "key__name",
    "subject",
    "model",
    "api",
    "transport",
    "worker",
    "status",
    "finish_reason",
    "error_code",
    "error_message",
    "prompt_tokens",
    "cached_tokens",
    "completion_tokens",
    "queue_ms",
    "first_token_ms",
    "duration_ms",
    "parser_failure_count",
]
BATCH_SIZE = 2000
# A spreadsheet that expects another separator starts cells after these characters, quoted or not.
FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[=+\-@＝＋－＠])|^(?=\s)""")


def csv_response(records: QuerySet[Request]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="requests-{timezone.localdate()}.csv"'}
    return StreamingHttpResponse(_chunks(records), content_type="text/csv; charset=utf-8", headers=headers)


async def _chunks(records: QuerySet[Request]) -> AsyncIterator[str]:
    """Asynchronous, or Django would gather it all first; in batches, so that no read stays open."""
    heading = [column.replace("user__username", "user").replace("__", "_") for column in COLUMNS]
    yield "\N{BYTE ORDER MARK}" + ",".join(heading) + "\r\n"  # The mark tells Excel that this is UTF-8.
    remaining = rows = records.prefetch_related(None).order_by("-created_at", "-id").values_list(*COLUMNS)
    while batch := [row async for row in remaining[:BATCH_SIZE]]:
        yield _lines(batch)
        last_id, last_time = batch[-1][:2]
        remaining = rows.filter(created_at__lte=last_time).exclude(created_at=last_time, id__gte=last_id)


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    match value:
        case str():
            return FORMULA_START.sub(r"\1'", value)
        case float():
            return round(value, 1)
        case datetime():
            return timezone.localtime(value).isoformat(timespec="milliseconds")
    return value
