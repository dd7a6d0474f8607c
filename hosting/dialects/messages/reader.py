"""Translates a Messages request, and one to count its tokens."""

from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, invalid
from hosting.dialects import fields, foreign
from hosting.dialects.messages import shapes
from hosting.dialects.messages.history import read_history
from hosting.dialects.messages.tools import Toolbox
from hosting.dialects.messages.writer import CountWriter, MessagesWriter
from hosting.dialects.steering import Wanted
from hosting.dialects.turns import is_prefill
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.anthropic_errors import anthropic_error
from hosting.transport.bodies import required
from inference.jobs import Chat, Message

_MODES: dict[str, fields.Mode] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class MessagesDialect(Dialect):
    name = "messages"
    id_prefix = "msg_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = foreign.read_request(body, shapes.MessagesRequest)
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
            notes=(*notes, *foreign.unheeded_note(body)),
        )

    def wording(self, error: ApiError) -> str:
        return anthropic_error(error).error.message


class CountTokensDialect(Dialect):
    name = "count_tokens"
    id_prefix = "count_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = foreign.read_request(body, shapes.CountTokensRequest)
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
    offer = fields.offer(
        toolbox.offer(required_tool), toolbox.left_out, _MODES[choice.type], required_tool=required_tool
    )
    wanted = request.wanted(_own_schema(request))
    configs = (request.output_config, *(message.output_config for message in request.messages))
    efforts = [config.effort for config in configs if config and config.effort]
    chat = Chat(
        messages=messages,
        tools=offer.tools,
        tool_choice=offer.mode,
        required_tool=required_tool,
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        response_schema=wanted.schema,
        template_variables=request.template_variables(efforts[-1] if efforts else None),
        continue_last_message=is_prefill(messages[-1]),
        strict_response=wanted.strict,
        thinking_budget=request.reasoning_budget,
    )
    return chat, (*turns.notes, *fields.left_out_note(toolbox.left_out))


def _own_schema(request: shapes.CountTokensRequest) -> Wanted:
    given = (request.output_config.format if request.output_config else None) or request.output_format
    return Wanted(fields.bounded_schema(given.schema, "output_config.format.schema") if given else None)
