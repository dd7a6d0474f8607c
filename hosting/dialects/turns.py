"""Gathers the blocks of a Responses or Messages history into the messages that templates expect."""

from dataclasses import dataclass, field

from hosting.core.errors import ApiError, quoted, unsupported
from inference.jobs import Message, ToolCall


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

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(turn if isinstance(turn, Message) else turn.message for turn in self._turns)

    def add(self, message: Message) -> None:
        self._turns.append(message)

    def add_answer(self, text: str) -> None:
        turn = self._assistant()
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

    def stand_in(self, kind: str) -> str:
        """For what is not text in a tool's result. An agent cannot take that back, so it is not refused."""
        self.notes["Parts of tools' results that are not text were left out."] = None
        return f"[The tool returned a part of type {quoted(kind)}, which you cannot read.]"

    def hosted(self, kind: str) -> str:
        """For a provider's tool's use or result, from a turn that another server answered."""
        self.notes["Uses and results of a provider's tools were replaced by placeholders."] = None
        return f"[Left out: {quoted(kind)}, from a tool or a service that is not available here.]"

    def _assistant(self) -> _Assistant:
        turn = self._turns[-1] if self._turns else None
        if not isinstance(turn, _Assistant):
            self._turns.append(turn := _Assistant())
        return turn


def not_text(at: str, kind: str) -> ApiError:
    return unsupported(at, f"The models read text only: remove this {quoted(kind)} part.")
