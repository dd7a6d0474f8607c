"""Translates a Responses request."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.environment import gateway_settings
from hosting.core.errors import invalid, unsupported
from hosting.dialects import fields
from hosting.dialects.responses import conversation, store
from hosting.dialects.responses.history import add_item
from hosting.dialects.responses.ids import RESPONSE_PREFIX
from hosting.dialects.responses.shapes import Item, ResponsesRequest, TextFormat, is_hosted
from hosting.dialects.responses.storing import BackgroundWriter, StoringWriter
from hosting.dialects.responses.tools import Toolbox
from hosting.dialects.responses.writer import Exchange, InputTokensWriter, ResponsesWriter
from hosting.dialects.turns import Turns
from hosting.gateway.dialect import Dialect, Json, ValidRequest, Writer
from hosting.gateway.reply import Reply
from hosting.transport.bodies import required, validate
from inference.jobs import Chat, JsonSchema, Message

_UNSUPPORTED = {
    "conversation": "Use `previous_response_id`.",
    "prompt": "Send the prompt's text as `instructions`.",
    "moderation": "Moderate the text yourself.",
}


class ResponsesDialect(Dialect):
    name = "responses"
    id_prefix = RESPONSE_PREFIX
    params = {"messages": "input", "response_format": "text.format"}

    def earlier_items(self, response_id: str, caller: Caller) -> list[Item]:
        return conversation.stored_items(response_id, caller)

    def reads_stored_data(self, body: Json) -> bool:
        items = given if isinstance(given := body.get("input"), list) else []
        return bool(body.get("previous_response_id")) or any(
            Item(type=item.get("type"), id=item.get("id"), role=item.get("role")).kind == "item_reference"
            for item in items
            if isinstance(item, dict)
        )

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(_with_hosted_items_bare(body), ResponsesRequest)
        fields.refuse_unsupported(body, _UNSUPPORTED)
        previous, include = request.previous_response_id, request.include or []
        given = _own_items(request)
        earlier = self.earlier_items(previous, caller) if previous else []
        own = conversation.resolved(earlier, given, caller)
        turns, toolbox = _gather(request, earlier, own)
        settings = _settings(request, body)
        exchange = Exchange(settings, earlier + own, toolbox, "reasoning.encrypted_content" in include)
        logprobs = bool(request.top_logprobs) or "message.output_text.logprobs" in include
        return ValidRequest(
            model=request.model,
            input=_chat(request, turns, toolbox),
            sampling=request.sampling(),
            writer=_writer(exchange, caller),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=request.token_limit(request.max_output_tokens, "max_output_tokens"),
            top_logprobs=(request.top_logprobs or 0) if logprobs else None,
            count_only=request.generate is False,
            notes=(*turns.notes, *fields.left_out_note(toolbox.left_out)),
        )


class InputTokensDialect(ResponsesDialect):
    name = "count_tokens"
    id_prefix = "count_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        counted = body | {"generate": False, "store": False, "background": False, "stream": False}
        return replace(super().read(counted, caller), writer=InputTokensWriter)


def _with_hosted_items_bare(body: Json) -> Json:
    """Nothing else of them is read, and they have shapes of their own under the names of our fields."""

    def bare(item: object) -> object:
        match item:
            case {"type": str(kind), **rest} if is_hosted(kind):
                return {"type": kind, "id": rest.get("id")}
        return item

    return body | {"input": list(map(bare, items))} if isinstance(items := body.get("input"), list) else body


def _own_items(request: ResponsesRequest) -> list[Item]:
    if isinstance(request.input, str):
        return [Item("message", role="user", content=request.input)]
    return request.input or []


def _gather(request: ResponsesRequest, earlier: list[Item], own: list[Item]) -> tuple[Turns, Toolbox]:
    turns, toolbox = Turns(), Toolbox()
    toolbox.add_all(request.tools or [], "tools")
    if request.instructions:
        turns.add(Message("system", request.instructions))
    for item in earlier:
        add_item(turns, toolbox, item, "previous_response_id")
    for i, item in enumerate(own):
        add_item(turns, toolbox, item, f"input[{i}]")
    return turns, toolbox


def _chat(request: ResponsesRequest, turns: Turns, toolbox: Toolbox) -> Chat:
    messages = turns.messages
    if not messages and request.generate is not False:
        raise invalid("input", "`input` is required. Send text, or a list of items.")
    tools, mode, required_tool = toolbox.choose(request.tool_choice or "auto")
    effort = request.reasoning.effort if request.reasoning else None
    return Chat(
        messages=messages or (Message("user"),),
        tools=tools,
        tool_choice=mode,
        required_tool=required_tool,
        parallel_tool_calls=request.parallel_tool_calls is not False,
        response_schema=_response_schema(_text_format(request)),
        template_variables=fields.effort_variables(effort) | (request.chat_template_kwargs or {}),
        strict_response=_text_format(request).strict is not False,
        thinking_budget=fields.thinking_budget(request.thinking_budget),
    )


def _text_format(request: ResponsesRequest) -> TextFormat:
    return (request.text.format if request.text else None) or TextFormat("text")


def _response_schema(wanted: TextFormat) -> JsonSchema | None:
    if wanted.type == "json_schema":
        schema = fields.described(required(wanted.schema, "text.format.schema"), wanted.description)
        return fields.bounded_schema(schema, "text.format.schema")
    return {"type": "object"} if wanted.type == "json_object" else None


def _settings(request: ResponsesRequest, body: Json) -> Json:
    """The request as a response repeats it, with what really applies."""
    return {
        "background": bool(request.background),
        "instructions": request.instructions,
        "max_output_tokens": request.max_output_tokens,
        "metadata": request.metadata or {},
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "previous_response_id": request.previous_response_id,
        "reasoning": {"effort": request.reasoning and request.reasoning.effort, "summary": None},
        "store": request.store is not False and gateway_settings.response_days > 0,
        "temperature": request.temperature,
        "text": {"format": msgspec.to_builtins(_text_format(request))},
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "top_logprobs": request.top_logprobs or 0,
        "top_p": request.top_p,
        "truncation": "disabled",
    }


def _writer(exchange: Exchange, caller: Caller) -> Callable[[Reply], Writer]:
    background = exchange.settings["background"]
    if exchange.settings["store"]:
        return partial(BackgroundWriter if background else StoringWriter, exchange=exchange, caller=caller)
    if not background:
        return partial(ResponsesWriter, exchange=exchange)
    if gateway_settings.response_days:
        raise invalid("store", "A background response has to be stored. Remove `store`, or `background`.")
    raise unsupported("background", store.why_missing())
