"""A Responses request as clients send it. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.pictures import ImageUrl
from hosting.transport import bounds

Metadata = Annotated[dict[str, Annotated[str, Meta(max_length=512)]], Meta(max_length=16)]


class ItemPart(Struct, omit_defaults=True):
    type: Annotated[str, Meta(description="`input_text`, `input_image`, `output_text` and the like.")]
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None
    file_id: Annotated[str, Meta(description="Not supported: send `image_url`.")] | None = None
    detail: Annotated[str, Meta(description="`low` shrinks the picture and skips tiling.")] | None = None


class ResponsesTool(Struct, omit_defaults=True):
    type: Annotated[str, Meta(description="`function`, `custom` or `namespace`. Others are left out.")]
    name: fields.ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    format: dict[str, Any] | None = None
    tools: "list[ResponsesTool] | None" = None


class Item(Struct, omit_defaults=True):
    """A message, reasoning, a call, a call's output, or a reference to a stored item."""

    type: str | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[ItemPart] | None = None
    summary: list[ItemPart] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None
    output: str | list[ItemPart] | None = None
    tools: list[ResponsesTool] | None = None

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")


def is_hosted(kind: str) -> bool:
    """Whether an item of this type belongs to a tool that its provider runs or defines."""
    is_ours = kind.startswith(("function_call", "custom_tool_call"))
    return kind.startswith("mcp_") or (kind.endswith(("_call", "_call_output")) and not is_ours)


class ChosenTool(Struct, omit_defaults=True):
    type: Annotated[str, Meta(description="`function`, `custom` or `allowed_tools`.")]
    name: str | None = None
    namespace: str | None = None
    mode: Literal["auto", "required"] | None = None
    tools: "list[ChosenTool] | None" = None


class TextFormat(Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: TextFormat | None = None


class ReasoningOptions(Struct):
    effort: fields.Effort | None = None


class ResponsesRequest(fields.SamplingFields, kw_only=True):
    model: fields.ModelName
    input: str | Annotated[list[Item], Meta(max_length=bounds.MAX_MESSAGES)] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    store: Annotated[bool, Meta(description="True unless given, or switched off by an admin.")] | None = None
    background: bool | None = None
    stream: bool | None = None
    generate: Annotated[bool, Meta(description="False only takes the input, for a later turn.")] | None = None
    max_output_tokens: fields.TokenLimit | None = None
    tools: Annotated[list[ResponsesTool], Meta(max_length=bounds.MAX_TOOLS)] | None = None
    tool_choice: Literal["auto", "none", "required"] | ChosenTool | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    thinking_budget: fields.ThinkingBudget | None = None
    include: list[str] | None = None
    top_logprobs: fields.TopLogprobs | None = None
    metadata: Metadata | None = None
    chat_template_kwargs: dict[str, Any] | None = None


class RetrieveQuery(Struct):
    stream: Annotated[bool, Meta(description="Follow the events of a background response.")] = False
    starting_after: Annotated[int, Meta(ge=-1, lt=2**31, description="The last event that you have.")] = -1


class ItemsQuery(Struct):
    after: Annotated[str, Meta(description="The id of the last item that you have.")] = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
