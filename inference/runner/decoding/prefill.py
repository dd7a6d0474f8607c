"""Reads prompts into caches, a chunk at a time, so that running replies keep moving.

Each prompt is read by itself. mlx-lm would read them in lockstep, padded to the longest, so that a
short prompt paid for another user's long one.
"""

import time
from dataclasses import dataclass, field
from functools import partial

from inference.events import PromptScores
from inference.runner.cache import kv
from inference.runner.decoding import scoring
from inference.runner.decoding.pace import CPU, GPU, Pace
from inference.runner.decoding.sequence import Sequence, SequenceKV
from inference.runner.executor.model import Model
from inference.runner.models.weights import on_cpu
from inference.runner.prefixes.store import PrefixCache
from inference.runner.vision.reader import PictureReader

# Rows that join a stack together cost it one copy, so a burst of short prompts should join as one.
# They are read whole, and count for less against the budget.
SHORT_PROMPT = 64
SHORT_PROMPT_DISCOUNT = 6


@dataclass(eq=False, slots=True)
class PromptState:
    sequence: Sequence
    due: int  # Short prompts come first, but cannot overtake a long one for ever.
    tokens: list[int]  # All but the last, which the first decode step reads.
    pace: Pace
    cache: kv.Cache = field(default_factory=list)
    done: int = 0
    pictures: PictureReader | None = None
    scores: PromptScores | None = None  # From the last chunk, if the job asks for them.

    @property
    def is_complete(self) -> bool:
        return self.done == len(self.tokens)


class Prefill:
    def __init__(self, model: Model, prefixes: PrefixCache[Sequence]) -> None:
        self._model = model
        self._prefixes = prefixes
        self._owners: dict[str, list[PromptState]] = {}  # In the order of their turns.
        self._last_owner: str | None = None
        self._tokens_read = 0
        self._token_seconds = 1 / 64  # What a new prompt starts from. Cautious, until measured.
        self._device = CPU if on_cpu() else GPU
        self._limits = self._device.sole

    def __bool__(self) -> bool:
        return bool(self._owners)

    def add(self, sequence: Sequence, computed: SequenceKV | None = None) -> None:
        """With what it had `computed` when it was paused, it carries on from there."""
        due = self._tokens_read + sequence.length
        prompt = PromptState(sequence, due, sequence.tokens()[:-1], Pace(self._token_seconds))
        if (shown := sequence.request.prompt.pictures) and self._model.encoder:
            prompt.pictures = PictureReader(self._model.network, self._model.encoder, shown)
        if computed:
            prompt.cache, prompt.done = computed.cache, len(computed.tokens)
        self._owners.setdefault(sequence.owner, []).append(prompt)

    def remove(self, sequences: list[Sequence]) -> list[SequenceKV]:
        """Removes those that are here."""
        computed = []
        for owner in self._owners.keys() & {sequence.owner for sequence in sequences}:
            for prompt in [each for each in self._owners[owner] if each.sequence in sequences]:
                self._owners[owner].remove(prompt)
                kv.resize(prompt.cache, prompt.done + 1)  # Gives back the room for what was not read.
                computed.append(SequenceKV(prompt.sequence, prompt.tokens[: prompt.done], prompt.cache))
            if not self._owners[owner]:
                del self._owners[owner]
        return computed

    def budget(self, *, shared: bool, flex: bool = False) -> float:
        """Begins a turn, and returns how many chunks it may read before the loop does anything else."""
        device = self._device
        self._limits = device.flex if flex else device.shared if shared else device.sole
        return 1.0

    def next(self) -> PromptState:
        """Owners take turns. Whoever had the last one goes behind all who have come since."""
        if self._last_owner in self._owners:
            self._owners[self._last_owner] = self._owners.pop(self._last_owner)
        owner = self._last_owner = next(iter(self._owners))
        return min(self._owners[owner], key=lambda prompt: prompt.due)

    def begin(self, prompt: PromptState) -> None:
        """Starts from the longest cached prefix. This is left until now: a sibling may have just read it."""
        prompt.cache, prompt.done = self._prefixes.find(prompt.sequence)
        prompt.pace = Pace(self._token_seconds)

    def read(self, prompt: PromptState, budget: float) -> float:
        """Reads one chunk, and returns how much of the budget that took."""
        request, pictures = prompt.sequence.request, prompt.pictures
        if pictures and pictures.must_encode(prompt.done):
            pictures.encode(prompt.done)
            return budget
        # A cache that cannot be trimmed serves a later prompt only from a point where it was saved.
        stops = () if self._model.can_always_trim else request.prompt.boundaries
        stop = min((each for each in stops if prompt.done < each < len(prompt.tokens)), default=None)
        stop = stop or len(prompt.tokens)
        size = prompt.pace.chunk(self._limits)
        if request.is_scoring:
            size = min(size, scoring.longest_chunk(self._model.width))
        is_short = len(prompt.tokens) - prompt.done <= SHORT_PROMPT
        end = stop if is_short else min(prompt.done + size, stop)
        chunk = prompt.tokens[prompt.done : pictures.chunk_end(prompt.done, end) if pictures else end]
        if not chunk:
            return 0
        # Allocated once, with room for the first decode step. A snapshot must not hold room for what follows.
        kv.resize(prompt.cache, stop + 1, like=self._model.blank)
        began = time.perf_counter()
        read = partial(pictures.read, prompt.done) if pictures else self._model.read
        own, drafts = self._model.split(prompt.cache)
        logits = read(chunk, own)
        if self._model.draft:
            self._model.draft.follow(chunk, drafts)
        prompt.scores = scoring.score(prompt.sequence, prompt.done, logits) if request.is_scoring else None
        seconds = time.perf_counter() - began
        if len(chunk) == size:
            prompt.pace.record(size, seconds)
        if 2 * len(chunk) >= size or seconds / len(chunk) < self._token_seconds:
            self._token_seconds = seconds / len(chunk)  # A small chunk's time is mostly overhead.
        self._tokens_read += len(chunk)
        prompt.done += len(chunk)
        if prompt.done == stop:
            key = prompt.sequence.key(prompt.tokens[:stop])
            self._prefixes.keep(prompt.sequence.scope, key, prompt.cache)
        return len(chunk) / size / (SHORT_PROMPT_DISCOUNT if is_short else 1)
