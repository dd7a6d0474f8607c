"""Finds users, teams and keys by name, by state, or by a key or a request that is theirs."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from django.db.models import Q, QuerySet

from hosting.accounts.models import ApiKey, Team, User
from hosting.dashboard.formats import TONES
from hosting.dashboard.pasted import Pasted
from hosting.dashboard.records.search import search as search_records
from hosting.records.models import Refusal, Request

NEWEST_ERRORS = 50  # Of those with a pasted message.
STATES = {state for states in TONES.values() for state in states} | {"no password"}
_COLUMNS: dict[type, Sequence[str]] = {
    ApiKey: ("prefix", "name", "user__username", "user__email", "team__name"),
    User: ("username", "email", "first_name", "last_name", "teams__name", "keys__name"),
    Team: ("name", "members__username", "keys__name"),
}


def search(rows: QuerySet[Any], text: str, state_of: Callable[[Any], str]) -> QuerySet[Any]:
    pasted, model = Pasted(text), rows.model
    if not pasted.text:
        return rows
    if pasted.key_prefix:
        return rows.filter(_owns(model, ApiKey.objects.filter(prefix__startswith=pasted.key_prefix)))
    if pasted.ids or pasted.is_error:
        return rows.filter(_has_asked(model, text))

    def matching(word: str) -> set[int]:
        named = Q(*((f"{column}__icontains", word) for column in _COLUMNS[model]), _connector=Q.OR)
        if model is User and word.lower() in ("admin", "member"):
            named |= Q(is_superuser=word.lower() == "admin")
        if re.fullmatch("local.only", word.lower()):
            named |= Q(local_only=True)
        found = set(model.objects.filter(named).values_list("pk", flat=True))
        if word.lower() in STATES:  # A state is worked out for each row, and no column holds it.
            found |= {row.pk for row in rows if state_of(row) == word.lower()}
        return found

    found = matching(pasted.phrase)
    if not found and pasted.words:
        found = set.intersection(*map(matching, pasted.words))
    return rows.filter(pk__in=found)


def _owns(model: type, keys: QuerySet[ApiKey]) -> Q:
    return Q(pk__in=keys.values("pk" if model is ApiKey else model.__name__.lower()))


def _has_asked(model: type, text: str) -> Q:
    column = "key" if model is ApiKey else model.__name__.lower()
    requests = search_records(Request.objects.all(), text)[:NEWEST_ERRORS]
    refusals = list(search_records(Refusal.objects.all(), text)[:NEWEST_ERRORS])
    found = Q(pk__in=list(requests.values_list(column, flat=True)))
    found |= _owns(model, ApiKey.objects.filter(prefix__in=[each.key_prefix for each in refusals]))
    return found | Q(pk__in=[each.user_id for each in refusals]) if model is User else found
