"""What the executor asks of a draft network, whatever its kind.

A draft's cache layers follow the model's own in each sequence's cache. So whatever counts, pauses, keeps or
writes a sequence's KV does the same for a draft's, and a cached prefix need not be read again for it. For
that to hold, a draft's KV for a token depends on no later token, and on nothing that was only guessed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx

from inference.runner.cache import kv

# Takes logits for the first so many sequences, and how many guesses came before. Gives a token for each.
Choose = Callable[[mx.array, int], mx.array]


@dataclass(eq=False, slots=True)
class DraftState:
    """One sequence, as a draft network knows it."""

    cache: kv.Cache
    length: int  # Of the tokens that it has caught up with.
    has_next: bool = False  # Its cache already holds the token after those.
    previous: mx.array = field(default_factory=lambda: mx.zeros(0))  # Its input from the last of those.
    # What the model has accepted since: the tokens, and their hidden states if the draft watches any.
    tokens: list[mx.array] = field(default_factory=list)
    hidden: list[mx.array] = field(default_factory=list)
    lag: int = 0

    def follow(self, tokens: mx.array, hidden: mx.array | None) -> None:
        self.tokens.append(tokens.astype(mx.int32))
        self.hidden += [] if hidden is None else [hidden]
        self.lag += tokens.size

    def take(self, count: int) -> tuple[list[mx.array], list[mx.array]]:
        """Moves on by so many tokens. Returns them and their hidden states, as lists to be concatenated."""
        self.lag, self.length = self.lag - count, self.length + count
        taken = []
        for parts in (self.tokens, self.hidden):
            whole = [mx.concatenate(parts)] if parts else []
            taken.append([each[:count] for each in whole])
            parts[:] = [each[count:] for each in whole if self.lag]
        return taken[0], taken[1]


class Ask(NamedTuple):
    """One sequence's part in a guess."""

    state: DraftState
    token: int  # Its latest, which the model has not been fed yet.
    guesses: int
    model_cache: kv.Cache


class DraftNetwork(ABC):
    watched: tuple[int, ...] = ()  # The model's layers whose outputs it reads.
    longest = 12  # The most tokens that it guesses at a time.
    guesses_at_once = False  # One pass gives all of its guesses.
    reads_model_cache = False

    @abstractmethod
    def new_cache(self) -> kv.Cache: ...

    def resume(self, cache: kv.Cache, length: int) -> DraftState:
        """From a cache of so many tokens. The model reads again any that the state's length leaves out."""
        return DraftState(cache, length)

    def stored(self, state: DraftState) -> kv.Cache:
        """The layers to keep with the model's, for the state's length."""
        return state.cache

    @abstractmethod
    def read(self, state: DraftState, count: int) -> None:
        """Catches up with so many tokens, and at least one. Evaluates nothing."""

    @abstractmethod
    def guess(self, asks: list[Ask], choose: Choose) -> list[mx.array]:
        """Catches up, and gives the first guesses of all, then the second, and so on. Waits for nothing.

        Those that want the most come first, so that a later step may leave out the last sequences.
        """

    def warm_up(self, model_cache: kv.Cache, hidden: mx.array | None) -> kv.Cache:
        """Takes what the model made of two tokens. Tries a guess, and returns a cache with its shapes."""
        state = self.resume(self.new_cache(), 0)
        state.follow(mx.array([0, 0]), hidden)
        self.read(state, 1)
        ask = Ask(state, 0, min(2, self.longest), model_cache)
        mx.eval(self.guess([ask], lambda logits, _: logits.argmax(axis=-1)))
        cache = self.stored(state)
        mx.eval(kv.compact(cache))
        return cache


class Target:
    """The parts of a model that a draft borrows. As functions, they do not count among its weights."""

    def __init__(self, network: Any) -> None:
        language_model = getattr(network, "language_model", network)
        body = language_model.get("model") or language_model["backbone"]
        table = body.get("embed_tokens") or body.get("embeddings") or body["word_embeddings"]
        self.depth = len(network.layers)
        self.embed: Callable[[mx.array], mx.array] = table.__call__
        self.embed_scale: float = getattr(body, "embed_scale", 1.0)
        self.norm: Callable[[mx.array], mx.array] = (body.get("norm") or body["norm_f"]).__call__
        output = language_model.get("lm_head")
        self.logits: Callable[[mx.array], mx.array] = output.__call__ if output else table.as_linear


class ReducedVocabulary:
    """Some drafts score only the commonest tokens. Noise and grammars go by the model's own ids."""

    def __init__(self, offsets: mx.array, width: int) -> None:
        """`offsets` has the distance from each of the draft's ids to the model's."""
        own = mx.arange(offsets.size)
        self._places = mx.full(width, offsets.size, mx.int32)
        self._places[own + offsets] = own
        self._size = offsets.size
        mx.eval(self._places)

    def widen(self, logits: mx.array) -> mx.array:
        return mx.pad(logits, [(0, 0), (0, 1)], constant_values=-mx.inf)[:, self._places]

    def narrow(self, tokens: mx.array) -> mx.array:
        """A grammar may have forced a token that the draft lacks. Any id then serves."""
        return self._places[tokens] % self._size
