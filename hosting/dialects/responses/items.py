"""The output items of a response, each with its own events.

An item is announced empty, grows by deltas, and is repeated whole when it is done. Text and reasoning do the
same again for the one part that they hold. Clients run a call once they see it done, so a call that was cut
or garbled ends as `incomplete`, without the events that would have it run.
"""

from abc import abstractmethod
from contextlib import suppress
from typing import Any

from msgspec import UNSET, DecodeError, Struct, UnsetType, json

from hosting.dialects.blocks import Block, is_json_object
from hosting.dialects.custom_tools import FreeText
from hosting.dialects.replies import TokenLogprob
from hosting.dialects.responses import encrypted_content
from hosting.dialects.responses.ids import item_id
from hosting.dialects.responses.replies import (
    ItemStatus,
    Output,
    OutputCustomCall,
    OutputFunctionCall,
    OutputMessage,
    OutputReasoning,
    OutputSearchCall,
    OutputText,
    ReasoningText,
    ResponseEvent,
)
from hosting.dialects.responses.tools import Callee
from hosting.gateway.dialect import Json

_UNNUMBERED = -1  # The writer numbers events as it sends them.


class OutputItem(Block):
    type: str
    events: str  # What the names of its `.delta` and `.done` events start with.
    content_index: int | UnsetType = UNSET

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(index)
        self.id = item_id(self.type, response_id, index)
        self.status: ItemStatus = "in_progress"

    @abstractmethod
    def whole(self) -> Output: ...

    @abstractmethod
    def last_events(self) -> list[Struct]: ...

    def open(self) -> list[Struct]:
        return [self.item_event("added")]

    def add(self, piece: str) -> list[Struct]:
        return [self.delta(piece)]

    def close(self, *, cut: bool) -> list[Struct]:
        self.status = "incomplete" if cut else "completed"
        return self.last_events()

    def delta(self, piece: str, logprobs: list[TokenLogprob] | UnsetType = UNSET) -> ResponseEvent:
        """As `event`, without its dictionary of fields, since there is one for each token."""
        return ResponseEvent(
            f"{self.events}.delta",
            _UNNUMBERED,
            item_id=self.id,
            output_index=self.index,
            content_index=self.content_index,
            delta=piece,
            logprobs=logprobs,
        )

    def event(self, stage: str, **fields: Any) -> ResponseEvent:
        event = ResponseEvent(f"{self.events}.{stage}", _UNNUMBERED, **fields)
        event.item_id, event.output_index, event.content_index = self.id, self.index, self.content_index
        return event

    def item_event(self, stage: str) -> ResponseEvent:
        return ResponseEvent(
            f"response.output_item.{stage}", _UNNUMBERED, output_index=self.index, item=self.whole()
        )


class _Prose(OutputItem):
    """An item that holds one part."""

    content_index = 0

    @abstractmethod
    def part(self) -> OutputText | ReasoningText: ...

    def open(self) -> list[Struct]:
        return [*super().open(), self._part_event("added")]

    def text_done(self) -> ResponseEvent:
        return self.event("done", text=self.text)

    def last_events(self) -> list[Struct]:
        return [self.text_done(), self._part_event("done"), self.item_event("done")]

    def _part_event(self, stage: str) -> ResponseEvent:
        event = self.event(stage, part=self.part())
        event.type = f"response.content_part.{stage}"
        return event


class MessageItem(_Prose):
    type, events = "message", "response.output_text"

    def __init__(self, response_id: str, index: int, unsent_logprobs: list[TokenLogprob]) -> None:
        super().__init__(response_id, index)
        self._unsent_logprobs = unsent_logprobs  # Filled by the writer, since text may lag behind tokens.
        self._logprobs: list[TokenLogprob] = []

    def whole(self) -> OutputMessage:
        return OutputMessage(self.id, self.status, "assistant", [self.part()] if self.pieces else [])

    def part(self) -> OutputText:
        return OutputText(self.text, annotations=[], logprobs=self._logprobs[:])

    def add(self, piece: str) -> list[Struct]:
        logprobs = self._unsent_logprobs[:]
        self._unsent_logprobs.clear()
        self._logprobs += logprobs
        return [self.delta(piece, logprobs)]

    def text_done(self) -> ResponseEvent:
        return self.event("done", text=self.text, logprobs=self._logprobs)


class ReasoningItem(_Prose):
    type, events = "reasoning", "response.reasoning_text"

    def __init__(self, response_id: str, index: int, carry: bool) -> None:
        super().__init__(response_id, index)
        self._carry = carry

    def whole(self) -> OutputReasoning:
        content = [self.part()] if self.pieces else []
        packed = encrypted_content.pack(self.text) if self._carry and content else UNSET
        return OutputReasoning(self.id, self.status, summary=[], content=content, encrypted_content=packed)

    def part(self) -> ReasoningText:
        return ReasoningText(self.text)


class _Call(OutputItem):
    def __init__(self, response_id: str, index: int, call_id: str, callee: Callee) -> None:
        super().__init__(response_id, index)
        self.names: Json = {"call_id": call_id, "name": callee.name, "namespace": callee.namespace or UNSET}

    def close(self, *, cut: bool) -> list[Struct]:
        return super().close(cut=cut or not is_json_object(self.text))


class FunctionCall(_Call):
    type, events = "function_call", "response.function_call_arguments"

    def whole(self) -> OutputFunctionCall:
        return OutputFunctionCall(self.id, self.status, arguments=self.text, **self.names)

    def last_events(self) -> list[Struct]:
        done = [self.event("done", name=self.names["name"], arguments=self.text)]
        return [*(done if self.status == "completed" else []), self.item_event("done")]


class SearchCall(_Call):
    """It has no deltas, since its arguments are an object and not text."""

    type = "tool_search_call"
    _arguments: Json | None = None

    def whole(self) -> OutputSearchCall:
        arguments = self._arguments if self._arguments is not None else self.text or {}
        return OutputSearchCall(self.id, self.status, self.names["call_id"], arguments)

    def close(self, *, cut: bool) -> list[Struct]:
        with suppress(DecodeError, RecursionError):
            self._arguments = json.decode(self.text, type=dict[str, Any])
        return super().close(cut=cut or self._arguments is None)

    def add(self, piece: str) -> list[Struct]:
        return []

    def last_events(self) -> list[Struct]:
        return [self.item_event("done")] if self.status == "completed" else []


class CustomCall(_Call):
    type, events = "custom_tool_call", "response.custom_tool_call_input"

    def __init__(self, response_id: str, index: int, call_id: str, callee: Callee) -> None:
        super().__init__(response_id, index, call_id, callee)
        self._free_text = FreeText()
        self._input: list[str] = []

    def whole(self) -> OutputCustomCall:
        return OutputCustomCall(self.id, self.status, input="".join(self._input), **self.names)

    def add(self, piece: str) -> list[Struct]:
        return self._send(self._free_text.feed(piece))

    def close(self, *, cut: bool) -> list[Struct]:
        rest, sound = self._free_text.flush()
        return self._send(rest) + super().close(cut=cut or not sound)

    def last_events(self) -> list[Struct]:
        # A cut or garbled text looks as good as any, and Codex runs whatever `output_item.done` holds.
        if self.status != "completed":
            return []
        return [self.event("done", input="".join(self._input)), self.item_event("done")]

    def _send(self, text: str) -> list[Struct]:
        self._input.append(text)
        return super().add(text) if text else []
