"""Finds the earlier items that a request names, by `previous_response_id` or one by one."""

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, invalid, quoted
from hosting.dialects.responses import inputs, journal, store
from hosting.dialects.responses.ids import response_id_of
from hosting.dialects.responses.models import UNFINISHED
from hosting.dialects.responses.shapes import Item
from hosting.gateway.dialect import Json
from hosting.transport import bounds
from hosting.transport.bodies import required
from hosting.transport.bounds import MAX_BODY_BYTES

# More than one request, since each response that is read repeats its request's tools and instructions.
MAX_REFERENCED_BYTES = 4 * MAX_BODY_BYTES

_PARAM = "previous_response_id"


def continued(items: list[Item], output: list[Json]) -> list[Item]:
    return items + msgspec.convert(output, list[Item])


def stored_items(response_id: str, caller: Caller) -> list[Item]:
    stored = journal.find_current(response_id, caller)
    if stored is None or (items := inputs.read(stored.pk)) is None:
        message = f"Previous response with id {quoted(response_id)} not found. {store.why_missing()}"
        raise ApiError(400, "previous_response_not_found", f"{message} Send the whole conversation.", _PARAM)
    if stored.status in UNFINISHED:
        raise invalid(_PARAM, f"The response {quoted(response_id)} is not finished. Wait, or cancel it.")
    return continued(items, store.body_of(stored)["output"])


def resolved(earlier: list[Item], items: list[Item], caller: Caller) -> list[Item]:
    """The items, each reference replaced by what it names. With `earlier` they must fit in one request."""
    if len(earlier) + len(items) > bounds.MAX_MESSAGES:
        raise invalid("input", f"The conversation passes {bounds.MAX_MESSAGES} items. Start a shorter one.")
    if not (earlier or any(item.kind == "item_reference" for item in items)):
        return items  # They came in one request, so they fit.
    references = _References(earlier, items, caller)
    size, whole = len(msgspec.json.encode(earlier)), []
    for i, item in enumerate(items):
        if item.kind == "item_reference":
            item = references.find(required(item.id, f"input[{i}].id"), f"input[{i}]")
        if (size := size + len(msgspec.json.encode(item))) > MAX_BODY_BYTES:
            limit = MAX_BODY_BYTES // 2**20
            raise invalid("input", f"The conversation passes {limit} MiB. Start a shorter one.")
        whole.append(item)
    return whole


class _References:
    """Reads the stored responses that references name, and keeps only the items that are wanted."""

    def __init__(self, earlier: list[Item], items: list[Item], caller: Caller) -> None:
        self._caller = caller
        self._wanted = {item.id for item in items if item.kind == "item_reference"}
        self._found = {item.id: item for item in earlier}
        self._bytes_read = 0

    def find(self, item_id: str, at: str) -> Item:
        found = self._found
        if item_id not in found and (stored := journal.find_current(response_id_of(item_id), self._caller)):
            self._keep(continued([], store.body_of(stored)["output"]), len(stored.body))
            if item_id not in found:
                items = inputs.read(stored.pk) or []
                self._keep(items, len(msgspec.json.encode(items)))
        if item_id not in found:
            message = f"Item with id {quoted(item_id)} not found. {store.why_missing()} Send the item itself."
            raise ApiError(404, "item_not_found", message, at)
        return found[item_id]

    def _keep(self, items: list[Item], size: int) -> None:
        self._bytes_read += size
        if self._bytes_read > MAX_REFERENCED_BYTES:
            limit = MAX_REFERENCED_BYTES // 2**20
            raise invalid("input", f"The references lead to over {limit} MiB of responses. Send the items.")
        self._found.update((item.id, item) for item in items if item.id in self._wanted)
