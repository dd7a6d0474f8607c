"""Chooses which chunks of which prompts the next step reads, so that running replies keep moving.

A chunk shares the step's pass over the weights, and a prompt's last chunk gives its first token. Some chunks
need the network's ordinary pass instead, and are read at once, apart: those up to a prompt's last picture,
those that are scored, and those that the model cannot share (`Model.longest_shared_chunk`).

Owners take turns, and a step reads about one chunk's worth of time in all. An owner who has only just come
need not wait for a whole round, but newcomers go first only in every second step, so that they starve nobody.
A prompt sits out its turns while a colleague's, which shares its cache, is reading a long beginning of both.
"""

import bisect
import time
from dataclasses import dataclass, field
from operator import attrgetter

from inference.events import PromptScores
from inference.runner.batching.rows import Feed
from inference.runner.cache.footprint import KV_BLOCK
from inference.runner.decoding import scoring
from inference.runner.decoding.pace import CPU, GPU, Pace, Rate
from inference.runner.decoding.sequence import Sequence
from inference.runner.executor.executor import Executor, Step
from inference.runner.models.weights import on_cpu
from inference.runner.prefixes.tree import Key, common_length

SHORT_PROMPT = 64  # So few tokens are read whole.
# Rows that join a stack together cost it one copy, so a burst of small prompts should join as one. They count
# for less against a step's time, while nobody else would have to wait for that step.
BURST_DISCOUNT = 6
WORTH_SHARING = 16  # A prompt waits a step for another that is reading so many tokens that it needs too.
WORTH_FOLLOWING = 512  # For so many, it waits until a colleague's prompt has read them all.


@dataclass(eq=False, slots=True)
class PromptState:
    sequence: Sequence
    due: int  # Short prompts come first, but cannot overtake a long one for ever.
    tokens: list[int]
    key: Key
    stops: list[int] = field(default_factory=list)  # Ascending lengths at which its KV is kept.
    pace: Pace | None = None  # Once the executor has given it KV.
    cached: int = 0
    done: int = 0
    leader: "tuple[PromptState, int] | None" = None  # With how many tokens they share.

    @property
    def is_restored(self) -> bool:
        return self.pace is not None


@dataclass(frozen=True, slots=True)
class Chunk:
    prompt: PromptState
    start: int
    count: int
    marks: tuple[int, ...]  # After so many of its tokens, the KV is kept.
    is_full: bool  # It has the size that the prompt's pace asked for.

    @property
    def sequence(self) -> Sequence:
        return self.prompt.sequence

    @property
    def tokens(self) -> list[int]:
        return self.prompt.tokens[self.start : self.start + self.count]

    @property
    def is_last(self) -> bool:
        return self.start + self.count == len(self.prompt.tokens)

    @property
    def feed(self) -> Feed:
        return Feed(self.count, int(self.is_last), self.marks)


class Prefill:
    def __init__(self, executor: Executor) -> None:
        self.chunks: list[Chunk] = []  # For the next step.
        self.reads_apart = False  # Whether the latest chunk was read so, as the next probably will be.
        self._executor = executor
        self._owners: dict[str, list[PromptState]] = {}  # In the order of their turns, and each by `due`.
        self._last_owner: str | None = None
        self._unread: dict[str, None] = {}  # Owners who have had no turn since they came, in that order.
        self._may_jump = False  # Whether they go first in this step.
        self._tokens_read = 0
        self.rate = Rate()
        self._device = (CPU if on_cpu() else GPU).in_stages(executor.stages)
        self._limits = self._device.sole
        self._budget = 0.0  # In chunks.

    def __bool__(self) -> bool:
        return bool(self._owners)

    def add(self, sequence: Sequence, paused: PromptState | None = None) -> None:
        prompt = paused or PromptState(sequence, 0, sequence.tokens(), sequence.key())
        prompt.leader = None if paused else self._choose_leader(prompt)
        prompt.due = self._tokens_read + sequence.length
        if sequence.owner not in self._owners:
            self._unread[sequence.owner] = None
        bisect.insort(self._owners.setdefault(sequence.owner, []), prompt, key=attrgetter("due"))

    def remove(self, sequences: list[Sequence]) -> dict[Sequence, PromptState]:
        """Removes those that are here."""
        self.chunks = [chunk for chunk in self.chunks if chunk.sequence not in sequences]
        return self._unlist(sequences)

    def begin_step(self, *, shared: bool, flex: bool) -> None:
        device = self._device
        self._limits = device.flex if flex else device.shared if shared else device.sole
        self._budget = 1.0
        self._may_jump = bool(self._unread) and not self._may_jump

    def take_chunks(self) -> list[Chunk]:
        chunks, self.chunks = self.chunks, []
        return chunks

    def next(self) -> PromptState | None:
        """The prompt to read, while the step has time. Whoever was read last goes behind all the others."""
        if self._budget <= 0:
            return None
        if self._last_owner in self._owners:
            self._owners[self._last_owner] = self._owners.pop(self._last_owner)
        owners = [*(self._unread if self._may_jump else ()), *self._owners]
        prompts = (each for owner in owners for each in self._owners[owner])
        free = (each for each in prompts if not self._is_following(each))
        return next((each for each in free if not any(_awaits(each, chunk) for chunk in self.chunks)), None)

    def restore(self, prompt: PromptState) -> None:
        """Starts from the longest cached prefix. This is left until now: a sibling may have just read it."""
        sequence = prompt.sequence
        cached = self._executor.restore(sequence.id, len(prompt.tokens), sequence.request.prompt.pictures)
        prompt.cached = prompt.done = cached
        # A hit must still read the last token, for its logits.
        last = len(prompt.tokens) - 1
        wanted = self._executor.stops(sequence.id).union(prompt.stops)
        prompt.stops, prompt.leader = [*sorted(each for each in wanted if each < last), last], None
        prompt.pace = Pace(self.rate.token_seconds(cached))

    def read(self, prompt: PromptState) -> PromptScores | None:
        """Reads a chunk apart or adds one to `chunks`, or leaves the prompt for the next step."""
        assert prompt.pace
        request, total = prompt.sequence.request, len(prompt.tokens)
        fitting = max(self._executor.longest_chunk(prompt.done), self._limits.fewest)
        size = min(prompt.pace.chunk(self._limits), fitting)
        if request.is_scoring:
            size = min(size, scoring.longest_chunk(self._executor.model.width))
        is_short = total - 1 - prompt.done <= SHORT_PROMPT
        count = total - prompt.done if is_short else min(size, total - prompt.done)
        is_burst = is_short and total <= KV_BLOCK and self._limits is self._device.sole
        self._budget -= count / size / (BURST_DISCOUNT if is_burst else 1)
        if self._budget < 0 and self.chunks:
            return None  # Those chunks bring first tokens, which should not wait for a longer pass.
        self._last_owner, scores = prompt.sequence.owner, None
        self._unread.pop(self._last_owner, None)
        self.reads_apart = prompt.done < total - 1 and self._must_read_apart(prompt, count)
        if self.reads_apart:
            scores = self._read_apart(prompt, min(prompt.done + count, total - 1), size)
            if prompt.done < total - 1:
                return scores
            count = 1  # The last token is always read by the step, which samples from it.
        if request.max_tokens:
            self.chunks.append(self._advance(prompt, count, size))
            if prompt.done == total:
                self._unlist([prompt.sequence])
        return scores

    def keep(self, chunks: list[Chunk], step: Step | None) -> None:
        """Offers the prefix cache what these chunks have read."""
        for chunk in chunks:
            sequence = chunk.sequence
            for mark in chunk.marks:
                self._executor.keep(
                    sequence.id, sequence.prefix_scope, chunk.prompt.key[: chunk.start + mark], step
                )

    def record(self, chunks: list[Chunk], seconds: float) -> None:
        """The time of the pass that read these chunks."""
        chunk = max(chunks, key=lambda chunk: chunk.count)
        if chunk.is_full and chunk.prompt.pace and len(chunks) == 1:
            chunk.prompt.pace.record(chunk.count, seconds)
        self.rate.record(sum(each.count for each in chunks), chunk.start, seconds, is_large=chunk.is_full)

    def _choose_leader(self, prompt: PromptState) -> tuple[PromptState, int] | None:
        """One owner's prompts need no leader, since they are read one after another anyway."""
        sequence = prompt.sequence
        firsts = (prompts[0] for owner, prompts in self._owners.items() if owner != sequence.owner)
        for other in firsts:
            if other.sequence.prefix_scope == sequence.prefix_scope:
                shared = common_length(prompt.key[: sequence.reusable], other.key[:-1])
                if shared >= other.done + WORTH_FOLLOWING and other.key[shared - 1] >= 0:  # Not in a picture.
                    other.stops = sorted({*other.stops, shared})
                    return other, shared
        return None

    def _is_following(self, prompt: PromptState) -> bool:
        if not prompt.leader:
            return False
        leader, shared = prompt.leader
        return leader.done < shared and self._owners.get(leader.sequence.owner, [])[:1] == [leader]

    def _unlist(self, sequences: list[Sequence]) -> dict[Sequence, PromptState]:
        removed: dict[Sequence, PromptState] = {}
        for owner in self._owners.keys() & {sequence.owner for sequence in sequences}:
            removed |= {each.sequence: each for each in self._owners[owner] if each.sequence in sequences}
            self._owners[owner] = [each for each in self._owners[owner] if each.sequence not in removed]
            if not self._owners[owner]:
                del self._owners[owner]
                self._unread.pop(owner, None)
        return removed

    def _must_read_apart(self, prompt: PromptState, count: int) -> bool:
        request = prompt.sequence.request
        if request.is_scoring or not request.max_tokens or count > self._executor.model.longest_shared_chunk:
            return True
        return any(prompt.done < shown.end for shown in request.prompt.pictures)

    def _read_apart(self, prompt: PromptState, end: int, size: int) -> PromptScores | None:
        sequence, start, began = prompt.sequence, prompt.done, time.perf_counter()
        stop = next(each for each in prompt.stops if each > start)
        length, logits = self._executor.read(
            sequence.id, prompt.tokens, min(end, stop), scored=sequence.request.is_scoring
        )
        if length == start:
            self._budget = 0
            return None
        chunk = self._advance(prompt, length - start, size)
        scores = scoring.score(sequence, start, logits) if logits is not None else None
        self.record([chunk], time.perf_counter() - began)
        self.keep([chunk], None)
        return scores

    def _advance(self, prompt: PromptState, count: int, size: int) -> Chunk:
        start, prompt.done = prompt.done, prompt.done + count
        self._tokens_read += count
        marks = tuple(each - start for each in prompt.stops if start < each <= prompt.done)
        return Chunk(prompt, start, count, marks, count == size)


def _awaits(prompt: PromptState, chunk: Chunk) -> bool:
    """Whether the prompt must be left out of the step that reads this chunk."""
    other = chunk.prompt
    if prompt.is_restored or prompt.sequence.prefix_scope != other.sequence.prefix_scope:
        return prompt is other
    if not chunk.marks:
        return False
    shared = min(other.cached + WORTH_SHARING, max(len(prompt.key), len(other.key)))
    return common_length(prompt.key[:shared], other.key) == shared
