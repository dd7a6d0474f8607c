"""Translates a service's answer into a job's events. It does no I/O.

- A step is a chunk here, which may hold several tokens, and has no token id. So counts travel apart, as
  `Usage`. An estimate goes with every chunk, so that a reply that is cut or cancelled is charged too, and the
  service's own count replaces it at the end.
- A finish is held back until the stream ends, since usage follows it, and with some services more text.
- A stream that stops before every choice has finished is a failure, and is never passed off as a short reply.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from inference.estimates import BYTES_PER_TOKEN, likely_prompt_tokens
from inference.events import (
    NO_TOKEN,
    Accepted,
    Content,
    Done,
    Event,
    Failed,
    Finish,
    FinishReason,
    Logprob,
    Output,
    Outputs,
    Part,
    Reasoning,
    Started,
    Step,
    Usage,
)
from inference.jobs import Chat, Embed, Job, Rerank
from inference.problems import JobError
from inference.upstream import shapes
from inference.upstream.errors import failure, unreadable
from inference.upstream.ordering import Ordering

LEAST_LOGPROB = -9999.0
# A service that ignores the token limit is cut off at these. Chunks and tokens do not match exactly.
MAX_CHUNKS, SPARE_CHUNKS, MAX_REPLY_BYTES = 500_000, 64, 32 * 2**20
ESTIMATED = "The outside service did not count the tokens, so these counts are estimates."
_LENGTH = ("length", "max_tokens", "model_length")
_FILTERED = ("content_filter", "safety", "recitation", "sensitive")
_BROKEN = ("error", "abort", "aborted", "cancelled", "insufficient_system_resource")


@dataclass
class _Choice:
    ordering: Ordering = field(default_factory=Ordering)
    steps: int = 0
    reason: str = ""  # As the service gave it.
    stop_string: str | None = None


class Reader:
    def __init__(self, job: Job) -> None:
        self.notes: list[str] = []
        self.chunks = 0  # That held anything of the reply.
        self.said_done = False
        self._job = job
        self._has_outputs = False
        self._model = job.model.name
        self._prompt_tokens = likely_prompt_tokens(job.input)
        self._is_pooled = isinstance(job.input, Embed | Rerank)
        self._choices = [] if self._is_pooled else [_Choice() for _ in range(job.choices)]
        self._most_chunks = min(MAX_CHUNKS, job.choices * (2 * (job.max_tokens or MAX_CHUNKS) + SPARE_CHUNKS))
        self._bytes = 0
        self._counts = shapes.TokenCounts()

    @property
    def is_finished(self) -> bool:
        return self._has_outputs if self._is_pooled else all(choice.reason for choice in self._choices)

    @property
    def is_overlong(self) -> bool:
        return self.chunks > self._most_chunks or self._bytes > MAX_REPLY_BYTES

    def begin(self) -> list[Event]:
        ticket = self._job.ticket
        return [Accepted(ticket, self._prompt_tokens, "", ""), Started(ticket, 0)]

    def count(self) -> list[Event]:
        """All the events of a job that only counts. The service is not asked, since it has no such route."""
        note = "This count is an estimate, since Russet has no tokenizer for an outside model."
        return [
            Accepted(self._job.ticket, self._prompt_tokens, "", "", notes=(note,)),
            Done(self._job.ticket),
        ]

    def read(self, chunk: shapes.Chunk) -> list[Event]:
        """Raises ValueError for an answer that makes no sense."""
        if chunk.usage:
            with suppress(msgspec.ValidationError):
                self._counts = msgspec.convert(chunk.usage, shapes.TokenCounts, strict=False)
        if self._is_pooled:
            return [self._outputs(chunk.data or chunk.results or [])]
        steps = [step for choice in chunk.choices or () for step in self._steps(choice)]
        return [self._estimate(), *steps] if steps else []

    def end(self) -> list[Event]:
        """Raises JobError unless the reply is whole."""
        if self.is_overlong:
            self.notes.append("The outside service wrote far past the token limit, and was cut off.")
        elif (
            self.said_done
            and self._choices
            and not self.is_finished
            and all(choice.steps for choice in self._choices)
        ):
            self.notes.append("The outside service ended its reply without giving a reason.")
        elif not self.is_finished:
            is_short = any(choice.reason for choice in self._choices) and self.said_done
            what = (
                "gave fewer choices than `n` asks for." if is_short else "stopped before the reply was whole."
            )
            raise failure("upstream_error", self._model, what)
        finishes = [self._finish(choice) for choice in self._choices]
        steps = [
            self._step(index, choice.ordering.take(is_last=True, is_cut=end.reason == "length"), finish=end)
            for index, (choice, end) in enumerate(zip(self._choices, finishes, strict=True))
        ]
        return [*steps, self._usage(), Done(self._job.ticket)]

    def fail(self, error: JobError) -> list[Event]:
        """What was held back still goes to the client. A request that got nothing is charged nothing."""
        ticket = self._job.ticket
        held = [
            (i, choice.ordering.take(is_last=True, is_cut=True)) for i, choice in enumerate(self._choices)
        ]
        steps = [self._step(index, parts) for index, parts in held if parts and self._choices[index].steps]
        has_begun = any(choice.steps for choice in self._choices)
        usage = self._usage() if has_begun else Usage(ticket, 0, 0, notes=tuple(self.notes))
        return [*steps, usage, Failed(ticket, error.problem)]

    def _steps(self, given: shapes.Choice) -> list[Step]:
        if not 0 <= (index := given.index or 0) < len(self._choices):
            raise ValueError("it holds a choice that was not asked for")
        choice, delta = self._choices[index], given.delta or given.message or shapes.Delta()
        texts = [part for part in _texts(delta, given.text) if part.text]
        for part in texts:
            choice.ordering.add_text(part)
        calls = delta.tool_calls or () if isinstance(self._job.input, Chat) else ()
        if added := "".join([*(part.text for part in texts), *map(choice.ordering.add_call, calls)]):
            self.chunks += 1
            self._bytes += len(added.encode())
        choice.reason = (given.finish_reason or choice.reason).lower()
        if given.stop_reason in self._job.stop:
            choice.stop_string = given.stop_reason
        parts = choice.ordering.take()
        if (
            given.logprobs
            and self._job.top_logprobs is not None
            and (logprobs := [*_logprobs(given.logprobs)])
        ):
            self.chunks += not added
            *first, last = logprobs
            return [*(self._step(index, [], each) for each in first), self._step(index, parts, last)]
        return [self._step(index, parts)] if parts else []

    def _step(
        self, index: int, parts: list[Part], logprob: Logprob | None = None, finish: Finish | None = None
    ) -> Step:
        choice = self._choices[index]
        choice.steps += 1
        raw = "".join(part.text for part in parts if isinstance(part, Content))
        raw = logprob.token.decode(errors="replace") if logprob else raw
        return Step(self._job.ticket, index, choice.steps - 1, NO_TOKEN, raw, tuple(parts), logprob, finish)

    def _finish(self, choice: _Choice) -> Finish:
        if choice.reason in _FILTERED:
            raise failure("content_filter", self._model, "stopped the reply with its content filter.")
        if choice.reason in _BROKEN:
            raise failure("upstream_error", self._model, f"gave up on the reply ({choice.reason}).")
        is_cut = choice.reason in _LENGTH or (self.is_overlong and not choice.reason)
        reason: FinishReason = "length" if is_cut else "tool_calls" if choice.ordering.has_calls else "stop"
        return Finish(reason, choice.stop_string)

    def _estimate(self) -> Usage:
        written = max(self.chunks, math.ceil(self._bytes / BYTES_PER_TOKEN))
        if self._job.max_tokens and self.chunks <= (most := self._job.choices * self._job.max_tokens):
            written = min(written, most)
        return Usage(self._job.ticket, self._prompt_tokens, written, notes=tuple(self.notes))

    def _usage(self) -> Usage:
        counts, guess = self._counts, self._estimate()
        prompt = counts.prompt_tokens or (counts.total_tokens if self._is_pooled else None)
        # Some services count as they go, so the last count of a cut stream may be behind.
        written = counts.completion_tokens if self.is_finished else None
        if prompt and written:  # Gemini and xAI charge for reasoning, but count it only in the total.
            written = max(written, (counts.total_tokens or 0) - prompt)
        is_counted = prompt and (written or not guess.completion_tokens)
        prompt = prompt or guess.prompt_tokens
        cached = (counts.prompt_tokens_details or shapes.Details()).cached_tokens
        return Usage(
            self._job.ticket,
            prompt,
            written or max(guess.completion_tokens, counts.completion_tokens or 0),
            min(cached or counts.prompt_cache_hit_tokens or 0, prompt),
            (counts.completion_tokens_details or shapes.Details()).reasoning_tokens,
            (*self.notes, *(() if is_counted else [ESTIMATED])),
        )

    def _outputs(self, items: list[shapes.Item]) -> Outputs:
        given = self._job.input
        assert isinstance(given, Embed | Rerank)
        values = [*map(_vector, items)] if isinstance(given, Embed) else _log_odds(items)
        outputs = [Output(at if x.index is None else x.index, values[at]) for at, x in enumerate(items)]
        if sorted(output.index for output in outputs) != list(range(len(given.texts))):
            raise unreadable(self._model, f"it has not one result for each of the {len(given.texts)} texts")
        width = (
            4 * given.dimensions if isinstance(given, Embed) and given.dimensions else len(outputs[0].values)
        )
        if any(len(output.values) != width for output in outputs):
            raise unreadable(self._model, f"its vectors do not all have {width // 4} dimensions")
        self._has_outputs = True
        return Outputs(self._job.ticket, tuple(outputs))


def _texts(delta: shapes.Delta, text: str | None) -> Iterator[Content | Reasoning]:
    yield Reasoning(delta.reasoning_content or delta.reasoning or "")
    for part in delta.content if isinstance(delta.content, list) else [shapes.ContentPart(delta.content)]:
        thoughts = part.thinking if isinstance(part.thinking, list) else [shapes.ContentPart(part.thinking)]
        yield Reasoning("".join(thought.text or "" for thought in thoughts))
        yield Content(part.text or "")
    yield Content(delta.refusal or ("" if delta.content else text) or "")


def _logprobs(given: shapes.Logprobs) -> Iterator[Logprob]:
    if given.content:
        yield from map(_logprob, given.content)
        return
    tops = given.top_logprobs or [None] * len(given.tokens or ())
    for token, logprob, top in zip(given.tokens or (), given.token_logprobs or (), tops, strict=False):
        others = [shapes.TokenLogprob(*pair) for pair in (top or {}).items()]
        yield _logprob(shapes.TokenLogprob(str(token), logprob, None, others))


def _logprob(entry: shapes.TokenLogprob) -> Logprob:
    token = bytes(entry.bytes) if entry.bytes else entry.token.encode()
    logprob = LEAST_LOGPROB if entry.logprob is None else entry.logprob
    return Logprob(token, logprob, tuple(map(_logprob, entry.top_logprobs or ())))


def _vector(item: shapes.Item) -> bytes:
    vector = item.embedding or b""
    values = vector if isinstance(vector, bytes) else struct.pack(f"<{len(vector)}f", *vector)
    if not values or len(values) % 4:
        raise ValueError("a result holds no vector")
    return values


def _log_odds(items: list[shapes.Item]) -> list[bytes]:
    """Most services give probabilities. llama.cpp gives log odds, a few of which lie between 0 and 1 too."""
    scores = [item.relevance_score for item in items if item.relevance_score is not None]
    if len(scores) < len(items):
        raise ValueError("a result holds no score")
    if all(0 <= score <= 1 for score in scores):
        scores = [math.log(max(score, 1e-30)) - math.log(max(1 - score, 1e-30)) for score in scores]
    return [struct.pack("<f", score) for score in scores]
