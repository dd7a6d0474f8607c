"""A chat request as clients send it. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.pictures import ImageUrl
from hosting.transport import bounds


class ContentPart(Struct):
    type: Annotated[str, Meta(description="`text`, `refusal` or `image_url`.")] = "text"
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None


class CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class ChatToolCall(Struct):
    id: str | None = None
    type: str | None = None
    function: CalledFunction | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    function_call: CalledFunction | None = None
    audio: dict[str, Any] | None = None


class Function(Struct):
    name: fields.ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ChatTool(Struct):
    type: Annotated[str, Meta(description="`function`.")] | None = None
    function: Function | None = None


class FunctionName(Struct):
    name: str


class AllowedTool(Struct):
    function: FunctionName


class AllowedTools(Struct):
    tools: Annotated[list[AllowedTool], Meta(max_length=bounds.MAX_TOOLS)]
    mode: Literal["auto", "required"] | None = None


class NamedToolChoice(Struct):
    type: Annotated[str, Meta(description="`function` or `allowed_tools`.")] | None = None
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None


class NamedSchema(Struct):
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class PredictedPart(Struct):
    text: str
    type: Literal["text"] = "text"


class Prediction(Struct):
    """Text that the reply is likely to resemble. It changes only how soon the reply comes."""

    content: str | list[PredictedPart]
    type: Literal["content"] = "content"


class ChatRequest(fields.SamplingFields, kw_only=True):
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
    tool_choice: Literal["auto", "none", "required"] | NamedToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    prediction: Prediction | None = None
    reasoning_effort: fields.Effort | None = None
    thinking_budget: fields.ThinkingBudget | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool | None = None
