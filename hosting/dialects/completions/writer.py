"""Translates events into text completion chunks, and their fold into a completion."""

from collections.abc import Sequence

from hosting.dialects.chunks import ChunkWriter
from hosting.dialects.logprobs import token_text
from hosting.gateway.dialect import Json
from hosting.gateway.reply import Choice, Reply
from inference.events import Content, Step


class CompletionWriter(ChunkWriter):
    chunk_object = whole_object = "text_completion"

    def __init__(self, reply: Reply, include_usage: bool, echo: str) -> None:
        super().__init__(reply, include_usage)
        self._echo = echo
        self._offsets = [0] * len(reply.choices)

    def start(self) -> list[Json]:
        return [self._chunk(_choice(i, self._echo, [])) for i in range(len(self._offsets)) if self._echo]

    def write(self, step: Step) -> list[Json]:
        choice = _choice(step.choice, "", [step], self._offsets[step.choice])
        self._offsets[step.choice] += len(step.raw)
        return [self._chunk(choice)] if choice["text"] or step.logprob or step.finish else []

    def empty_chunk(self, index: int) -> Json:
        return self._chunk(_choice(index, "", []))

    def whole_choice(self, index: int, choice: Choice) -> Json:
        return _choice(index, self._echo, choice.steps)

    def _chunk(self, choice: Json) -> Json:
        return self.head | {"choices": [choice]}


def _choice(index: int, opening: str, steps: Sequence[Step], offset: int = 0) -> Json:
    text = "".join(part.text for step in steps for part in step.parts if isinstance(part, Content))
    finish = steps[-1].finish if steps else None
    return {
        "index": index,
        "text": opening + text,
        "logprobs": _logprobs(steps, offset) if any(step.logprob for step in steps) else None,
        "finish_reason": finish and finish.reason,
    }


def _logprobs(steps: Sequence[Step], offset: int) -> Json:
    columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    for step in steps:
        if entry := step.logprob:
            columns["tokens"].append(token_text(entry))
            columns["token_logprobs"].append(entry.logprob)
            columns["top_logprobs"].append({token_text(top): top.logprob for top in (*entry.top, entry)})
            columns["text_offset"].append(offset)
        offset += len(step.raw)
    return columns
