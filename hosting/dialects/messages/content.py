"""The content blocks of a message, each with its own events."""

import hashlib
from abc import abstractmethod

import msgspec

from hosting.dialects.blocks import Block, is_json_object
from hosting.gateway.dialect import Json
from inference.events import CallStart


class MessageBlock(Block):
    delta_type: str
    delta_field: str

    @abstractmethod
    def empty(self) -> Json: ...

    @abstractmethod
    def whole(self) -> Json: ...

    def open(self) -> list[Json]:
        return [{"type": "content_block_start", "index": self.index, "content_block": self.empty()}]

    def add(self, piece: str) -> list[Json]:
        return [self._delta({"type": self.delta_type, self.delta_field: piece})]

    def close(self, *, cut: bool) -> list[Json]:
        return [{"type": "content_block_stop", "index": self.index}]

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self.index, "delta": delta}


class Text(MessageBlock):
    delta_type, delta_field = "text_delta", "text"

    def empty(self) -> Json:
        return {"type": "text", "text": ""}

    def whole(self) -> Json:
        return self.empty() | {"text": self.text}


class Thinking(MessageBlock):
    delta_type, delta_field = "thinking_delta", "thinking"

    def empty(self) -> Json:
        return {"type": "thinking", "thinking": "", "signature": ""}

    def whole(self) -> Json:
        return self.empty() | {"thinking": self.text, "signature": self._signature()}

    def close(self, *, cut: bool) -> list[Json]:
        return [
            self._delta({"type": "signature_delta", "signature": self._signature()}),
            *super().close(cut=cut),
        ]

    def _signature(self) -> str:
        """It is never checked, but clients leave a block that has none out of their history."""
        return hashlib.sha256(self.text.encode()).hexdigest()


class ToolUse(MessageBlock):
    delta_type, delta_field = "input_json_delta", "partial_json"

    def __init__(self, index: int, call: CallStart) -> None:
        super().__init__(index)
        self._call = call

    def empty(self) -> Json:
        return {"type": "tool_use", "id": self._call.id, "name": self._call.name, "input": {}}

    def whole(self) -> Json:
        """`input` must be an object, so broken arguments are wrapped: they are kept, and cannot be run."""
        text = self.text
        return self.empty() | {"input": msgspec.Raw(text) if is_json_object(text) else {"INVALID_JSON": text}}
