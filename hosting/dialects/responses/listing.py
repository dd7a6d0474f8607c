"""Pages through the items that led to a response, in the full form that the SDKs expect."""

from typing import Any

import msgspec

from hosting.core.errors import invalid, quoted
from hosting.dialects.responses.replies import ItemList
from hosting.dialects.responses.shapes import Item, ItemsQuery
from hosting.gateway.dialect import Json


def page_of(items: list[Item], query: ItemsQuery) -> ItemList:
    if query.order == "desc":
        items = items[::-1]
    if query.after:
        ids = [item.id for item in items]
        if query.after not in ids:
            raise invalid("after", f"No item has the id {quoted(query.after)}. Send a page's `last_id`.")
        items = items[ids.index(query.after) + 1 :]
    data: list[Any] = [_listed(item) for item in items[: query.limit]]
    return ItemList(
        data,
        first_id=data[0]["id"] if data else None,
        last_id=data[-1]["id"] if data else None,
        has_more=len(items) > query.limit,
    )


def _listed(item: Item) -> Json:
    listed: Json = msgspec.to_builtins(item) | {"type": item.kind, "status": "completed"}
    if item.kind == "message":
        parts = [{"text": item.content}] if isinstance(item.content, str) else listed["content"]
        form = (
            {"type": "output_text", "annotations": []} if item.role == "assistant" else {"type": "input_text"}
        )
        listed["content"] = [_listed_part(part, form) for part in parts]
    elif item.kind == "reasoning":
        listed.setdefault("summary", [])
    return listed


def _listed_part(part: Json, form: Json) -> Json:
    if "text" in part and "refusal" not in part:
        return part | form
    return {"detail": "auto"} | part if part["type"] == "input_image" else part
