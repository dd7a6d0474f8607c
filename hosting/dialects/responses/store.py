"""Keeps responses for their owners, until they delete them or the retention time ends."""

from collections import Counter
from datetime import datetime, timedelta

import msgspec
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, quoted
from hosting.core.sql import Table, fetch
from hosting.dialects.responses import inputs, quota
from hosting.dialects.responses.ids import RESPONSE_ID
from hosting.dialects.responses.models import StoredResponse
from hosting.gateway.dialect import Json

# Short transactions, since on SQLite admission waits for each.
DELETION_BATCH = 100

_RESPONSES = Table(StoredResponse)
_EXISTING = """
    SELECT EXISTS (SELECT 1 FROM responses_storedresponse WHERE id = %s),
           EXISTS (SELECT 1 FROM accounts_user WHERE id = %s)
"""
_COUNTED = """
    SELECT scope, user_id, size, (SELECT SUM(LENGTH(events)) FROM responses_eventbatch WHERE response_id = %s)
    FROM responses_storedresponse WHERE id = %s
"""


@transaction.atomic
def create(caller: Caller, response: Json, packed: inputs.PackedInput) -> None:
    """Safe to repeat. Nothing is stored for a user who has been deleted meanwhile."""
    ((is_stored, has_user),) = fetch(_EXISTING, [response["id"], caller.user.pk])
    if is_stored:
        update(response)
    elif has_user:
        row = StoredResponse(
            id=response["id"],
            user=caller.user,
            scope=caller.scope,
            background=response["background"],
            status=response["status"],
            body=(body := msgspec.json.encode(response)),
            size=len(body),
        )
        _RESPONSES.insert(row)
        inputs.save(packed)
        quota.add(row.scope, row.user_id, row.size + packed.row.size)


@transaction.atomic(savepoint=False)
def update(response: Json) -> None:
    """Does nothing to a response that has been deleted meanwhile."""
    lock = "FOR UPDATE" if connection.features.has_select_for_update else ""
    for scope, user_id, counted, events in fetch(_COUNTED + lock, [response["id"]] * 2):
        row = StoredResponse(id=response["id"], status=response["status"], body=msgspec.json.encode(response))
        row.size = len(row.body) + (events or 0)
        _RESPONSES.update([row], ["status", "body", "size"])
        quota.add(scope, user_id, row.size - counted)


@transaction.atomic
def delete(*response_ids: str) -> None:
    # Locked first, so that no event is added between the deletion of its events and its own.
    rows = StoredResponse.objects.filter(pk__in=response_ids)
    if locked := list(
        rows.select_for_update().order_by("-created_at").values_list("pk", "scope", "user", "size")
    ):
        rows.only("pk").delete()
        freed: Counter[tuple[str, int]] = Counter()
        for response_id, scope, user_id, size in locked:
            freed[scope, user_id] += size + inputs.release(response_id)
        quota.give_back(freed)


def find(response_id: str, caller: Caller) -> StoredResponse | None:
    if not RESPONSE_ID.fullmatch(response_id):
        return None
    visible = StoredResponse.objects.filter(scope=caller.scope, created_at__gt=_kept_since())
    return visible.filter(pk=response_id).first()


def body_of(stored: StoredResponse) -> Json:
    return msgspec.json.decode(stored.body, type=Json)


def not_found(response_id: str) -> ApiError:
    message = f"Response with id {quoted(response_id)} not found. {why_missing()}"
    return ApiError(404, "response_not_found", message)


def why_missing() -> str:
    if days := gateway_settings.response_days:
        return f"Responses made with `store` are kept for {days:g} days, and for their owners alone."
    return "This service stores no responses (RUSSET_RESPONSE_DAYS is 0)."


def expire(**_: object) -> None:
    delete_all(StoredResponse.objects.filter(created_at__lte=_kept_since()))


def forget_user(instance: User, **_: object) -> None:
    delete_all(StoredResponse.objects.filter(user=instance))


def delete_all(rows: QuerySet[StoredResponse]) -> None:
    # Newest first, so that a chain of inputs is dropped a batch at a time.
    while batch := list(rows.order_by("-created_at").values_list("pk", flat=True)[:DELETION_BATCH]):
        delete(*batch)


def _kept_since() -> datetime:
    return timezone.now() - timedelta(days=gateway_settings.response_days)
