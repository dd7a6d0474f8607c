"""Finds requests and refusals by what was pasted or typed.

The most exact reading that fits is used: an id, an error's message, a key, the phrase, each of its words, and
last an HTTP status. Names are looked up in the small tables first, and errors in an index of their own. So
text that names nothing is answered without reading the records.
"""

import operator
import re
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, get_args

from django.db.models import F, Q, QuerySet, TextField, Value
from django.db.models.functions import Replace, StrIndex
from django.db.models.lookups import GreaterThan

from hosting.accounts.models import ApiKey, Team, User
from hosting.catalog.models import Alias, ServedModel
from hosting.core.errors import STATUS_OF_PROBLEM
from hosting.dashboard.overview.tallies import Measure, labels
from hosting.dashboard.pasted import Pasted
from hosting.records.models import HAS_ERROR, HAS_SUBJECT, Refusal, Request
from inference.events import FinishReason

MOST_MATCHES = 500  # Of ids or subjects that hold a piece of text.
NOTHING = Q(pk__in=())
# A record has no HTTP status, since a stream has sent its 200 before it fails.
STATUS_OF_CODE = STATUS_OF_PROBLEM | {"insufficient_quota": 429, "runner_crashed": 500, "interrupted": 503}


class Searched(NamedTuple):
    """How one table is searched."""

    errors: Q  # The rows that have a message.
    message: str  # Its column.
    by_keys: Callable[[str], Q]
    by_status: Callable[[int], Q]
    by_text: Callable[[str], Q | None]  # None if no row can match.


def search(rows: QuerySet[Any], text: str) -> QuerySet[Any]:
    pasted, table = Pasted(text), _TABLES[rows.model]
    if not pasted.text:
        return rows
    ids = [pasted.text, *pasted.ids]
    if any(model.objects.filter(pk__in=ids).exists() for model in (Request, Refusal)):
        return rows.filter(pk__in=ids)
    if " " in pasted.text and (errors := rows.filter(table.errors & _has_message(table, pasted))).exists():
        return errors
    if pasted.is_error:
        return rows.none()
    if pasted.key_prefix:
        return rows.filter(table.by_keys(pasted.key_prefix))
    found = table.by_text(pasted.phrase)
    if found is None and pasted.words not in ([], [pasted.phrase]):
        each = [*filter(None, map(table.by_text, pasted.words))]
        found = Q(*each) if len(each) == len(pasted.words) else None
    if found is None and pasted.status:
        found = table.by_status(pasted.status)
    return rows.filter(found or NOTHING)


def _has_message(table: Searched, pasted: Pasted) -> Q:
    """The message is somewhere in the text, whatever a client has printed around it, or was cut short."""
    on_one_line = Replace(F(table.message), Value("\n"), Value(" "))
    is_quoted = GreaterThan(StrIndex(Value(pasted.readings, TextField()), on_one_line), 0)
    found = Q(is_quoted) & ~Q((table.message, ""))
    return found | Q((f"{table.message}__icontains", pasted.phrase)) if pasted.is_error else found


def _requests_by_text(text: str) -> Q | None:
    models = {*labels(Measure.STATUS, "model"), *ServedModel.objects.values_list("name", flat=True)}
    codes = _holding(_as_code(text), labels(Measure.ERROR)) + _codes_of(_as_status(text))
    records = Request.objects.order_by()
    subjects = records.filter(HAS_SUBJECT, subject__icontains=text).values_list("subject", flat=True)
    is_part_of_id = re.fullmatch(r"([a-z]*[-_])?[0-9a-f]{4,}|[a-z]+[-_][0-9a-f]*", text.lower())
    ids = records.filter(Q(pk__contains=text.lower()) if is_part_of_id else NOTHING).values_list(
        "pk", flat=True
    )
    values = {
        "user": _users(text),
        "key": ApiKey.objects.filter(_is_key(text)).values_list("pk", flat=True),
        "team": Team.objects.filter(name__icontains=text).values_list("pk", flat=True),
        "model": _holding(text, models),
        "alias": Alias.objects.filter(name__iexact=text).values_list("name", flat=True),
        "worker": _holding(text, labels(Measure.WORKER)),
        "status": [each for each in Request.Status.values if each == _as_code(text)],
        "finish_reason": [each for each in get_args(FinishReason) if each == _as_code(text)],
        "error_code": codes,
    }
    found = [Q((f"{column}__in", list(some))) for column, some in values.items() if some]
    for column, holding in (("subject", subjects.distinct()), ("id", ids)):
        if len(matches := list(holding[:MOST_MATCHES])) == MOST_MATCHES:
            found.append(Q((f"{column}__icontains", text)))  # So many match that a page is soon full.
        elif matches:
            found.append(Q((f"{column}__in", matches)) & (HAS_SUBJECT if column == "subject" else Q()))
    if records.filter(in_message := HAS_ERROR & Q(error_message__icontains=text)).exists():
        found.append(in_message)
    return reduce(operator.or_, found) if found else None


def _refusals_by_text(text: str) -> Q | None:
    if status := _as_status(text):
        return Q(status=status)
    columns = ("id", "message", "model", "subject", "address", "route")
    found = Q(
        *((f"{column}__icontains", text) for column in columns),
        code__icontains=_as_code(text),
        user__in=list(_users(text)),
        key_prefix__in=list(ApiKey.objects.filter(_is_key(text)).values_list("prefix", flat=True)),
        _connector=Q.OR,
    )
    return found if Refusal.objects.filter(found).exists() else None


def _users(text: str) -> Iterable[int]:
    return User.objects.filter(Q(username__icontains=text) | Q(email__iexact=text)).values_list(
        "pk", flat=True
    )


def _is_key(text: str) -> Q:
    return Q(name__icontains=text) | Q(prefix__iendswith=f"_{text}")


def _holding(text: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if text.casefold() in name.casefold()]


def _as_code(text: str) -> str:
    return re.sub(r"[ -]", "_", text.lower()).replace("canceled", "cancelled")


def _codes_of(status: int) -> list[str]:
    return [code for code, each in STATUS_OF_CODE.items() if each == status]


def _as_status(text: str) -> int:
    return int(text) if re.fullmatch(r"[45][0-9][0-9]", text) else 0


_TABLES: dict[type, Searched] = {
    Request: Searched(
        HAS_ERROR,
        "error_message",
        lambda prefix: Q(key__in=list(ApiKey.objects.filter(prefix__startswith=prefix))),
        lambda status: HAS_ERROR & Q(error_code__in=_codes_of(status)),
        _requests_by_text,
    ),
    Refusal: Searched(
        Q(),
        "message",
        lambda prefix: Q(key_prefix__startswith=prefix),
        lambda status: Q(status=status),
        _refusals_by_text,
    ),
}
