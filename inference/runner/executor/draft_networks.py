"""The two kinds of network that `--draft` names: a small model, and a head on the model itself.

Their cache layers follow the model's own in each sequence's cache. So whatever counts, pauses, keeps or
writes a sequence's KV does the same for a draft's, and a cached prefix need not be read again for it.
"""

from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import ArraysCache, KVCache, make_prompt_cache

from inference.runner.batching import attention
from inference.runner.batching.grouped import GroupedCache
from inference.runner.cache import kv
from inference.runner.models.head import Head


class DraftModel:
    """A small model. It needs only the tokens, and so has no use for hidden states."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self.weights_bytes = kv.array_bytes(network.parameters())

    def warm_up(self) -> kv.Cache:
        """Call right after the model has been fed one token. Returns a cache that holds one."""
        cache = self.new_cache()
        self.follow([0], cache)
        self.blank = kv.blank(cache)
        return cache

    def new_cache(self) -> kv.Cache:
        cache: kv.Cache = make_prompt_cache(self.network)
        return cache

    def follow(self, tokens: list[int], cache: kv.Cache) -> None:
        """Reads the chunk of prompt that the model has just read."""
        if (hidden := self.model_states()) is not None:
            self.note(hidden, cache)
        self.read(mx.array(tokens), cache)
        kv.evaluate(cache)

    def model_states(self) -> mx.array | None:
        """The model's last hidden state for each token of its latest pass, if the draft needs them."""
        return None

    def note(self, hidden: mx.array, cache: kv.Cache) -> None:
        """Keeps hidden states until the tokens that follow them are read."""

    def read(self, tokens: mx.array, cache: kv.Cache) -> None:
        """Evaluates nothing."""
        self.network(tokens[None], cache=cache)

    def step(
        self, tokens: mx.array, caches: list[kv.Cache], lengths: list[int], counts: list[int]
    ) -> mx.array:
        """Feeds each cache, which holds its length, its count of the tokens. Gives each one's last output."""
        return _last_outputs(self.network, self.blank, tokens, caches, lengths, counts)

    def logits(self, outputs: mx.array) -> mx.array:
        return outputs


class DraftHead(DraftModel):
    """Its KV for a token comes from that token and the state before it, so it depends on nothing later.

    The first token has zeros for that state. The last layer of its cache holds the states that it has yet to
    use: outside the batch, only that of the last token.
    """

    def __init__(self, head: Head, model: Any) -> None:
        super().__init__(head)
        attention.install(head)
        language_model = getattr(model, "language_model", model)
        self._embeddings = language_model.model.embed_tokens
        self._output = language_model.get("lm_head") or self._embeddings.as_linear
        self._tap = language_model.model.norm = Tap(language_model.model.norm)

    def new_cache(self) -> kv.Cache:
        states, norm = ArraysCache(1), self._tap.module.weight
        states[0] = mx.zeros((1, norm.size), norm.dtype)
        return [*(KVCache() for _ in self.network.layers), states]

    def model_states(self) -> mx.array:
        hidden = self._tap.outputs.pop()
        return hidden.reshape(-1, hidden.shape[-1])

    def note(self, hidden: mx.array, cache: kv.Cache) -> None:
        cache[-1][0] = mx.concatenate([cache[-1][0], hidden])

    def read(self, tokens: mx.array, cache: kv.Cache) -> None:
        self.network(self._embeddings(tokens)[None], _take(cache, tokens.size)[None], cache[:-1])

    def step(
        self, tokens: mx.array, caches: list[kv.Cache], lengths: list[int], counts: list[int]
    ) -> mx.array:
        hidden = mx.concatenate(list(map(_take, caches, counts)))

        def network(places: mx.array, cache: kv.Cache) -> Any:
            return self.network(self._embeddings(tokens[places]), hidden[places], cache)

        # The batch may reorder what it is fed, so it is fed each token's place.
        attending = [cache[:-1] for cache in caches]
        return _last_outputs(network, self.blank[:-1], mx.arange(tokens.size), attending, lengths, counts)

    def logits(self, outputs: mx.array) -> mx.array:
        logits: mx.array = self._output(outputs)
        return logits


class Tap(Module):
    """Stands in for a module, and keeps its latest output."""

    def __init__(self, module: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.module = module
        self.outputs: deque[mx.array] = deque(maxlen=1)  # A list would count among the parameters.

    def __call__(self, inputs: mx.array) -> mx.array:
        self.outputs.append(self.module(inputs))
        return self.outputs[0]


def _take(cache: kv.Cache, count: int) -> mx.array:
    states: mx.array = cache[-1][0]
    cache[-1][0] = states[count:]
    return states[:count]


def _last_outputs(
    network: Callable[..., mx.array],
    blank: kv.Cache,
    tokens: mx.array,
    caches: list[kv.Cache],
    lengths: list[int],
    counts: list[int],
) -> mx.array:
    batch = GroupedCache(network, blank, may_stack=False)  # A stack pays off only over many steps.
    batch.add(caches, lengths)
    return batch.forward(tokens, counts)[mx.array(list(accumulate(counts))) - 1]
