"""The two kinds of network that `--draft` names: a small model, and a head on the model itself.

Their cache layers follow the model's own in each sequence's cache. So whatever counts, pauses, keeps or
writes a sequence's KV does the same for a draft's, and a cached prefix need not be read again for it.
"""

from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, KVCache, make_prompt_cache

from inference.runner.batching.grouped import GroupedBatch
from inference.runner.batching.network import GroupedNetwork
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv
from inference.runner.models.head import Head


class DraftModel:
    """A small model. It needs only the tokens, and so has no use for hidden states."""

    watched: tuple[int, ...] = ()  # The model's layers whose outputs it needs.

    def __init__(self, grouped: GroupedNetwork) -> None:
        self._grouped = grouped
        self.network = grouped.network
        self.weights_bytes = kv.array_bytes(self.network.parameters())

    def warm_up(self, hidden: mx.array | None) -> kv.Cache:
        """Takes the model's hidden states for one token, and returns a cache that holds one."""
        cache = self.new_cache()
        if hidden is not None:
            self.note(hidden, cache)
        self.read(mx.array([0]), cache)
        mx.eval(kv.compact(cache))
        return cache

    def new_cache(self) -> kv.Cache:
        cache: kv.Cache = make_prompt_cache(self.network)
        return cache

    def note(self, hidden: mx.array, cache: kv.Cache) -> None:
        """Keeps the model's hidden states until the tokens that follow them are read."""

    def note_own(self, outputs: mx.array, cache: kv.Cache) -> None:
        """The same for its own outputs, which stand in for the model's after a guess."""

    def read(self, tokens: mx.array, cache: kv.Cache) -> None:
        """Evaluates nothing."""
        self.network(tokens[None], cache=cache)

    def step(
        self, tokens: mx.array, caches: list[kv.Cache], lengths: list[int], counts: list[int]
    ) -> mx.array:
        """Feeds each cache, which holds its length, its count of the tokens. Gives each one's last output."""
        return self._forward(caches, lengths, counts, tokens)

    def logits(self, outputs: mx.array) -> mx.array:
        return outputs

    def _forward(
        self, caches: list[kv.Cache], lengths: list[int], counts: list[int], *inputs: mx.array
    ) -> mx.array:
        feeds = dict(zip(map(Row, caches, lengths), map(Feed, counts), strict=True))
        batch = GroupedBatch(self._grouped, may_stack=False)  # A stack pays off only over many steps.
        outputs = batch.forward(feeds, *inputs).logits
        assert outputs is not None
        return outputs


class DraftHead(DraftModel):
    """Its KV for a token comes from that token and the state before it, so it depends on nothing later.

    The first token has zeros for that state. The last layer of its cache holds the states that it has yet to
    use: outside the batch, only that of the last token.
    """

    def __init__(self, head: Head, model: Any) -> None:
        language_model = getattr(model, "language_model", model)
        self._embeddings = language_model.model.embed_tokens
        self._norm = language_model.model.norm
        self._output = language_model.get("lm_head") or self._embeddings.as_linear
        self.network, self.watched = head, (len(model.layers) - 1,)
        cache = self.new_cache()
        self.read(mx.array([0]), cache)
        super().__init__(GroupedNetwork(head, kv.blank(cache[:-1])))

    def new_cache(self) -> kv.Cache:
        states = ArraysCache(1)
        states[0] = mx.zeros((1, self._norm.weight.size), self._norm.weight.dtype)
        return [*(KVCache() for _ in self.network.layers), states]

    def note(self, hidden: mx.array, cache: kv.Cache) -> None:
        self.note_own(self._norm(hidden), cache)

    def note_own(self, outputs: mx.array, cache: kv.Cache) -> None:
        cache[-1][0] = mx.concatenate([cache[-1][0], outputs])

    def read(self, tokens: mx.array, cache: kv.Cache) -> None:
        self.network(self._embeddings(tokens)[None], _take(cache, tokens.size)[None], cache[:-1])

    def step(
        self, tokens: mx.array, caches: list[kv.Cache], lengths: list[int], counts: list[int]
    ) -> mx.array:
        hidden = mx.concatenate(list(map(_take, caches, counts)))
        return self._forward(
            [cache[:-1] for cache in caches], lengths, counts, self._embeddings(tokens), hidden
        )

    def logits(self, outputs: mx.array) -> mx.array:
        logits: mx.array = self._output(outputs)
        return logits


def _take(cache: kv.Cache, count: int) -> mx.array:
    states: mx.array = cache[-1][0]
    cache[-1][0] = states[count:]
    return states[:count]
