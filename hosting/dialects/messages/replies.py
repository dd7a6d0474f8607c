"""What the writer sends. The docstrings of these classes are part of the OpenAPI description."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from hosting.transport.anthropic_errors import AnthropicErrorBody

StopReason = Literal["end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"]


class TextBlock(Struct, tag="text"):
    text: str


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str


class ToolUseBlock(Struct, tag="tool_use"):
    """Arguments that are not a JSON object come as `{"INVALID_JSON": TEXT}`."""

    id: str
    name: str
    input: dict[str, Any]


AnyBlock = TextBlock | ThinkingBlock | ToolUseBlock


class MessageUsage(Struct):
    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int
    service_tier: Literal["standard", "batch"] | UnsetType = UNSET


class MessageEnding(Struct):
    stop_reason: StopReason | None
    stop_sequence: str | None


class Message(MessageEnding, tag="message"):
    id: str
    role: Literal["assistant"]
    model: str
    content: list[AnyBlock]
    usage: MessageUsage


class TokenCount(Struct):
    input_tokens: int


class TextDelta(Struct, tag="text_delta"):
    text: str


class ThinkingDelta(Struct, tag="thinking_delta"):
    thinking: str


class SignatureDelta(Struct, tag="signature_delta"):
    signature: str


class InputJsonDelta(Struct, tag="input_json_delta"):
    partial_json: str


class MessageStart(Struct, tag="message_start"):
    message: Message


class BlockStart(Struct, tag="content_block_start"):
    index: int
    content_block: AnyBlock


class BlockDelta(Struct, tag="content_block_delta"):
    index: int
    delta: TextDelta | ThinkingDelta | SignatureDelta | InputJsonDelta


class BlockStop(Struct, tag="content_block_stop"):
    index: int


class MessageDelta(Struct, tag="message_delta"):
    delta: MessageEnding
    usage: MessageUsage


class MessageStop(Struct, tag="message_stop"):
    pass


class Ping(Struct, tag="ping"):
    pass


MessageEvent = (
    MessageStart
    | BlockStart
    | BlockDelta
    | BlockStop
    | MessageDelta
    | MessageStop
    | Ping
    | AnthropicErrorBody
)
