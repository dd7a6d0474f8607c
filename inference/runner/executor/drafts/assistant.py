"""Gemma 4's assistant, which has no KV of its own: its layers attend to the model's.

It guesses a token at a time, from the token before and the state before that, and always at the position of
the last token that the model has read. Sequences share each pass, except for its attention.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import RotatingKVCache

from inference.runner.cache import kv, quantized
from inference.runner.executor.drafts.network import Ask, Choose, DraftNetwork, DraftState, Target
from inference.runner.fusion.taps import intercept

Held = list[mx.array]  # Keys and values.


class Assistant(DraftNetwork):
    reads_model_cache = True

    def __init__(self, drafter: Any, target: Target) -> None:
        self.watched = (target.depth - 1,)
        self._drafter = drafter
        self._target = target
        for layer in drafter.model.layers:
            intercept(layer.self_attn, _attend_by_row)

    def new_cache(self) -> kv.Cache:
        return []

    def read(self, state: DraftState, count: int) -> None:
        for hidden in state.take(count)[1]:
            state.previous = hidden[-1:]

    def guess(self, asks: list[Ask], choose: Choose) -> list[mx.array]:
        """mlx-vlm's own loop reads a position back from the device, so this one calls its layers."""
        drafter, target = self._drafter, self._target
        for ask in asks:
            self.read(ask.state, ask.state.lag)
        shared = [_last_of_each_kind(ask.model_cache) for ask in asks]
        positions = [ask.state.length - 1 for ask in asks]
        states = target.norm(mx.stack([ask.state.previous for ask in asks]))
        steps = [mx.array([ask.token for ask in asks])]
        for ahead in range(asks[0].guesses):
            left = sum(ask.guesses > ahead for ask in asks)
            embedded = target.embed(steps[-1][:left, None]) * target.embed_scale
            hidden = drafter.pre_projection(mx.concatenate([embedded, states[:left]], axis=-1))
            for layer in drafter.model.layers:
                held = [each[layer.self_attn.is_sliding] for each in shared[:left]]
                hidden = layer(hidden, shared_kv=held, offset=positions[:left])[0]
            hidden = drafter.model.norm(hidden)
            states = drafter.post_projection(hidden)
            steps.append(choose(self._logits(hidden)[:, 0], ahead))
        return steps[1:]

    def _logits(self, hidden: mx.array) -> mx.array:
        drafter, table = self._drafter, self._drafter.model.embed_tokens
        logits: mx.array = (
            drafter.masked_embedding(hidden, table.weight)
            if drafter.masked_embedding
            else drafter.get("lm_head", table.as_linear)(hidden)
        )
        return logits


def _last_of_each_kind(cache: kv.Cache) -> dict[bool, Held]:
    """By whether it is a window. One that was last fed several tokens holds more than its width."""
    last = {isinstance(layer, RotatingKVCache): layer for layer in quantized.readable(cache)}
    return {
        is_window: [each[:, :, -layer.max_size :] if is_window else each for each in layer.keys_and_values()]
        for is_window, layer in last.items()
    }


def _attend_by_row(
    attend: Callable[..., Any], hidden: mx.array, *_: None, shared_kv: list[Held], offset: list[int]
) -> tuple[mx.array, None, None]:
    rows = zip(mx.split(hidden, len(offset)), shared_kv, offset, strict=True)
    return mx.concatenate([attend(row, shared_kv=held, offset=at)[0] for row, held, at in rows]), None, None
