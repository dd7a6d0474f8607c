"""Lowers the logits of tokens that a reply has already used."""

from functools import partial

import mlx.core as mx
import numpy as np

from inference.runner.decoding.request import Request


class Penalties:
    """Its arrays are as wide as the vocabulary, so they stay on the device, and get only new tokens."""

    def __init__(self, request: Request, width: int) -> None:
        sampling = request.job.sampling
        settings = request.params.repetition_penalty, sampling.frequency_penalty, sampling.presence_penalty
        self._settings = [mx.array(each, mx.float32) for each in settings]
        self._counts = mx.zeros(width)
        self._uncounted: list[int] = []
        # As in transformers, for which checkpoints tune it, the repetition penalty counts the prompt too.
        in_prompt = np.isin(np.arange(width), request.prompt.tokens)
        self._in_prompt = mx.array(in_prompt)  # type: ignore[arg-type]

    def observe(self, token: int) -> None:
        self._uncounted.append(token)

    def apply(self, logits: mx.array, draft: list[int]) -> mx.array:
        """Each row of logits after the first counts one more token of the draft."""
        if self._uncounted:
            self._counts, self._uncounted = self._counts.at[mx.array(self._uncounted)].add(1), []
        counts = self._counts
        if draft:
            drafted = mx.array([-1, *draft])[:, None] == mx.arange(counts.size)
            counts = counts + mx.cumsum(drafted.astype(counts.dtype), axis=0)
        penalised: mx.array = _penalise(logits, counts, self._in_prompt, *self._settings)
        return penalised


@partial(mx.compile, shapeless=True)
def _penalise(
    logits: mx.array,
    counts: mx.array,
    in_prompt: mx.array,
    repetition: mx.array,
    frequency: mx.array,
    presence: mx.array,
) -> mx.array:
    seen = counts > 0
    lowered = mx.where(logits > 0, logits / repetition, logits * repetition)
    return mx.where(in_prompt | seen, lowered, logits) - counts * frequency - seen * presence
