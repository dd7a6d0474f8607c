"""Translates events into text completion chunks, and their fold into a completion."""

import codecs
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from hosting.dialects.chunks import ChunkWriter, usage_of
from hosting.dialects.completions.replies import Completion, CompletionChoice, CompletionLogprobs
from hosting.dialects.logprobs import token_text
from hosting.gateway.reply import Reply
from inference.events import Content, Logprob, Step


class CompletionWriter(ChunkWriter[CompletionChoice]):
    chunk_type = Completion

    def __init__(self, reply: Reply, include_usage: bool, echo: str | tuple[int, ...] | None) -> None:
        super().__init__(reply, include_usage)
        self._echo = echo
        self._offsets: dict[int, int] = {}  # Of the choices that have begun.

    def start(self) -> list[Struct]:
        return []  # The echo waits for a choice's first step: a stream may open before the prompt is scored.

    def write(self, step: Step) -> list[Struct]:
        frames = []
        if step.choice not in self._offsets:
            self._offsets[step.choice] = len(self._prompt_text())
            frames += [self.chunk([self._choice(step.choice, [])])] if self._echo is not None else []
        choice = _generated(step.choice, [step], self._offsets[step.choice])
        self._offsets[step.choice] += len(step.raw)
        return frames + ([self.chunk([choice])] if choice.text or step.logprob or step.finish else [])

    def end(self) -> list[Struct]:
        unbegun = (index for index in range(len(self.reply.choices)) if index not in self._offsets)
        return [*(self.chunk([self._whole_choice(index)]) for index in unbegun), *super().end()]

    def empty_choice(self, index: int) -> CompletionChoice:
        return _generated(index, [], 0)

    def whole(self) -> Completion:
        reply = self.reply
        choices = list(map(self._whole_choice, range(len(reply.choices))))
        return Completion(reply.id, reply.created, reply.model, choices, usage_of([reply]), self.tier)

    def _whole_choice(self, index: int) -> CompletionChoice:
        """One with no steps was given `max_tokens: 0`."""
        choice = self._choice(index, self.reply.choices[index].steps)
        return replace(choice, finish_reason=choice.finish_reason or "length")

    def _choice(self, index: int, steps: Sequence[Step]) -> CompletionChoice:
        text = self._prompt_text()
        scored = _prompt_logprobs(self.reply.prompt_scores, text) if self.reply.prompt_scores else None
        choice = _generated(index, steps, len(text), scored)
        return replace(choice, text=text + choice.text)

    def _prompt_text(self) -> str:
        if isinstance(self._echo, str):
            return self._echo
        return self.reply.echo.text if self.reply.echo else ""


def _generated(
    index: int, steps: Sequence[Step], offset: int, columns: CompletionLogprobs | None = None
) -> CompletionChoice:
    text = "".join(part.text for step in steps for part in step.parts if isinstance(part, Content))
    for step in steps:
        if step.logprob:
            _append(columns := columns or CompletionLogprobs([], [], [], []), step.logprob, offset)
        offset += len(step.raw)
    reason = steps[-1].finish.reason if steps and steps[-1].finish else None
    assert reason != "tool_calls"  # The reply to a raw prompt is not parsed.
    return CompletionChoice(index, text, columns, reason)


def _prompt_logprobs(scores: list[Logprob], text: str) -> CompletionLogprobs:
    decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
    *offsets, length = accumulate((len(decode(entry.token)) for entry in scores), initial=0)
    added = max(length - len(text), 0)  # What the tokenizer put before the text, such as BOS.
    columns = CompletionLogprobs([], [], [], [])
    for entry, offset in zip(scores, offsets, strict=True):
        _append(columns, entry, max(offset - added, 0))
    columns.token_logprobs[0] = columns.top_logprobs[0] = None
    return columns


def _append(columns: CompletionLogprobs, entry: Logprob, offset: int) -> None:
    likeliest: dict[str, float] = {}
    for each in (*entry.top, entry):  # Parts of characters read alike, and the likeliest of them must stay.
        likeliest.setdefault(token_text(each), each.logprob)
    columns.tokens.append(token_text(entry))
    columns.token_logprobs.append(entry.logprob)
    columns.top_logprobs.append(likeliest)
    columns.text_offset.append(offset)
