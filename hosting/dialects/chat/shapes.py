"""A chat request as clients send it. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.documents import FilePart, SourcedPart
from hosting.dialects.pictures import ImageUrl
from hosting.dialects.steering import ReplyFields
from hosting.transport import bounds


class ContentPart(SourcedPart):
    type: Annotated[str, Meta(description="`text`, `refusal`, `thinking`, `image_url` or `file`.")] = "text"
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None
    file: FilePart | None = None
    thinking: "str | list[ContentPart] | None" = None
    reasoning: str | None = None
    think: str | None = None
    summary: Any = None


class CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class CalledCustom(Struct):
    name: str
    input: str | None = None


class ChatToolCall(Struct):
    id: str | None = None
    type: str | None = None
    function: CalledFunction | None = None
    custom: CalledCustom | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | list[ContentPart] | ContentPart | None = None
    thinking_blocks: list[ContentPart] | None = None
    reasoning_details: list[ContentPart] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    function_call: CalledFunction | None = None
    audio: dict[str, Any] | None = None
    images: (
        Annotated[list[str | ContentPart], Meta(description="Pictures in base64, as Ollama takes them.")]
        | None
    ) = None
    tool_name: str | None = None
    tools: Annotated[Any, Meta(description="Refused in a system message.")] = None
    prefix: Annotated[bool, Meta(description="On the last message, as `continue_final_message`.")] | None = (
        None
    )
    partial: Annotated[bool, Meta(description="Another name for `prefix`.")] | None = None


class Function(Struct):
    name: fields.ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class CustomTool(Struct):
    name: fields.ToolName
    description: str | None = None
    format: dict[str, Any] | None = None


class ChatTool(Struct):
    type: Annotated[str, Meta(description="`function` or `custom`. Others are left out.")] | None = None
    function: Function | None = None
    custom: CustomTool | None = None


class ToolName(Struct):
    name: str


class AllowedTool(Struct):
    type: str | None = None
    function: ToolName | None = None
    custom: ToolName | None = None
    name: str | None = None

    @property
    def named(self) -> str | None:
        nested = self.function or self.custom
        return nested.name if nested else self.name if self.type in ("function", "custom") else None


class AllowedTools(Struct):
    tools: Annotated[list[AllowedTool], Meta(max_length=bounds.MAX_TOOLS)]
    mode: Literal["auto", "required"] | None = None


class NamedToolChoice(AllowedTool):
    """Its `type` is `function`, `custom` or `allowed_tools`."""

    allowed_tools: AllowedTools | None = None
    tools: Annotated[list[AllowedTool], Meta(max_length=bounds.MAX_TOOLS)] | None = None
    mode: Literal["auto", "required"] | None = None


class PredictedPart(Struct):
    text: str
    type: Literal["text"] = "text"


class Prediction(Struct):
    """Text that the reply is likely to resemble. It changes only how soon the reply comes."""

    content: str | list[PredictedPart]
    type: Literal["content"] = "content"


class ChatRequest(ReplyFields, kw_only=True):
    model: fields.ModelName
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=bounds.MAX_MESSAGES)]
    stream: bool | None = None
    stream_options: fields.StreamOptions | None = None
    max_completion_tokens: fields.TokenLimit | None = None
    max_tokens: fields.TokenLimit | None = None
    stop: fields.StopString | fields.StopStrings | None = None
    n: fields.Choices | None = None
    logprobs: bool | None = None
    top_logprobs: fields.TopLogprobs | None = None
    tools: Annotated[list[ChatTool], Meta(max_length=bounds.MAX_TOOLS)] | None = None
    tool_choice: fields.Mode | NamedToolChoice | None = None
    parallel_tool_calls: bool | None = None
    prediction: Prediction | None = None
    continue_final_message: bool | None = None
