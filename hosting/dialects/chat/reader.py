"""Translates a chat request."""

import json
from functools import partial

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid, quoted, unsupported
from hosting.dialects import fields, pictures
from hosting.dialects.chat import shapes
from hosting.dialects.chat.writer import ChatWriter
from hosting.dialects.turns import Part, Turns, Unreadable
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.transport.bodies import validate
from inference.jobs import Chat, JsonSchema, Message, Role, Tool, ToolCall

# Fields that would change the answer, with what to do instead.
_UNSUPPORTED = {
    "audio": "The models write text only.",
    "functions": "Send them as `tools`.",
    "function_call": "Use `tool_choice`.",
    "web_search_options": "Offer the model a search tool of your own.",
    **dict.fromkeys(fields.GRAMMAR_FIELDS, "Use `response_format` with a JSON schema."),
}
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class ChatDialect(Dialect):
    name = "chat"
    id_prefix = "chatcmpl-"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.ChatRequest)
        _refuse_unsupported(body)
        if request.top_logprobs and not request.logprobs:
            raise invalid("top_logprobs", "`top_logprobs` needs `logprobs`. Set that to true.")
        include_usage = bool(request.stream_options and request.stream_options.include_usage)
        turns = Turns()
        for i, message in enumerate(request.messages):
            _add_message(turns, message, f"messages[{i}]")
        return ValidRequest(
            model=request.model,
            input=_chat(request, turns),
            sampling=request.sampling(),
            writer=partial(ChatWriter, include_usage=include_usage),
            stream=bool(request.stream),
            service_tier=request.service_tier,
            max_tokens=_max_tokens(request),
            stop=fields.stop_strings(request.stop),
            choices=request.n or 1,
            top_logprobs=(request.top_logprobs or 0) if request.logprobs else None,
            prediction=_prediction(request.prediction),
            notes=tuple(turns.notes),
        )


def _max_tokens(request: shapes.ChatRequest) -> int | None:
    newer = request.token_limit(request.max_completion_tokens, "max_completion_tokens")
    return newer or request.token_limit(request.max_tokens, "max_tokens")


def _refuse_unsupported(body: Json) -> None:
    fields.refuse_unsupported(body, _UNSUPPORTED)
    if body.get("modalities") not in (None, [], ["text"]):
        raise unsupported("modalities", 'The models write text only: send ["text"].')


def _chat(request: shapes.ChatRequest, turns: Turns) -> Chat:
    tools = tuple(_tool(tool, f"tools[{i}]") for i, tool in enumerate(request.tools or []))
    choice, required_tool = request.tool_choice or "auto", None
    if isinstance(choice, shapes.NamedToolChoice):
        allowed, function = choice.allowed_tools, choice.function
        if allowed:
            choice, names = allowed.mode or "auto", {tool.function.name for tool in allowed.tools}
            tools = fields.allow_only(names, tools, required=choice == "required")
        elif function:
            choice, required_tool = "required", function.name
        else:
            hint = "Send `auto`, `none`, `required`, one `function` by name, or `allowed_tools`."
            raise unsupported("tool_choice", hint)
    fields.check_tools(tools, required=choice == "required", required_tool=required_tool)
    if request.continue_final_message and request.messages[-1].role != "assistant":
        raise invalid("continue_final_message", "To be continued, the last message must be the assistant's.")
    effort = fields.effort_variables(request.reasoning_effort)
    named_schema = request.response_format.json_schema if request.response_format else None
    return Chat(
        messages=turns.messages,
        tools=tools,
        tool_choice=choice,
        required_tool=required_tool,
        parallel_tool_calls=request.parallel_tool_calls is not False,
        response_schema=_response_schema(request.response_format),
        template_variables=effort | (request.chat_template_kwargs or {}),
        continue_last_message=bool(request.continue_final_message),
        strict_response=named_schema is None or named_schema.strict is not False,
        thinking_budget=fields.thinking_budget(request.thinking_budget),
    )


def _add_message(turns: Turns, message: shapes.ChatMessage, at: str) -> None:
    if message.audio:
        raise unsupported(f"{at}.audio", "The models hear no sound.")
    if message.content is None and message.role in ("user", "system", "developer"):
        raise invalid(f"{at}.content", f"`{at}.content` is required. Send text, or a list of text parts.")
    calls = message.tool_calls or []
    if message.function_call:
        calls = [*calls, shapes.ChatToolCall(function=message.function_call)]
    if calls and message.role != "assistant":
        raise invalid(f"{at}.tool_calls", f"Only the assistant makes calls. Change `{at}.role`.")
    bare = Message(
        role=_ROLES[message.role],
        reasoning=message.reasoning_content or message.reasoning or "",
        tool_calls=tuple(_call(call, f"{at}.tool_calls[{i}]") for i, call in enumerate(calls)),
        tool_call_id=message.tool_call_id,
        name=message.name,
    )
    turns.add_parts(bare, _parts(message.content, f"{at}.content") or [message.refusal or ""])


def _parts(content: str | list[shapes.ContentPart] | None, at: str) -> list[Part]:
    if not isinstance(content, list):
        return [content] if content else []
    return list(filter(None, (_part(part, f"{at}[{i}]") for i, part in enumerate(content))))


def _part(part: shapes.ContentPart, at: str) -> Part:
    if part.type == "image_url":
        return pictures.from_url(part.image_url, None, at)
    if part.type not in ("text", "refusal"):
        return Unreadable(at, part.type)
    if part.text is None and part.refusal is None:
        raise invalid(f"{at}.text", f"`{at}.text` is required. Add it, or remove the part.")
    return part.text or part.refusal or ""


def _call(call: shapes.ChatToolCall, at: str) -> ToolCall:
    if call.function is None:
        raise invalid(f"{at}.function", f"`{at}.function` is required: only function calls are supported.")
    arguments = call.function.arguments or "{}"
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call.id or "", call.function.name, arguments)


def _tool(tool: shapes.ChatTool, at: str) -> Tool:
    if tool.type not in (None, "function"):
        raise unsupported(f"{at}.type", f"Send a `function` tool in place of {quoted(tool.type or '')}.")
    if (function := tool.function) is None:
        raise invalid(f"{at}.function", f"`{at}.function` is required. Put the name and parameters in it.")
    parameters = fields.bounded_schema(function.parameters or {}, f"{at}.function.parameters")
    return Tool(function.name, function.description or "", parameters, bool(function.strict))


def _prediction(prediction: shapes.Prediction | None) -> str:
    content = prediction.content if prediction else ""
    return content if isinstance(content, str) else "".join(part.text for part in content)


def _response_schema(response_format: shapes.ResponseFormat | None) -> JsonSchema | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.type == "json_object":
        return {"type": "object"}
    param = "response_format.json_schema.schema"
    named = response_format.json_schema
    if named is None or named.schema is None:
        raise invalid(param, f"`{param}` is required. Add it, or use the type `json_object`.")
    return fields.bounded_schema(fields.described(named.schema, named.description), param)
