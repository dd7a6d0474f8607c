"""The ways in which templates want one message written as a mapping."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from inference.jobs import Message, ToolCall
from inference.runner.prompts.template import Json

ReasoningKey = Literal["reasoning_content", "thinking", "reasoning", "blocks"]
Arguments = Literal["mapping", "string", "either"]


@dataclass(frozen=True)
class Spelling:
    arguments: Arguments = "mapping"
    no_content: Literal[""] | None = ""  # The content of a message that holds only calls.
    reasoning: ReasoningKey = "reasoning_content"

    def message(self, message: Message) -> Json:
        spelled: Json = {"role": message.role, "content": message.content}
        if message.name:
            spelled["name"] = message.name
        if message.tool_call_id is not None:
            spelled["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            spelled["content"] = message.content or self.no_content
            spelled["tool_calls"] = [self._call(call) for call in message.tool_calls]
        if message.reasoning and self.reasoning == "blocks":
            thought = {"type": "thinking", "thinking": message.reasoning}
            spelled["content"] = [thought, {"type": "text", "text": message.content}]
        elif message.reasoning:
            spelled[self.reasoning] = message.reasoning
        return spelled

    def _call(self, call: ToolCall) -> Json:
        parsed = parse_arguments(call.arguments)
        arguments: str | Json
        if self.arguments == "string" or (parsed is None and self.arguments == "either"):
            arguments = call.arguments.strip() or "{}"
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
