"""Translates events into text completion chunks, and their fold into a completion."""

from collections.abc import Sequence

from msgspec import Struct

from hosting.dialects.chunks import ChunkWriter, usage_of
from hosting.dialects.completions.replies import Completion, CompletionChoice, CompletionLogprobs
from hosting.dialects.logprobs import token_text
from hosting.gateway.reply import Reply
from inference.events import Content, Step


class CompletionWriter(ChunkWriter[CompletionChoice]):
    chunk_type = Completion

    def __init__(self, reply: Reply, include_usage: bool, echo: str) -> None:
        super().__init__(reply, include_usage)
        self._echo = echo
        self._offsets = [0] * len(reply.choices)

    def start(self) -> list[Struct]:
        return [self.chunk([_choice(i, self._echo, [])]) for i in range(len(self._offsets)) if self._echo]

    def write(self, step: Step) -> list[Struct]:
        choice = _choice(step.choice, "", [step], self._offsets[step.choice])
        self._offsets[step.choice] += len(step.raw)
        return [self.chunk([choice])] if choice.text or step.logprob or step.finish else []

    def empty_choice(self, index: int) -> CompletionChoice:
        return _choice(index, "", [])

    def whole(self) -> Completion:
        reply = self.reply
        choices = [_choice(index, self._echo, choice.steps) for index, choice in enumerate(reply.choices)]
        return Completion(reply.id, reply.created, reply.model, choices, usage_of([reply]), self.tier)


def _choice(index: int, opening: str, steps: Sequence[Step], offset: int = 0) -> CompletionChoice:
    text = "".join(part.text for step in steps for part in step.parts if isinstance(part, Content))
    logprobs = _logprobs(steps, offset) if any(step.logprob for step in steps) else None
    reason = steps[-1].finish.reason if steps and steps[-1].finish else None
    assert reason != "tool_calls"  # The reply to a raw prompt is not parsed.
    return CompletionChoice(index, opening + text, logprobs, reason)


def _logprobs(steps: Sequence[Step], offset: int) -> CompletionLogprobs:
    columns = CompletionLogprobs([], [], [], [])
    for step in steps:
        if entry := step.logprob:
            columns.tokens.append(token_text(entry))
            columns.token_logprobs.append(entry.logprob)
            columns.top_logprobs.append({token_text(top): top.logprob for top in (*entry.top, entry)})
            columns.text_offset.append(offset)
        offset += len(step.raw)
    return columns
