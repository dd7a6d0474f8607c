"""Translates a Messages request, and one to count its tokens."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, invalid
from hosting.dialects import fields
from hosting.dialects.messages import shapes
from hosting.dialects.messages.history import read_history
from hosting.dialects.messages.tools import Toolbox
from hosting.dialects.messages.writer import CountWriter, MessagesWriter
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.anthropic_errors import anthropic_error
from hosting.transport.bodies import required, validate
from inference.jobs import Chat, JsonSchema, Message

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
        max_tokens = request.token_limit(request.max_tokens, "max_tokens", may_be_zero=True) or 0
        return ValidRequest(
            model=request.model,
            input=chat,
            sampling=request.sampling(),
            writer=partial(MessagesWriter, max_tokens=max_tokens),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=max_tokens,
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
    toolbox = Toolbox(request.tools or [])
    turns = read_history(request, toolbox)
    messages = turns.messages
    if messages and messages[-1] == Message("assistant"):  # An empty prefill.
        messages = messages[:-1]
    if not messages:
        raise invalid("messages", "`messages` holds nothing that a model can read. Add a user's message.")
    choice = request.tool_choice or shapes.MessagesToolChoice("auto")
    required_tool = required(choice.name, "tool_choice.name") if choice.type == "tool" else None
    tools = toolbox.offer(required_tool)
    if choice.type != "none":
        fields.refuse_only_hosted(tools, toolbox.left_out)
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
        thinking_budget=fields.thinking_budget(request.thinking.budget_tokens if request.thinking else None),
    )
    return chat, (*turns.notes, *fields.left_out_note(toolbox.left_out))


def _response_schema(request: shapes.CountTokensRequest) -> JsonSchema | None:
    wanted = (request.output_config.format if request.output_config else None) or request.output_format
    return fields.bounded_schema(wanted.schema, "output_config.format.schema") if wanted else None


def _template_variables(request: shapes.CountTokensRequest) -> Json:
    variables = fields.effort_variables(request.output_config.effort if request.output_config else None)
    if request.thinking:
        variables |= fields.thinking_variables(request.thinking.type not in ("disabled", "between_tools"))
    return variables | (request.chat_template_kwargs or {})
