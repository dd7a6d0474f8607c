"""Stores what led to each response, so that a conversation's space grows in step with its length.

An input holds only what it adds to its parent, and the whole of it is the chain from the root. The parent is
the input of the previous response or, for a client that sends its history each time, the longest of its
inputs that this one begins with, found by digest.

Deleting a response must not break those that continue it, so an input is dropped only once it has neither a
response nor a continuation. Whoever links to an input, or drops it, first locks its row.

Items are stored as they were given. One with no id of its own is named as it is read, after the response
whose request held it. That is why an item that is sent again can be shared.
"""

import hashlib
import zlib
from typing import NamedTuple

import msgspec
from django.db.models import QuerySet

from hosting.core.sql import Table, fetch
from hosting.dialects.responses.ids import item_id
from hosting.dialects.responses.models import StoredInput, StoredResponse
from hosting.dialects.responses.shapes import Item

_INPUTS = Table(StoredInput)
# One statement, so that it sees a whole chain or none, whatever is deleted meanwhile.
_CHAIN = """
    WITH RECURSIVE chain (parent_id, is_resent, items, depth) AS (
        SELECT parent_id, is_resent, items, 0 FROM responses_storedinput WHERE response_id = %s
        UNION ALL
        SELECT earlier.parent_id, earlier.is_resent, earlier.items, depth + 1
        FROM responses_storedinput AS earlier JOIN chain ON earlier.response_id = chain.parent_id
    )
    SELECT parent_id, is_resent, items FROM chain ORDER BY depth DESC
"""
_BY_DIGEST = "SELECT digest, response_id FROM responses_storedinput WHERE digest IN ({})"
# A history that has grown by more items than this since it was last sent is stored afresh.
LOOK_BACK = 250


class PackedInput(NamedTuple):
    row: StoredInput  # Not saved.
    items: list[Item]  # All of them.


def pack(items: list[Item], response_id: str, scope: str, previous_id: str | None = None) -> PackedInput:
    """The slow part of storing, to be done before a transaction begins."""
    lengths = _prefix_digests(items, scope)
    row = StoredInput(pk=response_id, length=len(items))
    if previous_id and (inherited := _length(previous_id)):
        row.parent_id = previous_id
    else:
        found = fetch(_BY_DIGEST.format(", ".join(["%s"] * len(lengths)) or "NULL"), list(lengths))
        inherited, row.parent_id = max(((lengths[digest], pk) for digest, pk in found), default=(0, None))
        row.is_resent = True
    if inherited < len(items):  # Or a request that is repeated would have ever more inputs to choose from.
        row.digest = next(reversed(lengths))
    row.items = _compress(items[inherited:])
    return PackedInput(row, items)


def save(packed: PackedInput) -> None:
    """In a transaction."""
    row = packed.row
    if row.parent_id and not _locked(row.parent_id).values_list("pk"):  # Dropped since it was found.
        row.parent_id, row.items = None, _compress(packed.items)
    row.size = len(row.items)
    _INPUTS.insert(row)


def read(response_id: str) -> list[Item] | None:
    """None if it has just been deleted."""
    chain = fetch(_CHAIN, [response_id])
    named: list[Item] = []
    given: list[Item] = []
    taken: set[str | None] = {None, ""}
    for parent_id, is_resent, packed in chain:
        if not is_resent:
            _name(given, parent_id, named, taken)
            given = []
        given += msgspec.json.decode(zlib.decompress(packed), type=list[Item])
    _name(given, response_id, named, taken)
    return named if chain else None


def release(input_id: str) -> int:
    """In the transaction that deleted its response: drops the inputs that only it needed.

    Returns the bytes that they counted for.
    """
    freed = 0
    while (found := _locked(input_id).values_list("parent", "size")) and not _is_needed(input_id):
        StoredInput.objects.filter(pk=input_id).delete()
        input_id, size = found[0]
        freed += size
    return freed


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


def _prefix_digests(items: list[Item], scope: str) -> dict[str, int]:
    """The length of each of the longest prefixes, by a digest that no other scope shares."""
    running, lengths = hashlib.sha256(msgspec.json.encode(scope)), {}
    for length, item in enumerate(items, 1):
        running.update(msgspec.json.encode(item))
        if len(items) - length <= LOOK_BACK:
            lengths[running.hexdigest()] = length
    return lengths


def _name(items: list[Item], response_id: str, named: list[Item], taken: set[str | None]) -> None:
    """Adds the items to `named`, each with an id of its own, by which `input_items` is paged."""
    for item in items:
        if item.id in taken:
            new_id = item_id(item.kind, response_id, f"i{len(named)}")
            item = msgspec.structs.replace(item, type=item.kind, id=new_id)
        taken.add(item.id)
        named.append(item)


def _compress(items: list[Item]) -> bytes:
    return zlib.compress(msgspec.json.encode(items), level=1)
