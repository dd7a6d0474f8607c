"""Translates a conversation's items into messages."""

import re

from hosting.core.errors import invalid, quoted, unsupported
from hosting.dialects import documents, pictures
from hosting.dialects.messages.history import borrowed_parts
from hosting.dialects.responses import encrypted_content
from hosting.dialects.responses.shapes import READ_KINDS, Item, ItemPart, ResponsesTool, ToolUpdate
from hosting.dialects.responses.tools import SEARCH, Toolbox, flat_name
from hosting.dialects.turns import REASONING_PARTS, Part, Turns, Unreadable, call_of
from hosting.transport.bodies import required
from inference.jobs import Message

_TEXT_PARTS = {"input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text"}
_HOSTED = re.compile(r"mcp_.*|.*_call(_output)?|program(_output)?")
_OPENAIS_CIPHERTEXT = re.compile(r"gAAAA[\w=-]*")
_LOST_SUMMARY = (
    "[Another server replaced the conversation up to here by an encrypted summary, which you cannot read. "
    "Tell the user if you need something from it.]"
)


def add_item(turns: Turns, toolbox: Toolbox, item: Item, at: str, *, is_last: bool = False) -> None:
    match item.kind:
        case "message":
            _add_message(turns, item, at)
        case "agent_message":
            _add_agent_message(turns, item, at)
        case "current_time_reminder":
            turns.add(
                Message("system", f"The time is now {required(item.current_time, f'{at}.current_time')}.")
            )
        case "reasoning":
            turns.add_reasoning(
                _thought(item.content)
                or encrypted_content.unpack(item.encrypted_content or "")
                or _thought(item.summary)
            )
        case kind if kind in READ_KINDS:
            _add_tool_item(turns, toolbox, item, at)
        case kind if _HOSTED.fullmatch(kind):
            turns.add_answer(turns.hosted(kind))
        case kind if is_last and kind != "reasoning_deadline":
            raise unsupported(at, f"Remove this {quoted(kind)} item, or send what it holds as a message.")
        # It comes again with every later request, so a refusal would end the conversation for good.
        case "compaction" | "compaction_summary" | "context_compaction":
            turns.notes["Another server's encrypted summary was replaced by a placeholder."] = None
            turns.add_parts(Message("user"), [_LOST_SUMMARY])
        case _:
            turns.notes["Items of types that no model reads were left out."] = None


def _add_tool_item(turns: Turns, toolbox: Toolbox, item: Item, at: str) -> None:
    match item.kind:
        case "function_call" | "custom_tool_call":
            name = flat_name(required(item.name, f"{at}.name"), item.namespace)
            arguments = item.arguments if item.kind == "function_call" else {"input": item.input or ""}
            turns.add_call(call_of(item.call_id, name, arguments))
        case "function_call_output" | "custom_tool_call_output":
            result = _parts(required(item.output, f"{at}.output"), f"{at}.output")
            turns.add_parts(Message("tool", tool_call_id=item.call_id, name=item.name), result)
        case "tool_search_call" if _is_clients(item):
            turns.add_call(call_of(item.call_id, SEARCH, item.arguments))
        case "tool_search_output" if _is_clients(item):
            found = toolbox.load(_tools(item, at), f"{at}.tools")
            turns.add(Message("tool", found, tool_call_id=item.call_id, name=SEARCH))
        case "additional_tools" | "tool_search_output":
            toolbox.add_all(_tools(item, at), f"{at}.tools")
        case "configuration_update":  # The reader applies its other settings.
            if isinstance(item.tools, list):
                raise invalid(f"{at}.tools", f"`{at}.tools` is a list. Send `add`, `remove` or `replace`.")
            toolbox.update(item.tools or ToolUpdate(), f"{at}.tools")
        case kind:
            turns.add_answer(turns.hosted(kind))


def _is_clients(search: Item) -> bool:
    return search.execution == "client" or (search.execution is None and bool(search.call_id))


def _tools(item: Item, at: str) -> list[ResponsesTool]:
    if not isinstance(tools := required(item.tools, f"{at}.tools"), list):
        raise invalid(f"{at}.tools", f"`{at}.tools` is an object. Send a list of tools.")
    return tools


def _add_agent_message(turns: Turns, item: Item, at: str) -> None:
    """Another agent's words are something to act on, as a user's are."""
    parts = _parts(required(item.content, f"{at}.content"), f"{at}.content")
    heading = f"Message from the agent {item.author}:" if item.author else ""
    turns.add_parts(Message("user"), filter(None, [heading, *parts]), can_be_taken_back=False)


def _add_message(turns: Turns, item: Item, at: str) -> None:
    role = required(item.role, f"{at}.role")
    content, at = required(item.content, f"{at}.content"), f"{at}.content"
    if role == "assistant":
        if isinstance(content, list):
            turns.add_reasoning(_thought([part for part in content if part.type in REASONING_PARTS]))
        turns.add_answer(*_parts(content, at, but=REASONING_PARTS))
    else:
        turns.add_parts(Message("user" if role == "user" else "system"), filter(None, _parts(content, at)))


def _parts(content: str | list[ItemPart], at: str, but: tuple[str, ...] = ()) -> list[Part]:
    if isinstance(content, str):
        return [content]
    placed = ((part, f"{at}[{i}]") for i, part in enumerate(content) if part.type not in but)
    return [each for part, at in placed for each in borrowed_parts(part.type, part, at) or [_part(part, at)]]


def _part(part: ItemPart, at: str) -> Part:
    if part.type == "input_image" and part.image_url:
        return pictures.from_url(part.image_url, part.detail, at)
    if part.type == "input_file" or (part.type == "input_image" and part.file_id):
        return documents.from_fields(part.file_data or part.file_url, part.file_id, part.filename, at)
    # Codex leaves it to the server to encrypt what one agent tells another, so here it is still plain text.
    if part.encrypted_content and not _OPENAIS_CIPHERTEXT.fullmatch(part.encrypted_content):
        return part.encrypted_content
    if part.type not in _TEXT_PARTS:
        return Unreadable(at, part.type)
    return required(part.refusal or part.text, f"{at}.text")


def _thought(content: str | list[ItemPart] | None) -> str:
    """Other servers' reasoning has parts of their own types, which a client can only send back."""
    if isinstance(content, str):
        return content
    texts = (part.text or part.thinking for part in content or ())
    return "\n".join(text for text in texts if text and isinstance(text, str))
