"""Picks the next token for a whole batch at once, each row by its own request's settings.

A row's token is argmax(logits + temperature * Gumbel noise), with noise keyed by seed, choice and position.
So it depends neither on batch-mates nor on earlier draws, and the rounding that differs between a prefill
and a decode step changes it only in a near tie. That is what lets a reply be replayed.
"""

import hashlib
import math
import sys
from functools import cached_property
from itertools import accumulate
from typing import Any, cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from inference.runner.decoding.penalties import Penalties
from inference.runner.decoding.request import Request, SamplingParams

LOWEST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks.


class Sampler:
    """One choice's part in sampling: its noise, and the logit changes that follow from its history."""

    def __init__(self, request: Request, choice: int, width: int) -> None:
        sampling = request.job.sampling
        self.params = request.params
        self.error: BaseException | None = None
        self.width = width
        digest = hashlib.blake2b(f"{sampling.seed}/{choice}".encode(), digest_size=8).digest()
        self._first_key = int.from_bytes(digest) >> 1  # Leaves room to add a position.
        self._constraint = request.prompt.constraint()
        self._penalties = None
        if sampling.presence_penalty or sampling.frequency_penalty or self.params.repetition_penalty != 1:
            self._penalties = Penalties(request, width)
        self._bias = None
        if biased := {token: bias for token, bias in sampling.logit_bias.items() if token < width}:
            self._bias = mx.zeros(width).at[mx.array(list(biased))].add(mx.array(list(biased.values())))
        self._eos_ids = [token for token in request.prompter.eos_ids if token < width]

        self.needs_history = self._penalties is not None or self._constraint is not None
        self.imposed: list[int] = []  # The next tokens, if a thinking budget is closing the reasoning.
        self.may_end = True
        self.reach = sys.maxsize  # How many of the latest draw's positions the grammar could be followed to.

    @property
    def adjusts(self) -> bool:
        return self.needs_history or self._bias is not None or bool(self.imposed) or not self.may_end

    def key(self, position: int) -> int:
        return self._first_key + position

    def observe(self, token: int) -> None:
        if self._constraint is not None:
            self._constraint.advance(token)
        if self._penalties is not None:
            self._penalties.observe(token)

    def forced(self) -> list[int]:
        """The next tokens, as far as a budget or a grammar leaves no choice."""
        return self.imposed or (self._constraint.forced() if self._constraint else [])

    def adjust(self, logits: mx.array, draft: list[int]) -> mx.array:
        """Takes the logits after the reply so far, and after each token of the draft."""
        if self._penalties is not None:
            logits = self._penalties.apply(logits, draft)
        if self._bias is not None:
            logits = logits + self._bias
        if self._constraint is None and not self.imposed:
            return logits if self.may_end else logits + self._without_eos
        try:
            return mx.where(_to_mlx(self._allowed(draft)), logits, -mx.inf)
        except BaseException as error:
            self.error = error  # Raising in mid-step would leave every other sequence's cache a token ahead.
            return logits

    @cached_property
    def _without_eos(self) -> mx.array:
        return mx.zeros(self.width).at[mx.array(self._eos_ids, mx.int32)].add(-mx.inf)

    def _allowed(self, draft: list[int]) -> NDArray[np.bool_]:
        """A grammar has the last word: it may refuse an imposed token, and may leave nothing but the end."""
        masks = np.ones((len(draft) + 1, self.width), np.bool_)
        if self._constraint:
            known = self._constraint.allowed_along(draft, self.width)
            masks[: len(known)], self.reach = known, len(known)
        for ahead, allowed in enumerate(masks):
            if ahead < len(self.imposed) and allowed[self.imposed[ahead]]:
                allowed[:] = np.arange(self.width) == self.imposed[ahead]
            elif not self.may_end and np.count_nonzero(allowed) > np.count_nonzero(allowed[self._eos_ids]):
                allowed[self._eos_ids] = False
        return masks


def sample(
    logits: mx.array, samplers: list[Sampler], positions: list[int], drafts: list[list[int]]
) -> mx.array:
    """A token for each row of logits. A sampler has one at its position, and one after each drafted token."""
    counts = [len(draft) + 1 for draft in drafts]
    if any(sampler.adjusts for sampler in samplers):
        parts = mx.split(logits, list(accumulate(counts[:-1]))) if len(counts) > 1 else [logits]
        logits = mx.concatenate(list(map(Sampler.adjust, samplers, parts, drafts)))
    if len(logits) > len(samplers):
        samplers = [each for each, count in zip(samplers, counts, strict=True) for _ in range(count)]
        positions = [
            each + ahead for each, count in zip(positions, counts, strict=True) for ahead in range(count)
        ]
    return draw(logits, samplers, positions)


def draw(logits: mx.array, samplers: list[Sampler], positions: list[int]) -> mx.array:
    """The same, with no penalty, bias or grammar."""
    rows = [row for row, sampler in enumerate(samplers) if sampler.params.temperature]
    if not rows:
        return mx.argmax(logits, axis=-1)
    params = [samplers[row].params for row in rows]
    keys = [samplers[row].key(positions[row]) for row in rows]
    if len(rows) == len(samplers):
        return _draw(logits, params, keys)
    tokens = mx.argmax(logits, axis=-1)
    tokens[mx.array(rows)] = _draw(logits[mx.array(rows)], params, keys)
    return tokens


def score(logits: mx.array, token: mx.array, alternatives: int) -> tuple[mx.array, mx.array]:
    """Token ids and the model's own log probabilities: of the token, then of the likeliest ones.

    It takes one position's logits and token, or a row of logits and a token for each of several.
    """
    ids = token[..., None]
    if count := min(alternatives, logits.shape[-1]):
        best = mx.argpartition(-logits, count - 1)[..., :count]
        order = mx.argsort(-mx.take_along_axis(logits, best, -1))
        ids = mx.concatenate([ids, mx.take_along_axis(best, order, -1)], axis=-1)
    logprobs = mx.take_along_axis(logits, ids, -1) - mx.logsumexp(logits, axis=-1, keepdims=True)
    return ids, mx.clip(mx.nan_to_num(logprobs, nan=LOWEST_LOGPROB), LOWEST_LOGPROB, 0)


def listed(ids: mx.array, logprobs: mx.array) -> list[list[tuple[int, float]]]:
    """The result of `score` for several positions, as pairs."""
    rows = zip(cast(list[list[int]], ids.tolist()), cast(list[list[float]], logprobs.tolist()), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


def _draw(logits: mx.array, params: list[SamplingParams], keys: list[int]) -> mx.array:
    scaled = logits / _column([each.temperature for each in params])
    if any(each.top_k or each.top_p < 1 for each in params):
        scaled = mx.where(scaled >= _lowest_kept(scaled, params), scaled, -mx.inf)
    if any(each.min_p for each in params):
        gaps = _column([math.log(min(each.min_p, 1)) if each.min_p > 0 else -math.inf for each in params])
        scaled = mx.where(scaled >= scaled.max(axis=-1, keepdims=True) + gaps, scaled, -mx.inf)
    key_pairs = mx.array(keys, mx.uint64).view(mx.uint32).reshape(-1, 2)
    noise = mx.vmap(lambda key: mx.random.gumbel(logits.shape[1:], key=key))(key_pairs)
    return mx.argmax(scaled + noise, axis=-1)


def _lowest_kept(scaled: mx.array, params: list[SamplingParams]) -> mx.array:
    """Each row's smallest logit that survives top-k and then top-p."""
    width = scaled.shape[-1]
    counts = [min(each.top_k or width, width) for each in params]
    most = max(counts)
    ranked = -mx.sort(-(scaled if most == width else mx.topk(scaled, most, axis=-1)), axis=-1)
    in_top_k = mx.arange(most) < mx.array(counts)[:, None]
    probabilities = mx.softmax(mx.where(in_top_k, ranked, -mx.inf), axis=-1)
    mass_before = mx.cumsum(probabilities, axis=-1, inclusive=False)
    # Rounding can carry the sum past 1, which must not cut a row that asks for everything.
    in_top_p = mass_before <= _column([max(each.top_p, 0) if each.top_p < 1 else math.inf for each in params])
    return mx.where(in_top_k & in_top_p, ranked, mx.inf).min(axis=-1, keepdims=True)


def _to_mlx(values: Any) -> mx.array:
    """MLX takes any NumPy array, though its type stubs say otherwise."""
    return mx.array(values)


def _column(values: list[float]) -> mx.array:
    return mx.array(values, mx.float32)[:, None]
