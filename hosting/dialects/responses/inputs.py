"""Stores what led to each response, so that a conversation's space grows in step with its length.

An input holds only what it adds to that of its previous response, which is its parent. The whole of it is
the chain from the root. Deleting a response must not break those that continue it, so an input is dropped
only once it has neither a response nor a continuation. Whoever links to an input, or drops it, locks it.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from django.db import connection
from django.db.models import QuerySet

from hosting.dialects.responses.ids import item_id
from hosting.dialects.responses.models import StoredInput, StoredResponse
from hosting.dialects.responses.shapes import Item

# One statement, so that it sees a whole chain or none, whatever is deleted meanwhile.
_CHAIN = """
    WITH RECURSIVE chain (parent_id, items, depth) AS (
        SELECT parent_id, items, 0 FROM responses_storedinput WHERE response_id = %s
        UNION ALL
        SELECT earlier.parent_id, earlier.items, depth + 1
        FROM responses_storedinput AS earlier JOIN chain ON earlier.response_id = chain.parent_id
    )
    SELECT items FROM chain ORDER BY depth DESC
"""


class PackedInput(NamedTuple):
    items: list[Item]  # All of them.
    parent_id: str | None
    added: bytes


def pack(items: list[Item], response_id: str, previous_id: str | None = None) -> PackedInput:
    """The slow part of storing, to be done before a transaction begins."""
    named = _named(items, response_id)
    inherited = _length(previous_id) if previous_id else 0
    return PackedInput(named, previous_id if inherited else None, _compress(named[inherited:]))


def save(response_id: str, packed: PackedInput) -> None:
    """In a transaction."""
    items, parent_id, added = packed
    if parent_id and not _locked(parent_id).values_list("pk"):  # It was dropped after it had been read.
        parent_id, added = None, _compress(items)
    StoredInput.objects.create(pk=response_id, parent_id=parent_id, items=added, length=len(items))


def read(response_id: str) -> list[Item] | None:
    with connection.cursor() as cursor:
        cursor.execute(_CHAIN, [response_id])
        chain = cursor.fetchall()
    if not chain:
        return None
    return [x for (packed,) in chain for x in msgspec.json.decode(zlib.decompress(packed), type=list[Item])]


def release(response_ids: Iterable[str]) -> None:
    """In the transaction that deleted these responses: drops the inputs that only they needed."""
    for input_id in response_ids:
        while (parents := _locked(input_id).values_list("parent", flat=True)) and not _is_needed(input_id):
            StoredInput.objects.filter(pk=input_id).delete()
            input_id = parents[0]


def _is_needed(input_id: str) -> bool:
    return (
        StoredInput.objects.filter(parent=input_id).exists()
        or StoredResponse.objects.filter(pk=input_id).exists()
    )


def _locked(input_id: str) -> QuerySet[StoredInput]:
    return StoredInput.objects.select_for_update().filter(pk=input_id)


def _length(input_id: str) -> int:
    length = StoredInput.objects.filter(pk=input_id).values_list("length", flat=True).first()
    return len(read(input_id) or []) if length is None else length


def _named(items: list[Item], response_id: str) -> list[Item]:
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
    return named


def _compress(items: list[Item]) -> bytes:
    return zlib.compress(msgspec.json.encode(items), level=1)
