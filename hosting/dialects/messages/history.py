"""Translates the system prompt and the messages of a Messages request."""

import json

from hosting.core.errors import invalid
from hosting.dialects import pictures
from hosting.dialects.messages.shapes import ContentBlock, CountTokensRequest
from hosting.dialects.messages.tools import LOADING_BLOCKS, Toolbox
from hosting.dialects.turns import Part, Turns, Unreadable, not_text
from hosting.transport.bodies import required
from inference.jobs import Message, Role, ToolCall

# Claude Code opens its system prompt with this line. It differs each time, which would defeat the cache.
_BILLING_HEADER = "x-anthropic-billing-header"
_OWNERS = {"tool_use": "assistant", "thinking": "assistant", "tool_result": "user"}


def read_history(request: CountTokensRequest, toolbox: Toolbox) -> Turns:
    turns = Turns()
    system = [_text(block, f"system[{i}]") for i, block in enumerate(_blocks(request.system or []))]
    if text := "\n".join(filter(None, map(_without_billing_header, system))):
        turns.add(Message("system", text))
    for i, message in enumerate(request.messages):
        blocks = {f"messages[{i}].content[{j}]": block for j, block in enumerate(_blocks(message.content))}
        for at, block in blocks.items():
            if (owner := _OWNERS.get(block.type, message.role)) != message.role:
                raise invalid(at, f"`{at}` is a `{block.type}` block. Put it in a message of the {owner}'s.")
        if message.role == "assistant":
            _add_assistant(turns, blocks)
        else:
            _add_other(turns, toolbox, message.role, blocks)
    return turns


def _blocks(content: str | list[ContentBlock]) -> list[ContentBlock]:
    return [ContentBlock("text", content)] if isinstance(content, str) else content


def _without_billing_header(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text


def _add_assistant(turns: Turns, blocks: dict[str, ContentBlock]) -> None:
    for at, block in blocks.items():
        if block.type == "thinking":
            turns.add_reasoning(required(block.thinking, f"{at}.thinking"))
        elif block.type == "tool_use":
            arguments = json.dumps(block.input or {}, ensure_ascii=False)
            turns.add_call(ToolCall(block.id or "", required(block.name, f"{at}.name"), arguments))
        elif _is_text(block):
            turns.add_answer(_text(block, at))
        elif block.type == "compaction" and isinstance(block.content, str):
            turns.add_answer(block.content)
        elif block.type != "redacted_thinking":  # Only Anthropic can read that.
            turns.add_answer(turns.hosted(block.type))


def _add_other(turns: Turns, toolbox: Toolbox, role: Role, blocks: dict[str, ContentBlock]) -> None:
    """Results come first, because templates want them directly after their calls."""
    parts: list[Part] = []
    for at, block in blocks.items():
        if block.type == "tool_result":
            call_id = required(block.tool_use_id, f"{at}.tool_use_id")
            turns.add_parts(Message("tool", tool_call_id=call_id), _result(toolbox, block, at))
        elif block.type.endswith("_tool_result"):
            parts.append(turns.hosted(block.type))
        else:
            parts.append(_part(toolbox, block, at))
    if parts or not blocks:
        turns.add_parts(Message(role), filter(None, parts))


def _result(toolbox: Toolbox, result: ContentBlock, at: str) -> list[Part]:
    if isinstance(result.content, dict):
        raise invalid(f"{at}.content", f"`{at}.content` is an object. Send text, or a list of blocks.")
    blocks = _blocks(result.content or "")
    parts = [_part(toolbox, block, f"{at}.content[{i}]") for i, block in enumerate(blocks)]
    if not result.is_error:
        return parts
    return [f"Error: {parts[0]}", *parts[1:]] if isinstance(parts[0], str) else ["Error: ", *parts]


def _part(toolbox: Toolbox, block: ContentBlock, at: str) -> Part:
    if block.type in LOADING_BLOCKS:
        return toolbox.describe(block, at)
    if block.type == "image":
        return pictures.from_source(block.source, at)
    return _text(block, at) if _is_text(block) else Unreadable(at, block.type)


def _is_text(block: ContentBlock) -> bool:
    return block.type == "text" or _document_text(block) is not None


def _text(block: ContentBlock, at: str) -> str:
    if block.type == "text":
        return required(block.text, f"{at}.text")
    if (text := _document_text(block)) is None:
        raise not_text(at, block.type)
    return f"{block.title}\n{text}" if block.title else text


def _document_text(block: ContentBlock) -> str | None:
    match block.type, block.source:
        case "document", {"type": "text", "data": str(text)}:
            return text
    return None
