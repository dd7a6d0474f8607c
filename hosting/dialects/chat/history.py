"""Translates the messages of a chat request."""

from hosting.core.errors import invalid, unsupported
from hosting.dialects import documents, pictures
from hosting.dialects.chat.shapes import ChatMessage, ChatToolCall, ContentPart
from hosting.dialects.messages.history import borrowed_parts
from hosting.dialects.turns import REASONING_PARTS, Part, Turns, Unreadable, call_of
from hosting.transport.bodies import required
from inference.jobs import Message, Role, ToolCall

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_PARTS = ("text", "refusal", "input_text", "output_text")


def read_history(messages: list[ChatMessage]) -> Turns:
    turns = Turns()
    for i, message in enumerate(messages):
        _add_message(turns, message, f"messages[{i}]")
    return turns


def _add_message(turns: Turns, message: ChatMessage, at: str) -> None:
    if message.tools and _ROLES[message.role] == "system":
        raise unsupported(f"{at}.tools", "Send them in the request's `tools`.")
    if message.content is None and message.role in ("user", "system", "developer"):
        raise invalid(f"{at}.content", f"`{at}.content` is required. Send text, or a list of text parts.")
    calls = message.tool_calls or []
    if message.function_call:
        calls = [*calls, ChatToolCall(function=message.function_call)]
    if calls and message.role != "assistant":
        raise invalid(f"{at}.tool_calls", f"Only the assistant makes calls. Change `{at}.role`.")
    thoughts: list[ContentPart] = []
    parts: list[Part] = [message.content] if isinstance(message.content, str) else []
    for i, part in enumerate(message.content if isinstance(message.content, list) else ()):
        if part.type in REASONING_PARTS and message.role == "assistant":
            thoughts.append(part)
        else:
            place = f"{at}.content[{i}]"
            parts += borrowed_parts(part.type, part, place) or [_part(part, place)]
    if message.images:
        parts[:0] = [_image(image, f"{at}.images[{i}]") for i, image in enumerate(message.images)]
    if message.audio:
        parts.append(Unreadable(f"{at}.audio", "audio"))
    bare = Message(
        role=_ROLES[message.role],
        reasoning=_reasoning(message, thoughts),
        tool_calls=tuple(_call(call, f"{at}.tool_calls[{i}]") for i, call in enumerate(calls))
        if calls
        else (),
        tool_call_id=message.tool_call_id,
        name=message.name or message.tool_name,
    )
    turns.add_parts(bare, list(filter(None, parts)) or [message.refusal or ""])


def _reasoning(message: ChatMessage, thoughts: list[ContentPart]) -> str:
    """Clients send it in several of these forms at once, so only the first counts."""
    others = (message.thinking, thoughts, message.thinking_blocks, message.reasoning_details)
    if (plain := message.reasoning_content or message.reasoning) or not any(others):
        return plain or ""
    return next(filter(None, map(_thought, filter(None, others))), "")


def _thought(given: str | ContentPart | list[ContentPart] | None) -> str:
    if isinstance(given, ContentPart):
        summary = given.summary if isinstance(given.summary, str) else None
        return _thought(given.thinking or given.think or given.reasoning or given.text or summary)
    return "\n".join(filter(None, map(_thought, given))) if isinstance(given, list) else given or ""


def _image(image: str | ContentPart, at: str) -> Part:
    return pictures.from_base64(image, at) if isinstance(image, str) else _part(image, at)


def _part(part: ContentPart, at: str) -> Part:
    if part.type == "image_url":
        return pictures.from_url(part.image_url, None, at)
    if part.type == "file":
        file = part.file or documents.FilePart()
        return documents.from_fields(file.file_data, file.file_id, file.filename, at)
    if part.type not in _TEXT_PARTS:
        return Unreadable(at, part.type)
    if part.text is None and part.refusal is None:
        raise invalid(f"{at}.text", f"`{at}.text` is required. Add it, or remove the part.")
    return part.text or part.refusal or ""


def _call(call: ChatToolCall, at: str) -> ToolCall:
    if call.custom and (call.type == "custom" or not call.function):
        return call_of(call.id, call.custom.name, {"input": call.custom.input or ""})
    function = required(call.function, f"{at}.custom" if call.type == "custom" else f"{at}.function")
    return call_of(call.id, function.name, function.arguments)
