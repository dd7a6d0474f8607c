"""Translates a Responses request."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.environment import gateway_settings
from hosting.core.errors import invalid, unsupported
from hosting.dialects import fields, foreign
from hosting.dialects.responses import conversation, store
from hosting.dialects.responses.history import add_item
from hosting.dialects.responses.ids import RESPONSE_PREFIX
from hosting.dialects.responses.shapes import READ_KINDS, Item, ResponsesRequest
from hosting.dialects.responses.storing import BackgroundWriter, StoringWriter
from hosting.dialects.responses.tools import Toolbox
from hosting.dialects.responses.writer import Exchange, InputTokensWriter, ResponsesWriter
from hosting.dialects.steering import ResponseFormat
from hosting.dialects.turns import Turns
from hosting.gateway.dialect import Dialect, Json, ValidRequest, Writer
from hosting.gateway.reply import Reply
from inference.jobs import Chat, Message

_UNSUPPORTED = {
    "conversation": foreign.Refusal("Use `previous_response_id`."),
    "prompt": foreign.Refusal("Send the prompt's text as `instructions`."),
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
        for name, refusal in _UNSUPPORTED.items():
            foreign.refuse_field(body, name, refusal)
        request = foreign.read_request(_with_unread_items_bare(body), ResponsesRequest)
        previous, include = request.previous_response_id, request.include or []
        given = _own_items(request)
        earlier = self.earlier_items(previous, caller) if previous else []
        own = conversation.resolved(earlier, given, caller)
        turns, toolbox = _gather(request, earlier, own)
        _apply_updates(request, earlier + own)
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
            stop=fields.stop_strings(request.stop),
            top_logprobs=(request.top_logprobs or 0) if logprobs else None,
            count_only=request.generate is False,
            notes=(*turns.notes, *fields.left_out_note(toolbox.left_out), *foreign.unheeded_note(body)),
        )


class InputTokensDialect(ResponsesDialect):
    name = "count_tokens"
    id_prefix = "count_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        counted = body | {"generate": False, "store": False, "background": False, "stream": False}
        return replace(super().read(counted, caller), writer=InputTokensWriter)


def _with_unread_items_bare(body: Json) -> Json:
    """Nothing else of them is read, and they have shapes of their own under the names of our fields."""

    def bare(item: object) -> object:
        if (
            isinstance(item, dict)
            and isinstance(kind := item.get("type"), str)
            and kind
            and kind not in READ_KINDS
        ):
            return {"type": kind, "id": item.get("id")}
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
        add_item(turns, toolbox, item, f"input[{i}]", is_last=i == len(own) - 1)
    return turns, toolbox


def _apply_updates(request: ResponsesRequest, items: list[Item]) -> None:
    """What a `configuration_update` sets holds until a later one changes it."""
    for item in items:
        if item.kind == "configuration_update":
            request.text = item.text or request.text
            if item.reasoning and item.reasoning.effort:
                request.reasoning_effort = item.reasoning.effort


def _chat(request: ResponsesRequest, turns: Turns, toolbox: Toolbox) -> Chat:
    messages = turns.messages
    if not messages and request.generate is not False:
        raise invalid("input", "`input` is required. Send text, or a list of items.")
    tools, mode, required_tool = toolbox.choose(request.tool_choice or "auto")
    wanted = request.wanted(_text_format(request).read("text.format", is_flat=True))
    return Chat(
        messages=messages or (Message("user"),),
        tools=tools,
        tool_choice=mode,
        required_tool=required_tool,
        parallel_tool_calls=request.parallel_tool_calls is not False,
        response_schema=wanted.schema,
        template_variables=request.template_variables(),
        strict_response=wanted.strict,
        thinking_budget=request.reasoning_budget,
    )


def _text_format(request: ResponsesRequest) -> ResponseFormat:
    return (request.text.format if request.text else None) or ResponseFormat(type="text")


def _settings(request: ResponsesRequest, body: Json) -> Json:
    """The request as a response repeats it, with what really applies."""
    return {
        "background": bool(request.background),
        "instructions": request.instructions,
        "max_output_tokens": request.max_output_tokens,
        "metadata": request.metadata or {},
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "previous_response_id": request.previous_response_id,
        "reasoning": {"effort": request.effort, "summary": None},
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
