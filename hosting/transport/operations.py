"""How a view describes itself for the OpenAPI description."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Operation:
    """The shapes are msgspec types: the same that validate requests, and those that tests hold replies to."""

    id: str
    summary: str
    reply: Any
    body: Any = None
    query: Any = None
    frame: Any = None  # Of each server-sent event, if it can stream.
    ends_with_done: bool = False  # Its last event is `[DONE]`, which may follow an error's body.
    body_type: str = "application/json"
    reply_type: str = "application/json"
