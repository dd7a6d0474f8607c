"""Records as CSV that a spreadsheet will not run."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime, tzinfo
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.utils import timezone

from hosting.core import money

BATCH_SIZE = 2000
# A spreadsheet that expects another separator starts cells after these characters, quoted or not.
FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[=+\-@＝＋－＠])|^(?=\s)""")


def csv_response(records: QuerySet[Any], columns: Sequence[str]) -> StreamingHttpResponse:
    name = f"{records.model._meta.verbose_name_plural}-{timezone.localdate()}.csv".replace(" ", "-")
    chunks = _chunks(
        records, columns, timezone.get_current_timezone()
    )  # They are read after the view has ended.
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(chunks, content_type="text/csv; charset=utf-8", headers=headers)


def csv_file(name: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> HttpResponse:
    """For rows that are in memory already."""
    text = "\N{BYTE ORDER MARK}" + _lines([heading, *rows], timezone.get_current_timezone())
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return HttpResponse(text, content_type="text/csv; charset=utf-8", headers=headers)


async def _chunks(records: QuerySet[Any], columns: Sequence[str], zone: tzinfo) -> AsyncIterator[str]:
    """Asynchronous, or Django would gather it all first; in batches, so that no read stays open."""
    heading = [column.replace("user__username", "user").replace("__", "_") for column in columns]
    yield "\N{BYTE ORDER MARK}" + ",".join(heading) + "\r\n"  # The mark tells Excel that this is UTF-8.
    remaining = rows = records.prefetch_related(None).order_by("-created_at", "-id").values_list(*columns)
    while batch := [row async for row in remaining[:BATCH_SIZE]]:
        yield _lines(batch, zone)
        last_id, last_time = batch[-1][:2]
        remaining = rows.filter(created_at__lte=last_time).exclude(created_at=last_time, id__gte=last_id)


def _lines(rows: Iterable[Sequence[object]], zone: tzinfo) -> str:
    text = io.StringIO()
    csv.writer(text).writerows((_cell(value, zone) for value in row) for row in rows)
    return text.getvalue()


def _cell(value: object, zone: tzinfo) -> object:
    match value:
        case str():
            return FORMULA_START.sub(r"\1'", value)
        case dict():
            return _cell(json.dumps(value, ensure_ascii=False), zone)
        case float():
            return f"{value:.{money.DECIMALS}f}".rstrip("0").removesuffix(".")  # Never with an exponent.
        case datetime():
            return value.astimezone(zone).isoformat(timespec="milliseconds")
    return value
