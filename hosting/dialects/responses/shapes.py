"""A Responses request as clients send it. Unknown fields are ignored, and null is the same as absent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hosting.dialects import fields
from hosting.dialects.documents import FileData, FileId, SourcedPart
from hosting.dialects.pictures import ImageUrl
from hosting.dialects.steering import ReplyFields, ResponseFormat
from hosting.transport import bounds

Metadata = Annotated[dict[str, Annotated[str, Meta(max_length=512)]], Meta(max_length=16)]


class ItemPart(SourcedPart, omit_defaults=True):
    type: Annotated[str, Meta(description="`input_text`, `input_image`, `output_text` and the like.")]
    text: str | None = None
    refusal: str | None = None
    thinking: Any = None
    image_url: str | ImageUrl | None = None
    file_id: FileId | None = None
    file_data: FileData | None = None
    file_url: Annotated[str, Meta(description="Only a `data:` URL. No other is fetched.")] | None = None
    filename: str | None = None
    detail: Annotated[str, Meta(description="`low` shrinks the picture and skips tiling.")] | None = None
    encrypted_content: str | None = None


class ResponsesTool(Struct, omit_defaults=True):
    type: Annotated[
        str, Meta(description="`function`, `custom`, `namespace` or `tool_search`. Others are left out.")
    ]
    name: fields.ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    format: dict[str, Any] | None = None
    tools: "list[ResponsesTool] | None" = None
    defer_loading: Annotated[bool, Meta(description="Shown only where a search loads it.")] | None = None
    execution: Annotated[str, Meta(description="`client`, for a search that is offered.")] | None = None

    @property
    def is_search(self) -> bool:
        return self.type == "tool_search" and self.execution == "client"


class ChosenTool(Struct, omit_defaults=True):
    type: Annotated[str, Meta(description="`function`, `custom`, `tool_search` or `allowed_tools`.")]
    name: str | None = None
    namespace: str | None = None
    mode: Literal["auto", "required"] | None = None
    tools: "list[ChosenTool] | None" = None


class ToolEntry(Struct, omit_defaults=True):
    definition: ResponsesTool | None = None
    reference: ChosenTool | None = None


class ToolUpdate(Struct, omit_defaults=True):
    add: list[ToolEntry] | None = None
    remove: list[ChosenTool] | None = None
    replace: list[ToolEntry] | None = None


class TextOptions(Struct):
    format: ResponseFormat | None = None


class ReasoningUpdate(Struct, omit_defaults=True):
    effort: fields.Effort | None = None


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
    tools: list[ResponsesTool] | ToolUpdate | None = None
    execution: str | None = None
    author: str | None = None
    recipient: str | None = None
    current_time: str | None = None
    reasoning: ReasoningUpdate | None = None
    text: TextOptions | None = None

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")


# The types of item whose fields are read.
READ_KINDS = {
    *("message", "agent_message", "reasoning", "item_reference", "current_time_reminder"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
    *("tool_search_call", "tool_search_output", "additional_tools", "configuration_update"),
}


class ResponsesRequest(ReplyFields, kw_only=True):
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
    tool_choice: fields.Mode | ChosenTool | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    stop: fields.StopString | fields.StopStrings | None = None
    include: list[str] | None = None
    top_logprobs: fields.TopLogprobs | None = None
    metadata: Metadata | None = None


class RetrieveQuery(Struct):
    stream: Annotated[bool, Meta(description="Follow the events of a background response.")] = False
    starting_after: Annotated[int, Meta(ge=-1, lt=2**31, description="The last event that you have.")] = -1


class ItemsQuery(Struct):
    after: Annotated[str, Meta(description="The id of the last item that you have.")] = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
