"""The ways in which templates want one message written as a mapping."""

import json
from dataclasses import dataclass
from typing import Any, Literal, get_args

import msgspec

from inference.jobs import Message, ToolCall
from inference.runner.prompts.templates.template import Json

ReasoningKey = Literal["reasoning_content", "thinking", "reasoning", "part"]
REASONING_KEYS: tuple[ReasoningKey, ...] = get_args(ReasoningKey)


@dataclass(frozen=True)
class MessageStyle:
    arguments: Literal["mapping", "string", "valid string", "either"] = "mapping"
    reasoning: ReasoningKey = "reasoning_content"
    parts: bool = False  # Content is always a list of typed parts.
    null_beside_calls: bool = False  # A message that holds only calls has null for its content, not "".

    def message(self, message: Message) -> Json:
        written: Json = {"role": message.role, "content": self._content(message)}
        if message.name:
            written["name"] = message.name
        if message.tool_call_id is not None:
            written["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            written["tool_calls"] = [self._call(call) for call in message.tool_calls]
        if message.reasoning and self.reasoning != "part":
            written[self.reasoning] = message.reasoning
        return written

    def _content(self, message: Message) -> str | list[Json] | None:
        text = {"type": "text", "text": message.content}
        if message.reasoning and self.reasoning == "part":
            return [{"type": "thinking", "thinking": message.reasoning}, text]
        if message.tool_calls and not message.content and self.null_beside_calls:
            return None
        return [text] if self.parts else message.content

    def _call(self, call: ToolCall) -> Json:
        parsed = parse_arguments(call.arguments)
        arguments: str | Json
        if self.arguments == "string" or (parsed is None and self.arguments == "either"):
            arguments = call.arguments.strip() or "{}"
        elif self.arguments == "valid string":
            arguments = json.dumps(arguments_mapping(call), ensure_ascii=False)
        else:
            arguments = arguments_mapping(call) if parsed is None else parsed
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def parse_arguments(text: str) -> Json | None:
    """None if the text is no JSON object, as after a call that was cut short."""
    try:
        value: Any = msgspec.json.decode(text.strip() or "{}")
        if isinstance(value, str):  # Some clients encode twice.
            value = msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None
    if value is None:
        return {}
    return value if isinstance(value, dict) else None


def arguments_mapping(call: ToolCall) -> Json:
    """Arguments that do not parse become one string value, so that the model still sees them."""
    parsed = parse_arguments(call.arguments)
    return {"arguments": call.arguments} if parsed is None else parsed
