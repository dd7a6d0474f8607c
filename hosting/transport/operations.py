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
    frame: Any = None  # Of each event or line, if it can stream.
    frame_type: str = "text/event-stream"
    ends_with_done: bool = False  # Its last event is `[DONE]`, which may follow an error's body.
    usual_fields: tuple[str, ...] = ("input",)  # Of the body: optional, but an example needs them.
    body_type: str = "application/json"
    reply_type: str = "application/json"
