"""Translates the system prompt and the messages of a Messages request."""

from typing import Any

from hosting.core.errors import invalid
from hosting.dialects import documents, pictures
from hosting.dialects.messages.shapes import ContentBlock, CountTokensRequest
from hosting.dialects.messages.tools import LOADING_BLOCKS, Toolbox
from hosting.dialects.turns import REASONING_PARTS, Part, Turns, Unreadable, as_json, call_of
from hosting.transport.bodies import required, validate
from inference.jobs import Message, Role

# Claude Code opens its system prompt with this line. It differs each time, which would defeat the cache.
_BILLING_HEADER = "x-anthropic-billing-header"
_READ_BLOCKS = ("text", "image", "document", "search_result")
_OWNERS = {"tool_use": "assistant", "thinking": "assistant", "tool_result": "user"}


def read_history(request: CountTokensRequest, toolbox: Toolbox) -> Turns:
    turns = Turns()
    system = [
        _without_billing_header(part) if isinstance(part, str) else part
        for at, block in _placed(request.system or [], "system").items()
        for part in _parts(block, at)
    ]
    if any(system):
        turns.add_parts(Message("system"), filter(None, system))
    last_user = max((i for i, message in enumerate(request.messages) if message.role == "user"), default=0)
    for i, message in enumerate(request.messages):
        has_expired = message.clear_at == "next_user_message" and i < last_user
        if message.role == "system" and (has_expired or (message.output_config and not message.content)):
            continue
        place = f"messages[{i}].content"
        blocks = _placed(required(message.content, place), place)
        for at, block in blocks.items():
            if (owner := _OWNERS.get(block.type, message.role)) != message.role:
                raise invalid(at, f"`{at}` is a `{block.type}` block. Put it in a message of the {owner}'s.")
        if message.role == "assistant":
            _add_assistant(turns, blocks)
        else:
            _add_other(turns, toolbox, message.role, blocks)
    return turns


def _placed(content: str | list[ContentBlock] | dict[str, Any], at: str) -> dict[str, ContentBlock]:
    """Each block, by its place in the request."""
    if isinstance(content, dict):
        raise invalid(at, f"`{at}` is an object. Send text, or a list of blocks.")
    blocks = [ContentBlock("text", content)] if isinstance(content, str) else content
    return {f"{at}[{i}]": block for i, block in enumerate(blocks)}


def _without_billing_header(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text


def _add_assistant(turns: Turns, blocks: dict[str, ContentBlock]) -> None:
    for at, block in blocks.items():
        if block.type == "thinking":
            turns.add_reasoning(required(block.thinking, f"{at}.thinking"))
        elif block.type in REASONING_PARTS:  # Only Anthropic can read a redacted one.
            turns.add_reasoning(block.text or "")
        elif block.type == "tool_use":
            arguments = as_json(block.input or {})
            turns.add_call(call_of(block.id, required(block.name, f"{at}.name"), arguments))
        elif block.type in _READ_BLOCKS:
            turns.add_answer(*_parts(block, at))
        elif block.type == "compaction" and isinstance(block.content, str | None):  # Null, if it failed.
            turns.add_answer(block.content or "")
        else:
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
            parts += _parts_or_tool(toolbox, block, at)
    if parts or not blocks:
        turns.add_parts(Message(role), filter(None, parts))


def _result(toolbox: Toolbox, result: ContentBlock, at: str) -> list[Part]:
    if isinstance(content := result.content or "", str):
        parts: list[Part] = [content]
    else:
        blocks = _placed(content, f"{at}.content")
        parts = [part for place, block in blocks.items() for part in _parts_or_tool(toolbox, block, place)]
    if not result.is_error:
        return parts
    return [f"Error: {parts[0]}", *parts[1:]] if parts and isinstance(parts[0], str) else ["Error: ", *parts]


def _parts_or_tool(toolbox: Toolbox, block: ContentBlock, at: str) -> list[Part]:
    return [toolbox.describe(block, at)] if block.type in LOADING_BLOCKS else _parts(block, at)


def _parts(block: ContentBlock, at: str) -> list[Part]:
    match block.type, block.source:
        case "text", _:
            return [required(block.text, f"{at}.text")]
        case "image", {"type": "file"}:
            return [documents.from_source(block.source, None, at)]
        case "image", source:
            return [pictures.from_source(source, at)]
        case "search_result", source:
            origin = f"Source: {source}" if isinstance(source, str) and source else None
            return [*filter(None, (block.title, origin)), *_nested(block, at)]
        case "document", {"type": "text", "data": str(text)}:
            return [*filter(None, (block.title, block.context)), text]
        case "document", {"type": "content", "content": content}:
            inner = validate({"type": "content", "content": content}, ContentBlock, at=f"{at}.source")
            return [*filter(None, (block.title, block.context)), *_nested(inner, f"{at}.source")]
        case "document", _:
            return [*filter(None, [block.context]), documents.from_source(block.source, block.title, at)]
    return [Unreadable(at, block.type)]


def borrowed_parts(kind: str, part: documents.SourcedPart, at: str) -> list[Part]:
    """For another API's part. Empty unless it is a search result or a document as this API has them."""
    if not ((kind == "search_result" and part.content) or (kind == "document" and part.source)):
        return []
    given = {name: getattr(part, name) for name in documents.SourcedPart.__struct_fields__}
    return _parts(validate({"type": kind, **given}, ContentBlock, at=at), at)


def _nested(block: ContentBlock, at: str) -> list[Part]:
    blocks = _placed(required(block.content, f"{at}.content"), f"{at}.content")
    return [part for place, each in blocks.items() for part in _parts(each, place)]
