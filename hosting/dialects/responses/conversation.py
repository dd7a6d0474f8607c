"""Finds the earlier items that a request names, by `previous_response_id` or one by one."""

import msgspec

from hosting.accounts.callers import Caller
from hosting.api.request_body import MAX_BODY_BYTES
from hosting.dialects import bounds
from hosting.dialects.base import Json
from hosting.dialects.bodies import required
from hosting.dialects.responses import store
from hosting.dialects.responses.ids import response_id_of
from hosting.dialects.responses.models import UNFINISHED
from hosting.dialects.responses.shapes import Item
from hosting.errors import ApiError, invalid, quoted

_PARAM = "previous_response_id"


def continued(items: list[Item], output: list[Json]) -> list[Item]:
    return items + msgspec.convert(output, list[Item])


def stored_items(response_id: str, caller: Caller) -> list[Item]:
    stored = store.find(response_id, caller)
    if stored is None or (items := store.input_of(stored)) is None:
        message = f"Previous response with id {quoted(response_id)} not found. {store.why_missing()}"
        raise ApiError(400, "previous_response_not_found", f"{message} Send the whole conversation.", _PARAM)
    if stored.status in UNFINISHED:
        raise invalid(_PARAM, f"The response {quoted(response_id)} is not finished. Wait, or cancel it.")
    return continued(items, store.body_of(stored)["output"])


def resolved(earlier: list[Item], items: list[Item], caller: Caller) -> list[Item]:
    """The items, each reference replaced by what it names. With `earlier` they must fit in one request."""
    if len(earlier) + len(items) > bounds.MAX_MESSAGES:
        raise invalid("input", f"The conversation passes {bounds.MAX_MESSAGES} items. Start a shorter one.")
    known = {item.id: item for item in earlier}
    size, whole = len(msgspec.json.encode(earlier)), []
    for i, item in enumerate(items):
        if item.kind == "item_reference":
            item = _referenced(required(item.id, f"input[{i}].id"), f"input[{i}]", caller, known)
        if (size := size + len(msgspec.json.encode(item))) > MAX_BODY_BYTES:
            limit = MAX_BODY_BYTES // 2**20
            raise invalid("input", f"The conversation passes {limit} MiB. Start a shorter one.")
        whole.append(item)
    return whole


def _referenced(item_id: str, at: str, caller: Caller, known: dict[str | None, Item]) -> Item:
    if item_id not in known and (stored := store.find(response_id_of(item_id), caller)):
        known |= {item.id: item for item in continued([], store.body_of(stored)["output"])}
        if item_id not in known:
            known |= {item.id: item for item in store.input_of(stored) or []}
    if item_id not in known:
        message = f"Item with id {quoted(item_id)} not found. {store.why_missing()} Send the item itself."
        raise ApiError(404, "item_not_found", message, at)
    return known[item_id]
