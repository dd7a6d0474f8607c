"""Gathers the parts of a history into the messages that templates expect."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from hosting.core.errors import ApiError, quoted, unsupported
from inference.jobs import Document, Message, Picture, Role, ToolCall
from inference.pictures import with_parts


class Unreadable(NamedTuple):
    """A part that no model takes, such as a sound or a video."""

    at: str
    kind: str


Part = str | Picture | Document | Unreadable

REASONING_PARTS = ("thinking", "think", "reasoning", "reasoning_text", "redacted_thinking")

as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass
class _Assistant:
    content: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    after_call: bool = False

    @property
    def message(self) -> Message:
        return Message("assistant", "".join(self.content), "\n".join(self.reasoning), tuple(self.calls))


class Turns:
    """All that the assistant says between two other messages becomes one message."""

    def __init__(self) -> None:
        self.notes: dict[str, None] = {}  # For the record, in order and without repeats.
        self._turns: list[Message | _Assistant] = []
        self._unreadable: Unreadable | None = None  # In the latest user turn.

    @property
    def messages(self) -> tuple[Message, ...]:
        if self._unreadable:
            raise not_text(*self._unreadable)
        return tuple(turn if isinstance(turn, Message) else turn.message for turn in self._turns)

    def add(self, message: Message) -> None:
        self._turns.append(message)

    def add_parts(self, message: Message, parts: Iterable[Part], *, can_be_taken_back: bool = True) -> None:
        """What cannot be read is refused only where a client can take it back: in the system prompt, or in
        the last user turn."""
        if message.role == "user":
            self._unreadable = None
        if len(parts := list(parts)) == 1 and isinstance(parts[0], str):  # As most of a long history is.
            self.add(replace(message, content=parts[0]))
            return
        if not can_be_taken_back or self._follows_result:
            fixed = (Document,) if can_be_taken_back else (Document, Picture)
            parts = (replace(part, is_fixed=True) if isinstance(part, fixed) else part for part in parts)
        readable = (self._readable(part, message.role) for part in parts)
        self.add(with_parts(message, [part for part in readable if part is not None]))
        if not can_be_taken_back:
            self._unreadable = None

    def add_answer(self, *parts: Part) -> None:
        readable = [part if isinstance(part, str) else self._readable(part, "assistant") for part in parts]
        turn, text = (
            self._assistant(),
            "\n".join([part for part in readable if part and isinstance(part, str)]),
        )
        # Text on both sides of a call was one text, with its own spacing.
        if text and turn.content and not turn.after_call:
            turn.content.append("\n")
        turn.content += [text] if text else []
        turn.after_call = False

    def add_reasoning(self, text: str) -> None:
        if text:
            self._assistant().reasoning.append(text)

    def add_call(self, call: ToolCall) -> None:
        turn = self._assistant()
        turn.calls.append(call)
        turn.after_call = True

    def hosted(self, kind: str) -> str:
        """For a provider's tool's use or result, from a turn that another server answered."""
        self.notes["Uses and results of a provider's tools were replaced by placeholders."] = None
        return f"[Left out: {quoted(kind)}, from a tool or a service that is not available here.]"

    @property
    def _follows_result(self) -> bool:
        """Agents send a file that a tool has read as a user's message, directly after the tool's result."""
        return bool(self._turns) and isinstance(last := self._turns[-1], Message) and last.role == "tool"

    def _readable(self, part: Part, role: Role) -> str | Picture | Document | None:
        if isinstance(part, Picture | Document) and role not in ("user", "tool"):
            part = Unreadable(part.param, "image" if isinstance(part, Picture) else "file")
        if not isinstance(part, Unreadable):
            return part
        if role == "system":
            raise not_text(*part)
        if role == "assistant":  # The model would take a placeholder for its own words, and imitate it.
            self.notes["Parts of the assistant's messages that are not text were left out."] = None
            return None
        if role == "tool":
            self.notes["Parts of tools' results that are not text were left out."] = None
            return f"[The tool returned a part of type {quoted(part.kind)}, which you cannot read.]"
        if role == "user":
            self._unreadable = self._unreadable or part
        self.notes["Parts of earlier messages that no model reads were replaced by placeholders."] = None
        return f"[There is a part of type {quoted(part.kind)} here, which you cannot read.]"

    def _assistant(self) -> _Assistant:
        turn = self._turns[-1] if self._turns else None
        if not isinstance(turn, _Assistant):
            self._turns.append(turn := _Assistant())
        return turn


def call_of(call_id: str | None, name: str, arguments: Any) -> ToolCall:
    """The arguments are JSON text, or the value itself."""
    if not isinstance(arguments := arguments or "{}", str):
        arguments = as_json(arguments)
    return ToolCall(call_id or "", name, arguments)


def is_prefill(message: Message) -> bool:
    """Whether a last message is to be continued, in the APIs that have no field to say so."""
    return message.role == "assistant" and bool(message.content) and not message.tool_calls


def not_text(at: str, kind: str) -> ApiError:
    hint = (
        f"The models read text, and a user's or a tool's pictures and files: remove this {quoted(kind)} part."
    )
    return unsupported(at, hint)
