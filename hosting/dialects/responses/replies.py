"""What the writer and the views send. The docstrings of these classes are part of the OpenAPI description."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from hosting.dialects.replies import TokenLogprob
from hosting.dialects.responses.shapes import ChosenTool, Item, ResponsesTool, TextOptions
from hosting.gateway.reply import ServiceTier

ItemStatus = Literal["in_progress", "completed", "incomplete"]
ResponseStatus = Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]


class OutputText(Struct, tag="output_text"):
    text: str
    annotations: list[Any]
    logprobs: list[TokenLogprob]


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class _Output(Struct):
    id: str
    status: ItemStatus


class OutputMessage(_Output, tag="message"):
    role: Literal["assistant"]
    content: list[OutputText]


class OutputReasoning(_Output, tag="reasoning"):
    summary: list[Any]
    content: list[ReasoningText]
    encrypted_content: str | UnsetType = UNSET


class _OutputCall(_Output, kw_only=True):
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET


class OutputFunctionCall(_OutputCall, tag="function_call"):
    arguments: str


class OutputCustomCall(_OutputCall, tag="custom_tool_call"):
    input: str


class OutputSearchCall(_Output, tag="tool_search_call"):
    """Arguments that are not a JSON object come as text, and the call is `incomplete`."""

    call_id: str
    arguments: dict[str, Any] | str
    execution: Literal["client"] = "client"


Output = OutputMessage | OutputReasoning | OutputFunctionCall | OutputCustomCall | OutputSearchCall


class InputDetails(Struct):
    cached_tokens: int
    cache_write_tokens: int


class OutputDetails(Struct):
    reasoning_tokens: int


class ResponseUsage(Struct):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: OutputDetails
    total_tokens: int


class ResponseError(Struct):
    code: str
    message: str


class IncompleteDetails(Struct):
    reason: Literal["max_output_tokens"]


class ResponseObject(Struct, tag_field="object", tag="response"):
    id: str
    created_at: int
    completed_at: int | None
    model: str
    status: ResponseStatus
    error: ResponseError | None
    incomplete_details: IncompleteDetails | None
    output: list[Output]
    usage: ResponseUsage | None
    background: bool
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    previous_response_id: str | None
    reasoning: dict[str, str | None]
    store: bool
    temperature: float | None
    text: TextOptions
    tool_choice: Literal["auto", "none", "required"] | ChosenTool
    tools: list[ResponsesTool]
    top_logprobs: int
    top_p: float | None
    truncation: Literal["disabled"]
    service_tier: ServiceTier = "default"


class ResponseEvent(Struct):
    """Its `type`, such as `response.output_text.delta`, says which of the other fields it has."""

    type: str
    sequence_number: int
    response: ResponseObject | UnsetType = UNSET
    output_index: int | UnsetType = UNSET
    item: Output | UnsetType = UNSET
    item_id: str | UnsetType = UNSET
    content_index: int | UnsetType = UNSET
    part: OutputText | ReasoningText | UnsetType = UNSET
    delta: str | UnsetType = UNSET
    text: str | UnsetType = UNSET
    logprobs: list[TokenLogprob] | UnsetType = UNSET
    name: str | UnsetType = UNSET
    arguments: str | UnsetType = UNSET
    input: str | UnsetType = UNSET


class DeletedResponse(Struct, tag_field="object", tag="response"):
    id: str
    deleted: bool


class ItemList(Struct, tag_field="object", tag="list"):
    data: list[Item]
    first_id: str | None
    last_id: str | None
    has_more: bool


class InputTokens(Struct, tag_field="object", tag="response.input_tokens"):
    input_tokens: int
