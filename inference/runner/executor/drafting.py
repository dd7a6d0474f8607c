"""The KV of a draft network (draft_networks.py), and its guesses.

A draft's layers of a sequence's cache may lag behind the model's, since reading many tokens at once costs
little more than reading one. They catch up when the sequence is to get a draft, has fallen far behind, or is
kept. What a draft computes for its own guesses is dropped at once. Those that the model accepts are then read
like any other tokens, so the draft's KV never depends on what was guessed.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import mlx.core as mx

from inference.runner.cache import kv
from inference.runner.executor.draft_networks import DraftModel

LONGEST_SHARED_LAG = 16  # More tokens than this are read apart, where they cost no logits.
LONGEST_LAG = 64

# Takes logits, the ids of the sequences that they belong to, and how many guesses came before. Gives tokens.
Draw = Callable[[mx.array, list[int], int], mx.array]


@dataclass(eq=False, slots=True)
class DraftState:
    cache: kv.Cache
    length: int  # Of the tokens that it has caught up with.
    has_next: bool = False  # It has guessed from the token after those, and so has read that one too.
    # What the model has accepted since: the tokens, and their hidden states if the draft watches any.
    tokens: list[mx.array] = field(default_factory=list)
    hidden: list[mx.array] = field(default_factory=list)
    lag: int = 0


class Drafting:
    def __init__(self, model: DraftModel) -> None:
        self._model = model
        self._states: dict[int, DraftState] = {}

    def add(self, id: int, cache: kv.Cache, length: int) -> None:
        self._states[id] = DraftState(cache, length)

    def remove(self, id: int) -> None:
        del self._states[id]

    def follow(self, id: int, tokens: mx.array, hidden: mx.array | None) -> None:
        state = self._states[id]
        state.tokens.append(tokens.astype(mx.int32))
        state.hidden += [] if hidden is None else [hidden]
        state.lag += tokens.size

    def limit_lag(self) -> None:
        """One sequence at a time, so that those which began together do not hold up one step together."""
        state = max(self._states.values(), key=lambda state: state.lag, default=None)
        if state and state.lag >= LONGEST_LAG:
            self._catch_up(state, state.lag)

    def cache_at(self, id: int, length: int) -> kv.Cache:
        state = self._states[id]
        self._catch_up(state, length - state.length)
        return state.cache

    def guess(self, last_tokens: dict[int, int], lengths: dict[int, int], draw: Draw) -> dict[int, mx.array]:
        """A token at a time, for all sequences together. No pass waits for the one before."""
        ids = sorted(lengths, key=lambda id: -lengths[id])  # So sequences drop out from the end.
        model, states = self._model, [self._states[id] for id in ids]
        for state in states:
            if state.lag > LONGEST_SHARED_LAG:
                self._catch_up(state, state.lag)
        held = [state.length + state.has_next * bool(state.lag) for state in states]
        fed = [
            mx.concatenate([self._take(state, state.lag), mx.array([last_tokens[id]])])
            for id, state in zip(ids, states, strict=True)
        ]
        caches = [state.cache for state in states]
        outputs = model.step(mx.concatenate(fed), caches, held, [each.size for each in fed])
        steps = [draw(model.logits(outputs), ids, 0)]
        scratch = list(map(_scratch, caches))
        for ahead in range(1, lengths[ids[0]]):
            left = sum(lengths[id] > ahead for id in ids)
            for at in range(left):
                model.note_own(outputs[at : at + 1], scratch[at])
            held = [state.length + ahead for state in states[:left]]
            outputs = model.step(steps[-1][:left], scratch[:left], held, [1] * left)
            steps.append(draw(model.logits(outputs), ids[:left], ahead))
        for id, state in zip(ids, states, strict=True):
            state.has_next = True
            for layer in kv.layers(state.cache):
                if isinstance(layer, kv.FULL_ATTENTION):
                    layer.trim(lengths[id] - 1)
        return {id: mx.stack([step[at] for step in steps[: lengths[id]]]) for at, id in enumerate(ids)}

    def _catch_up(self, state: DraftState, count: int) -> None:
        if (tokens := self._take(state, count)).size:
            kv.resize(state.cache, state.length + 1)
            self._model.read(tokens, state.cache)
        kv.submit(kv.compact(state.cache))

    def _take(self, state: DraftState, count: int) -> mx.array:
        """Moves on by so many tokens. Notes their hidden states, and returns those still to be read."""
        if not count:
            return mx.zeros(0, mx.int32)
        tokens = mx.concatenate(state.tokens)
        state.lag, state.length = state.lag - count, state.length + count
        state.tokens = [tokens[count:]] if state.lag else []
        if state.hidden:
            hidden = mx.concatenate(state.hidden)
            self._model.note(hidden[:count], state.cache)
            state.hidden = [hidden[count:]] if state.lag else []
        first, state.has_next = int(state.has_next), False
        return tokens[first:count]


def _scratch(cache: kv.Cache) -> kv.Cache:
    """For guesses. Full attention is shared, and trimmed afterwards. Other layers are small, and copied."""
    layers = (
        each if isinstance(each, kv.FULL_ATTENTION) else copy.deepcopy(each) for each in kv.layers(cache)
    )
    return kv.replaced(cache, layers)
