"""Keeps responses for their owners, until they delete them or the retention time ends."""

import zlib
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, quoted
from hosting.dialects.responses.ids import RESPONSE_ID, item_id
from hosting.dialects.responses.models import StoredInput, StoredResponse
from hosting.dialects.responses.shapes import Item
from hosting.gateway.dialect import Json
from hosting.records.retention import delete_in_batches


@transaction.atomic
def create(caller: Caller, response: Json, packed_items: bytes) -> None:
    stored = StoredResponse.objects.create(
        id=response["id"],
        user=caller.user,
        scope=caller.scope,
        background=response["background"],
        status=response["status"],
        body=msgspec.json.encode(response),
    )
    StoredInput.objects.create(response=stored, items=packed_items)


def pack_items(items: list[Item], response_id: str) -> bytes:
    """Gives each item an id of its own, by which `input_items` is paged."""
    seen: set[str | None] = {None, ""}
    named = []
    for index, item in enumerate(items):
        if item.id in seen:
            item = msgspec.structs.replace(
                item, type=item.kind, id=item_id(item.kind, response_id, f"i{index}")
            )
        seen.add(item.id)
        named.append(item)
    return zlib.compress(msgspec.json.encode(named), level=1)


def unpack_items(packed: bytes | memoryview) -> list[Item]:
    return msgspec.json.decode(zlib.decompress(packed), type=list[Item])


def update(response: Json) -> None:
    """Does nothing to a response that has been deleted meanwhile."""
    changes = {"status": response["status"], "body": msgspec.json.encode(response)}
    StoredResponse.objects.filter(pk=response["id"]).update(**changes)


@transaction.atomic
def delete(stored: StoredResponse) -> None:
    # Locked first, so that no event is added between the deletion of its events and its own.
    if StoredResponse.objects.select_for_update().filter(pk=stored.pk).values_list("pk"):
        stored.delete()


def find(response_id: str, caller: Caller) -> StoredResponse | None:
    if not RESPONSE_ID.fullmatch(response_id):
        return None
    visible = StoredResponse.objects.filter(scope=caller.scope, created_at__gt=_kept_since())
    return visible.filter(pk=response_id).first()


def body_of(stored: StoredResponse) -> Json:
    return msgspec.json.decode(stored.body, type=Json)


def input_of(stored: StoredResponse) -> list[Item] | None:
    """None if it has just been deleted."""
    packed = StoredInput.objects.filter(pk=stored.pk).values_list("items", flat=True).first()
    return None if packed is None else unpack_items(packed)


def not_found(response_id: str) -> ApiError:
    message = f"Response with id {quoted(response_id)} not found. {why_missing()}"
    return ApiError(404, "response_not_found", message)


def why_missing() -> str:
    if days := gateway_settings.response_days:
        return f"Responses made with `store` are kept for {days:g} days, and for their owners alone."
    return "This service stores no responses (RUSSET_RESPONSE_DAYS is 0)."


def expire(**_: object) -> None:
    delete_in_batches(StoredResponse.objects.filter(created_at__lte=_kept_since()))


def _kept_since() -> datetime:
    return timezone.now() - timedelta(days=gateway_settings.response_days)
