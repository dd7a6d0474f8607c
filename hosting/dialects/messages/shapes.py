"""A Messages request as clients send it. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.steering import ReplyFields
from hosting.transport import bounds


class ContentBlock(Struct):
    type: Annotated[str, Meta(description="`text`, `image`, `tool_use`, `tool_result` and the like.")]
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: "str | list[ContentBlock] | dict[str, Any] | None" = None
    is_error: bool | None = None
    title: str | None = None
    context: str | None = None
    source: str | dict[str, Any] | None = None
    tool_name: str | None = None
    tool: dict[str, Any] | None = None


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(Struct):
    effort: fields.Effort | None = None
    format: OutputFormat | None = None


class InputMessage(Struct):
    """Only a system message has the last two fields, and only it may lack content."""

    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: OutputConfig | None = None


class MessagesTool(Struct):
    type: Annotated[str, Meta(description="`custom`. Tools of other types are left out.")] | None = None
    name: fields.ToolName | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None
    defer_loading: (
        Annotated[bool, Meta(description="Shown only where a `tool_reference` loads it.")] | None
    ) = None


class MessagesToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class CountTokensRequest(ReplyFields, kw_only=True):
    model: fields.ModelName
    messages: Annotated[list[InputMessage], Meta(min_length=1, max_length=bounds.MAX_MESSAGES)]
    system: str | list[ContentBlock] | None = None
    tools: Annotated[list[MessagesTool], Meta(max_length=bounds.MAX_TOOLS)] | None = None
    tool_choice: MessagesToolChoice | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None


class MessagesRequest(CountTokensRequest, kw_only=True):
    max_tokens: fields.TokenLimit
    stream: bool | None = None
    stop_sequences: fields.StopString | fields.StopStrings | None = None
