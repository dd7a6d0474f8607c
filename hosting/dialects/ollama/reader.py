"""Translates the requests of Ollama's API. Its messages and tools are chat's, written more loosely."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid
from hosting.dialects import fields, foreign, pictures
from hosting.dialects.chat.history import read_history
from hosting.dialects.chat.shapes import ChatMessage
from hosting.dialects.chat.tools import Toolbox
from hosting.dialects.embeddings.reader import EmbeddingsDialect
from hosting.dialects.ollama import shapes
from hosting.dialects.ollama.names import registered
from hosting.dialects.ollama.replies import OllamaMessage, OllamaReply
from hosting.dialects.ollama.writer import OllamaEmbedWriter, OllamaWriter, as_chat, as_generated
from hosting.dialects.steering import ANY_OBJECT, Wanted
from hosting.dialects.turns import Turns, is_prefill
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.bodies import validate
from inference.jobs import Chat, Input, Message, RawPrompt

_NO_TEMPLATE = "{{ .Prompt }}"
_UNSUPPORTED = {
    "context": foreign.Refusal("Send the conversation to `/api/chat`."),
    "template": foreign.Refusal("An admin sets a model's template. Send `raw` to use none.", (_NO_TEMPLATE,)),
}


class OllamaDialect(Dialect):
    id_prefix = "ollama-"
    wrap: Callable[[str, OllamaMessage], OllamaReply]

    def _valid(
        self, request: shapes.OllamaRequest, body: Json, given: Input | None, notes: tuple[str, ...] = ()
    ) -> ValidRequest:
        """With no input it counts an empty prompt, which has a host load the model."""
        most = request.num_predict
        return ValidRequest(
            model=registered(request.model),
            input=given or RawPrompt(()),
            sampling=request.sampling(),
            writer=partial(OllamaWriter, model=request.model, wrap=self.wrap),
            stream=request.stream is not False and given is not None,
            service_tier=request.service_tier,
            max_tokens=request.token_limit(-1 if most is not None and most < 1 else most, "num_predict"),
            stop=fields.stop_strings(request.stop),
            top_logprobs=fields.top_logprobs(request.logprobs, request.top_logprobs),
            count_only=given is None,
            notes=(*notes, *foreign.unheeded_note(body)),
        )


class OllamaChatDialect(OllamaDialect):
    name = "ollama_chat"
    params = {"response_format": "format"}
    wrap = staticmethod(as_chat)

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        body = _flattened(body)
        if isinstance(given := body.get("messages"), list):
            body["messages"] = list(map(_as_chats, given))
        request = foreign.read_request(body, shapes.OllamaChatRequest)
        if not request.messages:
            return self._valid(request, body, None)
        _pair_by_name(request.messages)
        turns, toolbox = read_history(request.messages), Toolbox(request.tools or [])
        chat = _chat(request, turns.messages, toolbox.choose(request.tool_choice or "auto"))
        return self._valid(request, body, chat, (*turns.notes, *fields.left_out_note(toolbox.left_out)))


class OllamaGenerateDialect(OllamaDialect):
    name = "ollama_generate"
    params = {"messages": "prompt", "response_format": "format"}
    wrap = staticmethod(as_generated)

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        body = _flattened(body)
        request = foreign.read_request(body, shapes.OllamaGenerateRequest)
        for name, refusal in _UNSUPPORTED.items():
            foreign.refuse_field(body, name, refusal)
        prompt, images = request.prompt or "", request.images or []
        if not (prompt or request.suffix or images):
            return self._valid(request, body, None)
        if request.raw or request.suffix or body.get("template") == _NO_TEMPLATE:
            if extra := "images" if images else "system" if request.system else None:
                raise invalid(extra, f"`{extra}` needs the chat template. Remove it, or `raw` and `suffix`.")
            raw = RawPrompt(prompt, request.suffix or None, response_schema=_wanted(request).schema)
            return self._valid(request, body, raw)
        turns = Turns()
        shown = (pictures.from_base64(data, f"images[{i}]") for i, data in enumerate(images))
        turns.add_parts(Message("user"), [*shown, prompt])
        return self._valid(request, body, _chat(request, turns.messages, fields.Offer((), "auto", None)))


class OllamaEmbedDialect(EmbeddingsDialect):
    name = "ollama_embed"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.OllamaEmbedRequest)
        own = {
            "model": registered(request.model),
            "dimensions": request.dimensions or None,
            "truncate": True if request.truncate is None else request.truncate,
        }
        writer = partial(OllamaEmbedWriter, model=request.model, is_single=False)
        return replace(super().read(body | own, caller), writer=writer)


class OllamaEmbeddingDialect(OllamaEmbedDialect):
    """The older route, for one text."""

    params = {"input": "prompt"}

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.OllamaEmbeddingRequest)
        writer = partial(OllamaEmbedWriter, model=request.model, is_single=True)
        return replace(super().read(body | {"input": request.prompt}, caller), writer=writer)


def _flattened(body: Json) -> Json:
    """The body with its `options` beside its other fields, where the other dialects have them."""
    if not isinstance(options := body.get("options") or {}, dict):
        raise invalid("options", '`options` must be an object, such as {"temperature": 0}.')
    given = {name: value for name, value in options.items() if value is not None and name != "model"}
    return foreign.without_unset_seed(body | given | {"options": None})


def _as_chats(message: Any) -> Any:
    """Ollama takes a role in any case, and its clients leave out content that is empty."""
    match message:
        case {"role": str(role)}:
            content = message.get("content")
            return message | {"role": role.lower(), "content": "" if content is None else content}
    return message


def _pair_by_name(messages: list[ChatMessage]) -> None:
    """Most clients keep no ids, and a result names only its tool. Results may come in any order."""
    unanswered: dict[str | None, list[str]] = {}
    for i, message in enumerate(messages):
        if message.role != "tool":
            unanswered = {}
        elif not message.tool_call_id and (ids := unanswered.get(message.tool_name or message.name)):
            message.tool_call_id = ids.pop()
        for j, call in reversed(list(enumerate(message.tool_calls or ()))):
            call.id = call.id or f"call_{i}_{j}"
            unanswered.setdefault(call.function.name if call.function else "", []).append(call.id)


def _wanted(request: shapes.OllamaRequest) -> Wanted:
    given = request.format
    schema = fields.bounded_schema(given or ANY_OBJECT, "format") if isinstance(given, dict) else None
    return request.wanted(Wanted(ANY_OBJECT if given == "json" else schema))


def _chat(request: shapes.OllamaRequest, messages: tuple[Message, ...], offer: fields.Offer) -> Chat:
    if request.system and messages[0].role != "system":
        messages = (Message("system", request.system), *messages)
    wanted = _wanted(request)
    return Chat(
        messages=messages,
        tools=offer.tools,
        tool_choice=offer.mode,
        response_schema=wanted.schema,
        template_variables=request.template_variables(),
        continue_last_message=is_prefill(messages[-1]),
        strict_response=wanted.strict,
        thinking_budget=request.reasoning_budget,
    )
