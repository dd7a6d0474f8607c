"""The output items of a response, each with its own events."""

from abc import abstractmethod

from hosting.dialects.blocks import Block, is_json_object
from hosting.dialects.responses import carried
from hosting.dialects.responses.free_text import FreeText
from hosting.dialects.responses.ids import item_id
from hosting.dialects.responses.tools import Callee
from hosting.gateway.dialect import Json


class OutputItem(Block):
    type: str
    events: str  # What the names of its `.delta` and `.done` events start with.

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(index)
        self.status = "in_progress"
        self.place: Json = {"item_id": item_id(self.type, response_id, index), "output_index": index}

    @abstractmethod
    def fields(self) -> Json: ...

    @abstractmethod
    def last_events(self) -> list[Json]: ...

    def whole(self) -> Json:
        return {"id": self.place["item_id"], "type": self.type, "status": self.status, **self.fields()}

    def open(self) -> list[Json]:
        return [self.item_event("added")]

    def add(self, piece: str) -> list[Json]:
        return [self.event("delta", delta=piece)]

    def close(self, *, cut: bool) -> list[Json]:
        self.status = "incomplete" if cut else "completed"
        return self.last_events()

    def event(self, stage: str, **fields: object) -> Json:
        return {"type": f"{self.events}.{stage}", **self.place, **fields}

    def item_event(self, stage: str) -> Json:
        return {"type": f"response.output_item.{stage}", "output_index": self.index, "item": self.whole()}


class _Prose(OutputItem):
    """An item that holds one part."""

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(response_id, index)
        self.place["content_index"] = 0

    @abstractmethod
    def part(self) -> Json: ...

    def content(self) -> list[Json]:
        return [self.part()] if self.pieces else []

    def open(self) -> list[Json]:
        return [*super().open(), self._part_event("added")]

    def last_events(self) -> list[Json]:
        return [self.event("done", text=self.text), self._part_event("done"), self.item_event("done")]

    def _part_event(self, stage: str) -> Json:
        return {"type": f"response.content_part.{stage}", **self.place, "part": self.part()}


class MessageItem(_Prose):
    type, events = "message", "response.output_text"

    def __init__(self, response_id: str, index: int, unsent_logprobs: list[Json]) -> None:
        super().__init__(response_id, index)
        self._unsent_logprobs = unsent_logprobs  # Filled by the writer, since text may lag behind tokens.
        self._logprobs: list[Json] = []

    def fields(self) -> Json:
        return {"role": "assistant", "content": self.content()}

    def part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": self._logprobs[:]}

    def add(self, piece: str) -> list[Json]:
        logprobs = self._unsent_logprobs[:]
        self._unsent_logprobs.clear()
        self._logprobs += logprobs
        return [self.event("delta", delta=piece, logprobs=logprobs)]

    def last_events(self) -> list[Json]:
        text_done, *others = super().last_events()
        return [text_done | {"logprobs": self._logprobs}, *others]


class ReasoningItem(_Prose):
    type, events = "reasoning", "response.reasoning_text"

    def __init__(self, response_id: str, index: int, carry: bool) -> None:
        super().__init__(response_id, index)
        self._carry = carry

    def fields(self) -> Json:
        packed = {"encrypted_content": carried.pack(self.text)} if self._carry and self.pieces else {}
        return {"summary": [], "content": self.content(), **packed}

    def part(self) -> Json:
        return {"type": "reasoning_text", "text": self.text}


class _Call(OutputItem):
    def __init__(self, response_id: str, index: int, call_id: str, callee: Callee) -> None:
        super().__init__(response_id, index)
        self.names: Json = {"call_id": call_id, "name": callee.name}
        if callee.namespace:
            self.names["namespace"] = callee.namespace

    def close(self, *, cut: bool) -> list[Json]:
        return super().close(cut=cut or not is_json_object(self.text))


class FunctionCall(_Call):
    type, events = "function_call", "response.function_call_arguments"

    def fields(self) -> Json:
        return {**self.names, "arguments": self.text}

    def last_events(self) -> list[Json]:
        done = [self.event("done", name=self.names["name"], arguments=self.text)]
        return [*(done if self.status == "completed" else []), self.item_event("done")]


class CustomCall(_Call):
    type, events = "custom_tool_call", "response.custom_tool_call_input"

    def __init__(self, response_id: str, index: int, call_id: str, callee: Callee) -> None:
        super().__init__(response_id, index, call_id, callee)
        self._free_text = FreeText()
        self._input: list[str] = []

    def fields(self) -> Json:
        return {**self.names, "input": "".join(self._input)}

    def add(self, piece: str) -> list[Json]:
        return self._send(self._free_text.feed(piece))

    def close(self, *, cut: bool) -> list[Json]:
        rest, sound = self._free_text.flush()
        return self._send(rest) + super().close(cut=cut or not sound)

    def last_events(self) -> list[Json]:
        # A cut or garbled text looks as good as any, and Codex runs whatever `output_item.done` holds.
        if self.status != "completed":
            return []
        return [self.event("done", input="".join(self._input)), self.item_event("done")]

    def _send(self, text: str) -> list[Json]:
        self._input.append(text)
        return super().add(text) if text else []
