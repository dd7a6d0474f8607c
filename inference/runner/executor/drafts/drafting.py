"""Keeps a draft network's KV in step with each sequence, and asks it for guesses.

A draft's layers of a sequence's cache may lag behind the model's, since reading many tokens at once costs
little more than reading one. They catch up when the sequence is to get a draft, has fallen far behind, or is
kept. What a draft computes for its own guesses is dropped at once. Those that the model accepts are then read
like any other tokens.
"""

from collections.abc import Callable

import mlx.core as mx

from inference.runner.cache import kv
from inference.runner.executor.drafts.network import Ask, DraftNetwork, DraftState

LONGEST_SHARED_LAG = 16  # More tokens than this are read apart, where they cost no logits.
LONGEST_LAG = 64

# Takes logits, the ids of the sequences that they belong to, and how many guesses came before. Gives tokens.
Draw = Callable[[mx.array, list[int], int], mx.array]


class Drafting:
    def __init__(self, network: DraftNetwork) -> None:
        self.network = network
        self._states: dict[int, DraftState] = {}

    def add(self, id: int, cache: kv.Cache, length: int) -> int:
        """Returns the length from which the model must go on, which may be one token less."""
        self._states[id] = self.network.resume(cache, length)
        return self._states[id].length

    def remove(self, id: int) -> None:
        del self._states[id]

    def follow(self, id: int, tokens: mx.array, hidden: mx.array | None) -> None:
        self._states[id].follow(tokens, hidden)

    def limit_lag(self) -> None:
        """One sequence at a time, so that those which began together do not hold up one step together."""
        state = max(self._states.values(), key=lambda state: state.lag, default=None)
        if state and state.lag >= LONGEST_LAG:
            self._catch_up(state, state.lag)

    def cache_at(self, id: int, length: int) -> kv.Cache:
        state = self._states[id]
        self._catch_up(state, length - state.length)
        return self.network.stored(state)

    def guess(
        self, last_tokens: dict[int, int], lengths: dict[int, int], caches: dict[int, kv.Cache], draw: Draw
    ) -> dict[int, mx.array]:
        """For all these sequences together. `caches` are the model's."""
        ids = sorted(lengths, key=lambda id: -lengths[id])
        asks = [Ask(self._states[id], last_tokens[id], lengths[id], caches[id]) for id in ids]
        for ask in asks:
            if ask.state.lag > LONGEST_SHARED_LAG:
                self._catch_up(ask.state, ask.state.lag)
        steps = self.network.guess(asks, lambda logits, ahead: draw(logits, ids[: len(logits)], ahead))
        return {id: mx.stack([step[at] for step in steps[: lengths[id]]]) for at, id in enumerate(ids)}

    def _catch_up(self, state: DraftState, count: int) -> None:
        if count:
            kv.resize(state.cache, state.length + count + 1)
            self.network.read(state, count)
        state.previous = mx.contiguous(state.previous)  # As a view, it would keep a whole chunk's alive.
        kv.submit(kv.compact(state.cache), state.previous)
