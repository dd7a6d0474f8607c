"""Translates events into Ollama's lines, and their fold into its reply.

Text and reasoning go out as they come. A call's arguments are an object, so it goes out whole when it ends.
One that was cut or garbled goes out as text instead: nothing is lost, and no client can run it.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from django.utils import timezone
from msgspec import UNSET, Raw, Struct, json

from hosting.core.errors import ApiError
from hosting.dialects.blocks import Block, BlockWriter, Opener, is_json_object
from hosting.dialects.embeddings.writer import EmbeddingWriter
from hosting.dialects.logprobs import ContentLogprobs
from hosting.dialects.ollama.replies import (
    OllamaCall,
    OllamaChatReply,
    OllamaEmbedding,
    OllamaEmbeddings,
    OllamaFunction,
    OllamaGenerateReply,
    OllamaMessage,
    OllamaReply,
)
from hosting.dialects.replies import TokenLogprob
from hosting.dialects.timing import Stopwatch
from hosting.gateway.reply import Reply
from hosting.transport.error_shapes import OllamaErrorBody
from inference.events import CallStart, Content, Step

# Gives a message the shape of one route's replies, under a model's name.
Wrap = Callable[[str, OllamaMessage], OllamaReply]


def as_chat(model: str, message: OllamaMessage) -> OllamaReply:
    return OllamaChatReply(model=model, created_at=timezone.now(), message=message)


def as_generated(model: str, message: OllamaMessage) -> OllamaReply:
    return OllamaGenerateReply(
        model=model, created_at=timezone.now(), response=message.content, thinking=message.thinking
    )


class _Prose(Block):
    def __init__(self, index: int, is_content: bool) -> None:
        super().__init__(index)
        self._is_content = is_content

    def open(self) -> list[Struct]:
        return []

    def add(self, piece: str) -> list[Struct]:
        return [OllamaMessage(content=piece) if self._is_content else OllamaMessage(thinking=piece)]

    def close(self, *, cut: bool) -> list[Struct]:
        return []


class _Call(Block):
    def __init__(self, index: int, call: CallStart, numbers: "count[int]") -> None:
        super().__init__(index)
        self._call = call
        self._numbers = numbers

    def open(self) -> list[Struct]:
        return []

    def add(self, piece: str) -> list[Struct]:
        return []

    def close(self, *, cut: bool) -> list[Struct]:
        if cut or not is_json_object(self.text):
            return [OllamaMessage(content=f"{self._call.name} {self.text}")]
        # Numbers keep their digits, and line breaks go, since one would end the frame.
        arguments: Any = Raw(json.format(self.text, indent=-1))
        function = OllamaFunction(next(self._numbers), self._call.name, arguments)
        return [OllamaMessage(tool_calls=[OllamaCall(self._call.id, function)])]


class OllamaWriter(BlockWriter[Block]):
    in_lines = True

    def __init__(self, reply: Reply, model: str, wrap: Wrap) -> None:
        super().__init__(reply)
        self._wrap: Callable[[OllamaMessage], OllamaReply] = lambda said: wrap(reply.fallback or model, said)
        self._stopwatch = Stopwatch(reply)
        self._numbers = count()
        self._picker = ContentLogprobs()
        self._said: list[OllamaMessage] = []
        self._logprobs: list[TokenLogprob] = []

    def new_block(self, opener: Opener, index: int) -> Block:
        if isinstance(opener, CallStart):
            return _Call(index, opener, self._numbers)
        return _Prose(index, isinstance(opener, Content))

    def start(self) -> list[Struct]:
        return []

    def write(self, step: Step) -> list[Struct]:
        said = [message for message in super().write(step) if isinstance(message, OllamaMessage)]
        lines = list(map(self._wrap, said))
        if logprobs := self._picker.add(step):
            lines[-1].logprobs = logprobs
        self._said += said
        self._logprobs += logprobs
        return [*lines]

    def keep_alive(self) -> list[Struct]:
        return [self._wrap(OllamaMessage())]

    def end(self) -> list[Struct]:
        return [self._last(OllamaMessage())]

    def fail(self, error: ApiError) -> list[Struct]:
        return [OllamaErrorBody(error.message)]

    def whole(self) -> OllamaReply:
        last = self._last(_joined(self._said))
        last.logprobs = self._logprobs or UNSET
        return last

    def _last(self, message: OllamaMessage) -> OllamaReply:
        last, finish = self._wrap(message), self.finish
        last.done = True
        last.done_reason = "load" if not finish else "length" if finish.reason == "length" else "stop"
        durations = list(map(_nanoseconds, self._stopwatch.stages()))
        last.load_duration, last.prompt_eval_duration, last.eval_duration = durations
        last.total_duration = sum(durations)
        last.prompt_eval_count, last.eval_count = self.reply.prompt_tokens, self.reply.completion_tokens
        return last


def _joined(said: Sequence[OllamaMessage]) -> OllamaMessage:
    return OllamaMessage(
        content="".join(each.content for each in said),
        thinking="".join(each.thinking or "" for each in said) or UNSET,
        tool_calls=[call for each in said for call in each.tool_calls or ()] or UNSET,
    )


def _nanoseconds(milliseconds: float) -> int:
    return max(round(milliseconds * 10**6), 1)  # Clients divide by these.


class OllamaEmbedWriter(EmbeddingWriter):
    def __init__(self, reply: Reply, model: str, is_single: bool) -> None:
        super().__init__(reply, as_base64=False)
        self._model = model
        self._is_single = is_single
        self._stopwatch = Stopwatch(reply)

    def whole(self) -> Struct:
        if self._is_single:
            return OllamaEmbedding(self.vectors[0])
        stages = self._stopwatch.stages()
        total, waiting = _nanoseconds(sum(stages)), _nanoseconds(stages.waiting)
        return OllamaEmbeddings(
            self.reply.fallback or self._model, self.vectors, total, waiting, self.reply.prompt_tokens
        )
