"""Draft networks that guess a whole block of tokens in one pass: DFlash, DFlash 2 and DSpark.

Their KV for a token comes from the model's hidden states for it alone. A block is the latest token and then
placeholders, which attend to that KV and to each other, and leave no KV behind. It is always of one size,
since each guess depends on how many placeholders follow it.

mlx-vlm's class computes everything. Only its attention is tapped, to run for each sequence on that
sequence's cache, so that the rest of a pass is shared.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import KVCache

from inference.runner import internals
from inference.runner.cache import kv
from inference.runner.executor.drafts.network import (
    Ask,
    Choose,
    DraftNetwork,
    DraftState,
    ReducedVocabulary,
    Target,
)
from inference.runner.fusion.taps import intercept


class Blocks(DraftNetwork):
    guesses_at_once = True

    def __init__(self, drafter: Any, target: Target) -> None:
        config = drafter.config
        self.watched = tuple(config.target_layer_ids)
        self.longest = (config.runtime_block_size or config.block_size) - 1
        self._drafter = drafter
        offsets = drafter.get("d2t")
        self._reduced = None if offsets is None else ReducedVocabulary(offsets, config.vocab_size)
        # The sizes have been compared already, and the verifier does its own rolling back.
        drafter.validate_target_compatibility = lambda model: None
        drafter.bind(
            SimpleNamespace(embed_tokens=target.embed, embed_scale=target.embed_scale, lm_head=target.logits)
        )
        internals.project_context_by_layer(drafter)
        # A window's layer keeps KV for every token, or a cached prefix could no longer be cut at any of them.
        drafter.prefill_context_limit = None
        self._windows = []
        for attention in (layer.self_attn for layer in drafter.layers):
            self._windows.append(config.draft_window_size or (attention.sliding_window or 1) - 1)
            attention.is_sliding = False
            intercept(attention, _attend_by_row)

    def new_cache(self) -> kv.Cache:
        return [KVCache() for _ in self._windows]

    def read(self, state: DraftState, count: int) -> None:
        """The block's part of this pass is never evaluated."""
        self._run([state], [count], [0], 1, lambda logits: logits.argmax(axis=-1))

    def guess(self, asks: list[Ask], choose: Choose) -> list[mx.array]:
        steps: list[mx.array] = []

        def sample(logits: mx.array) -> mx.array:
            """DFlash calls it once for the whole block, and DSpark for one token after another."""
            for each in [logits] if logits.ndim == 2 else logits.swapaxes(0, 1):
                if len(steps) < asks[0].guesses:
                    steps.append(choose(self._reduced.widen(each) if self._reduced else each, len(steps)))
            return self._reduced.narrow(steps[-1]) if self._reduced else steps[-1]

        states = [ask.state for ask in asks]
        lags, tokens = [state.lag for state in states], [ask.token for ask in asks]
        for state in states:
            kv.resize(state.cache, state.length + state.lag + 1)
        block = self._run(states, lags, tokens, self.longest, sample)
        return steps or list(block.T)  # DFlash 2 picks its own path through the block, with no noise.

    def _run(
        self,
        states: list[DraftState],
        counts: list[int],
        tokens: list[int],
        guesses: int,
        sample: Callable[[mx.array], mx.array],
    ) -> mx.array:
        hidden: list[mx.array] = []
        contexts: list[list[Context]] = [[] for _ in self._windows]
        end = 0
        for state, count in zip(states, counts, strict=True):
            # mlx-vlm's attention needs some new token. With none, it gets the last again, and writes nothing.
            hidden += state.take(count)[1] or [state.previous]
            state.previous = hidden[-1][-1:]
            span = slice(end, end := end + max(count, 1))
            for each, layer, window in zip(contexts, state.cache, self._windows, strict=True):
                each.append(Context(layer, span, window, is_new=bool(count)))
        block: mx.array = self._drafter.draft_block(
            mx.array(tokens), mx.concatenate(hidden)[None], contexts, guesses + 1, sample
        )
        return block


class Context:
    """Stands for one sequence's cache in one layer, for one pass."""

    def __init__(self, layer: KVCache, span: slice, window: int, *, is_new: bool) -> None:
        self.span = span  # Which of the pass's hidden states are this sequence's.
        self.offset = layer.offset - (not is_new)
        self._layer = layer
        self._window = window  # 0 for full attention.
        self._is_new = is_new

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> list[mx.array]:
        held = self._layer.update_and_fetch(keys, values) if self._is_new else self._layer.keys_and_values()
        return [each[:, :, -self._window :] for each in held]


def _attend_by_row(
    attend: Callable[..., mx.array],
    blocks: mx.array,
    hidden: mx.array,
    rope: Any,
    contexts: list[Context],
    _: None,
) -> mx.array:
    return mx.concatenate(
        [attend(blocks[at : at + 1], hidden[:, each.span], rope, each) for at, each in enumerate(contexts)]
    )
