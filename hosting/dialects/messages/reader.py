"""Translates a Messages request, and one to count its tokens."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, invalid
from hosting.dialects import fields
from hosting.dialects.messages import shapes
from hosting.dialects.messages.history import read_history
from hosting.dialects.messages.writer import CountWriter, MessagesWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.anthropic_errors import anthropic_error
from hosting.transport.bodies import required, validate
from inference.jobs import Chat, JsonSchema, Message, Tool

_UNSUPPORTED = {
    "container": "Run the code yourself, behind a tool.",
    "mcp_servers": "Call the servers yourself, and offer their tools in `tools`.",
}


class MessagesDialect(Dialect):
    name = "messages"
    id_prefix = "msg_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.MessagesRequest)
        fields.refuse_unsupported(body, _UNSUPPORTED)
        chat, notes = _chat(request)
        return ValidRequest(
            model=request.model,
            input=chat,
            sampling=request.sampling(),
            writer=partial(MessagesWriter, max_tokens=request.max_tokens),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=request.max_tokens,
            stop=fields.stop_strings(request.stop_sequences),
            count_only=request.max_tokens == 0,
            notes=notes,
        )

    def wording(self, error: ApiError) -> str:
        return anthropic_error(error).error.message


class CountTokensDialect(Dialect):
    name = "count_tokens"
    id_prefix = "count_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.CountTokensRequest)
        chat, notes = _chat(request)
        return ValidRequest(
            model=request.model,
            input=chat,
            sampling=request.sampling(),
            writer=CountWriter,
            count_only=True,
            notes=notes,
        )


def _chat(request: shapes.CountTokensRequest) -> tuple[Chat, tuple[str, ...]]:
    turns = read_history(request)
    messages = turns.messages
    if messages and messages[-1] == Message("assistant"):  # An empty prefill.
        messages = messages[:-1]
    if not messages:
        raise invalid("messages", "`messages` holds nothing that a model can read. Add a user's message.")
    tools, left_out = _tools(request.tools or [])
    choice = request.tool_choice or shapes.MessagesToolChoice("auto")
    required_tool = required(choice.name, "tool_choice.name") if choice.type == "tool" else None
    fields.check_tools(tools, required=choice.type in ("any", "tool"), required_tool=required_tool)
    last = messages[-1]
    chat = Chat(
        messages=messages,
        tools=tools,
        tool_choice="auto" if choice.type == "auto" else "none" if choice.type == "none" else "required",
        required_tool=required_tool,
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        response_schema=_response_schema(request),
        template_variables=_template_variables(request),
        continue_last_message=last.role == "assistant" and bool(last.content) and not last.tool_calls,
    )
    return chat, (*turns.notes, *fields.left_out_note(left_out))


def _tools(offered: list[shapes.MessagesTool]) -> tuple[tuple[Tool, ...], list[str]]:
    """Those that the client runs, and the types of those that only Anthropic could describe or run."""
    tools, left_out = [], []
    for i, tool in enumerate(offered):
        if tool.type and tool.type != "custom":
            left_out.append(tool.type)
            continue
        name, at = required(tool.name, f"tools[{i}].name"), f"tools[{i}].input_schema"
        parameters = fields.bounded_schema(required(tool.input_schema, at), at)
        tools.append(Tool(name, tool.description or "", parameters, bool(tool.strict)))
    return tuple(tools), left_out


def _response_schema(request: shapes.CountTokensRequest) -> JsonSchema | None:
    wanted = (request.output_config.format if request.output_config else None) or request.output_format
    return fields.bounded_schema(wanted.schema, "output_config.format.schema") if wanted else None


def _template_variables(request: shapes.CountTokensRequest) -> Json:
    variables: Json = {}
    if request.thinking:
        # Qwen, GLM and Gemma read the first name; DeepSeek and Kimi the second.
        variables |= dict.fromkeys(("enable_thinking", "thinking"), request.thinking.type != "disabled")
    if request.output_config and request.output_config.effort:
        variables["reasoning_effort"] = request.output_config.effort
    return variables | (request.chat_template_kwargs or {})
