"""Translates a conversation's items into messages."""

import json

from hosting.core.errors import quoted, unsupported
from hosting.dialects import pictures
from hosting.dialects.responses import encrypted_content
from hosting.dialects.responses.shapes import Item, ItemPart, is_hosted
from hosting.dialects.responses.tools import Toolbox, flat_name
from hosting.dialects.turns import Part, Turns, Unreadable, not_text
from hosting.transport.bodies import required
from inference.jobs import Message, ToolCall

_TEXT_PARTS = {"input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text"}


def add_item(turns: Turns, toolbox: Toolbox, item: Item, at: str) -> None:
    match item.kind:
        case "message":
            _add_message(turns, item, at)
        case "reasoning":
            turns.add_reasoning(
                _text(item.content or "", f"{at}.content")
                or encrypted_content.unpack(item.encrypted_content or "")
                or _text(item.summary or "", f"{at}.summary")
            )
        case "function_call" | "custom_tool_call":
            name = flat_name(required(item.name, f"{at}.name"), item.namespace)
            turns.add_call(ToolCall(item.call_id or "", name, _arguments(item)))
        case "function_call_output" | "custom_tool_call_output":
            result = _parts(required(item.output, f"{at}.output"), f"{at}.output")
            turns.add_parts(Message("tool", tool_call_id=item.call_id, name=item.name), result)
        case "additional_tools" | "tool_search_output":
            toolbox.add_all(required(item.tools, f"{at}.tools"), f"{at}.tools")
        case kind if is_hosted(kind):
            turns.add_answer(turns.hosted(kind))
        case kind:
            raise unsupported(at, f"Remove this {quoted(kind)} item, or send what it holds as a message.")


def _add_message(turns: Turns, item: Item, at: str) -> None:
    role = required(item.role, f"{at}.role")
    content, at = required(item.content, f"{at}.content"), f"{at}.content"
    if role == "assistant":
        turns.add_answer(_text(content, at))
    else:
        turns.add_parts(Message("user" if role == "user" else "system"), filter(None, _parts(content, at)))


def _arguments(call: Item) -> str:
    arguments = {"input": call.input or ""} if call.kind == "custom_tool_call" else call.arguments or "{}"
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _parts(content: str | list[ItemPart], at: str) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [_part(part, f"{at}[{i}]") for i, part in enumerate(content)]


def _part(part: ItemPart, at: str) -> Part:
    if part.type == "input_image" and (part.image_url or part.file_id):
        return pictures.from_url(part.image_url, part.detail, at)
    return _part_text(part, at) if part.type in _TEXT_PARTS else Unreadable(at, part.type)


def _text(content: str | list[ItemPart], at: str) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (_part_text(part, f"{at}[{i}]") for i, part in enumerate(content))))


def _part_text(part: ItemPart, at: str) -> str:
    if part.type not in _TEXT_PARTS:
        raise not_text(at, part.type)
    return required(part.refusal or part.text, f"{at}.text")
