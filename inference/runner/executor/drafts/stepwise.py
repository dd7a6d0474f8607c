"""Draft networks that guess a token at a time: a small model, and heads on the model's hidden states.

No pass waits for the one before. All sequences share each pass, if the network can run by group.
"""

import copy
from abc import abstractmethod
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, KVCache, make_prompt_cache

from inference.runner.batching.grouped import GroupedBatch
from inference.runner.batching.network import GroupedNetwork
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv
from inference.runner.executor import trials
from inference.runner.executor.drafts.network import (
    Ask,
    Choose,
    DraftNetwork,
    DraftState,
    ReducedVocabulary,
    Target,
)

Inputs = list[mx.array]  # Tokens, and for a head the state before each.


class Stepwise(DraftNetwork):
    def guess(self, asks: list[Ask], choose: Choose) -> list[mx.array]:
        states = [ask.state for ask in asks]
        held = [state.length + state.has_next for state in states]
        unread = [self._unread(ask.state, ask.state.lag, [mx.array([ask.token])]) for ask in asks]
        feeds = [Feed(each[0].size) for each in unread]
        inputs = [mx.concatenate(list(each)) for each in zip(*unread, strict=True)]
        outputs = self._step([state.cache for state in states], held, feeds, inputs)
        steps = [choose(self._logits(outputs), 0)]
        scratch = [_scratch(state.cache) for state in states]
        for ahead in range(1, asks[0].guesses):
            left = sum(ask.guesses > ahead for ask in asks)
            held = [state.length + ahead for state in states[:left]]
            # A head's own output stands in for the model's state after a guess.
            inputs = [each[:left] for each in (steps[-1], outputs)[: len(inputs)]]
            outputs = self._step(scratch[:left], held, [Feed()] * left, inputs)
            steps.append(choose(self._logits(outputs), ahead))
        for ask in asks:
            for layer in kv.layers(ask.state.cache):
                if isinstance(layer, kv.FULL_ATTENTION):
                    layer.trim(ask.guesses - 1)
        return steps

    def _unread(self, state: DraftState, count: int, latest: list[mx.array]) -> Inputs:
        """Moves on by so many tokens. Returns those of them, and of `latest`, that the cache lacks."""
        first, state.has_next = int(state.has_next), bool(latest)
        tokens, hidden = state.take(count)
        inputs = [mx.concatenate(tokens + latest), *self._states(state, hidden)]
        return [each[first : count + len(latest)] for each in inputs]

    def _states(self, state: DraftState, hidden: list[mx.array]) -> Inputs:
        return []

    def _logits(self, outputs: mx.array) -> mx.array:
        return outputs

    @abstractmethod
    def _step(self, caches: list[kv.Cache], held: list[int], feeds: list[Feed], inputs: Inputs) -> mx.array:
        """Feeds each cache, which holds so many tokens, its part of the inputs. Gives its last output."""


class SmallModel(Stepwise):
    def __init__(self, grouped: GroupedNetwork) -> None:
        self._grouped = grouped

    def new_cache(self) -> kv.Cache:
        cache: kv.Cache = make_prompt_cache(self._grouped.network)
        return cache

    def read(self, state: DraftState, count: int) -> None:
        if (tokens := self._unread(state, count, [])[0]).size:
            self._grouped.network(tokens[None], cache=state.cache)

    def _step(self, caches: list[kv.Cache], held: list[int], feeds: list[Feed], inputs: Inputs) -> mx.array:
        return _shared_pass(self._grouped, caches, held, feeds, inputs)


class Head(Stepwise):
    """Its KV for a token comes from that token and the model's state before it. The first token has none.

    To go on from a cached prefix, it needs the state after the prefix's last token. Where the model's cache
    can be cut at any token, the model reads that token again, and so the cache still can. Any other model's
    is kept in snapshots, and the state goes with them as one more layer.
    """

    def __init__(self, network: Any, target: Target, width: int, *, can_trim: bool) -> None:
        """`network` takes embeddings, states of this width and a cache, and gives states."""
        self.watched = self.watched or (target.depth - 1,)
        self._network = network
        self._target = target
        self._keeps_state = not can_trim
        embedded = self._embed(mx.array([0]))
        self._no_state = self._prepare(mx.zeros((1, width * len(self.watched)), embedded.dtype))
        cache = [KVCache() for _ in range(network.attention_layers)]
        network(embedded[None], self._no_state[None], cache)
        self._blank = kv.blank(cache)
        self._grouped: GroupedNetwork | None = GroupedNetwork(network, self._blank)
        caches = [self.resume(self.new_cache(), 0).cache for _ in range(2)]
        inputs = [mx.array([0] * 3), mx.repeat(self._no_state, 3, axis=0)]
        trial = partial(self._step, caches, [1, 1], [Feed(2), Feed()], inputs)
        if not trials.succeeds(trial, "run its head for several rows at once"):
            self._grouped = None

    def new_cache(self) -> kv.Cache:
        return self._with_state(kv.blank(self._blank), self._no_state)

    def resume(self, cache: kv.Cache, length: int) -> DraftState:
        layers = cache[: len(self._blank)]
        if length and self._keeps_state:
            return DraftState(layers, length, previous=cache[-1][0])
        if not length:
            kv.resize(layers, 1)
            for layer in layers:
                layer.offset = 1
        return DraftState(layers, max(length - 1, 0), has_next=True, previous=self._no_state)

    def stored(self, state: DraftState) -> kv.Cache:
        return self._with_state(kv.restore(state.cache, 1) if state.has_next else state.cache, state.previous)

    def read(self, state: DraftState, count: int) -> None:
        tokens, states = self._unread(state, count, [])
        if tokens.size:
            self._alone(state.cache, self._embed(tokens), states)

    def _embed(self, tokens: mx.array) -> mx.array:
        return self._target.embed(tokens)

    def _prepare(self, hidden: mx.array) -> mx.array:
        return self._target.norm(hidden)

    def _logits(self, outputs: mx.array) -> mx.array:
        return self._target.logits(outputs)

    def _states(self, state: DraftState, hidden: list[mx.array]) -> Inputs:
        states = mx.concatenate([state.previous, *map(self._prepare, hidden)])
        state.previous = states[-1:]
        return [states]

    def _step(self, caches: list[kv.Cache], held: list[int], feeds: list[Feed], inputs: Inputs) -> mx.array:
        embedded, states = self._embed(inputs[0]), inputs[1]
        for cache, length, feed in zip(caches, held, feeds, strict=True):
            kv.resize(cache, length + feed.count)
        if self._grouped:
            views = [list(map(WithoutFirst, cache)) for cache in caches]
            return _shared_pass(self._grouped, views, [each - 1 for each in held], feeds, [embedded, states])
        outputs, end = [], 0
        for cache, feed in zip(caches, feeds, strict=True):
            span = slice(end, end := end + feed.count)
            outputs.append(self._alone(cache, embedded[span], states[span])[-1:])
        return mx.concatenate(outputs)

    def _alone(self, cache: kv.Cache, embedded: mx.array, states: mx.array) -> mx.array:
        outputs: mx.array = self._network(embedded[None], states[None], list(map(WithoutFirst, cache)))
        return outputs[0]

    def _with_state(self, layers: kv.Cache, state: mx.array) -> kv.Cache:
        last = ArraysCache(1)
        last[0] = state
        return [*layers, last] if self._keeps_state else layers


class Eagle(Head):
    """EAGLE-3 reads three of the model's layers, and has an output layer of its own."""

    def __init__(self, network: Any, target: Target, width: int, *, can_trim: bool) -> None:
        self._drafter = drafter = network.drafter
        self.watched = tuple(drafter.config.capture_layer_ids)
        self._reduced = (
            None if drafter.d2t is None else ReducedVocabulary(drafter.d2t, drafter.target_vocab_size)
        )
        super().__init__(network, target, width, can_trim=can_trim)

    def _embed(self, tokens: mx.array) -> mx.array:
        return (self._drafter.embed_tokens or self._target.embed)(tokens)

    def _prepare(self, hidden: mx.array) -> mx.array:
        drafter = self._drafter
        state: mx.array = drafter.fc(drafter.input_norm(hidden) if drafter.input_norm else hidden)
        return state

    def _logits(self, outputs: mx.array) -> mx.array:
        drafter = self._drafter
        logits: mx.array = (drafter.lm_head or drafter.embed_tokens.as_linear)(drafter.norm(outputs))
        return self._reduced.widen(logits) if self._reduced else logits


class WithoutFirst:
    """A head's cache layer, as the head sees it.

    The prefix cache needs a slot for every token, so the first token has one too, and nothing attends to it.
    """

    make_mask = KVCache.make_mask

    def __init__(self, layer: KVCache) -> None:
        self._layer = layer

    @property
    def offset(self) -> int:
        return int(self._layer.offset) - 1

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        keys, values = self._layer.update_and_fetch(keys, values)
        return keys[:, :, 1:], values[:, :, 1:]


def _shared_pass(
    network: GroupedNetwork, caches: list[Any], held: list[int], feeds: list[Feed], inputs: Inputs
) -> mx.array:
    batch = GroupedBatch(network, may_stack=False)  # A stack pays off only over many steps.
    outputs = batch.forward(dict(zip(map(Row, caches, held), feeds, strict=True)), *inputs).logits
    assert outputs is not None
    return outputs


def _scratch(cache: kv.Cache) -> kv.Cache:
    """For guesses. Full attention is shared, and trimmed afterwards. Other layers are small, and copied."""
    layers = (
        each if isinstance(each, kv.FULL_ATTENTION) else copy.deepcopy(each) for each in kv.layers(cache)
    )
    return kv.replaced(cache, layers)
