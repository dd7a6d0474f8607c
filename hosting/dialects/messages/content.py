"""The content blocks of a message, each with its own events."""

import hashlib
from abc import abstractmethod
from typing import Any

from msgspec import Raw, Struct

from hosting.dialects.blocks import Block, is_json_object
from hosting.dialects.messages.replies import (
    AnyBlock,
    BlockDelta,
    BlockStart,
    BlockStop,
    InputJsonDelta,
    SignatureDelta,
    TextBlock,
    TextDelta,
    ThinkingBlock,
    ThinkingDelta,
    ToolUseBlock,
)
from inference.events import CallStart


class MessageBlock(Block):
    delta_type: type[TextDelta | ThinkingDelta | InputJsonDelta]

    @abstractmethod
    def empty(self) -> AnyBlock: ...

    @abstractmethod
    def whole(self) -> AnyBlock: ...

    def open(self) -> list[Struct]:
        return [BlockStart(self.index, self.empty())]

    def add(self, piece: str) -> list[Struct]:
        return [BlockDelta(self.index, self.delta_type(piece))]

    def close(self, *, cut: bool) -> list[Struct]:
        return [BlockStop(self.index)]


class Text(MessageBlock):
    delta_type = TextDelta

    def empty(self) -> TextBlock:
        return TextBlock("")

    def whole(self) -> TextBlock:
        return TextBlock(self.text)


class Thinking(MessageBlock):
    delta_type = ThinkingDelta

    def empty(self) -> ThinkingBlock:
        return ThinkingBlock("", signature="")

    def whole(self) -> ThinkingBlock:
        return ThinkingBlock(self.text, self._signature())

    def close(self, *, cut: bool) -> list[Struct]:
        return [BlockDelta(self.index, SignatureDelta(self._signature())), *super().close(cut=cut)]

    def _signature(self) -> str:
        """It is never checked, but clients leave a block that has none out of their history."""
        return hashlib.sha256(self.text.encode()).hexdigest()


class ToolUse(MessageBlock):
    delta_type = InputJsonDelta

    def __init__(self, index: int, call: CallStart) -> None:
        super().__init__(index)
        self._call = call

    def empty(self) -> ToolUseBlock:
        return ToolUseBlock(self._call.id, self._call.name, {})

    def whole(self) -> ToolUseBlock:
        """`input` must be an object, so broken arguments are wrapped: they are kept, and cannot be run."""
        text = self.text
        arguments: Any = Raw(text) if is_json_object(text) else {"INVALID_JSON": text}
        return ToolUseBlock(self._call.id, self._call.name, arguments)
