"""A job that has been checked, with everything settled that the checkpoint has a say in."""

import math
import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inference.jobs import Job, PrefixScope, Progress, Sampling
from inference.problems import JobError
from inference.runner.adapters.scope import scope_for
from inference.runner.models.checkpoint import Checkpoint

if TYPE_CHECKING:
    from inference.runner.prompts import Prompt, Prompter

GREEDY_BELOW = 1e-5  # Dividing by a smaller temperature could overflow.


class SamplingParams(NamedTuple):
    """The sampling settings that a checkpoint may have defaults for. These defaults change nothing."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0


class Request:
    def __init__(self, job: Job, checkpoint: Checkpoint, prompter: "Prompter") -> None:
        _check_logit_bias(job.sampling.logit_bias, prompter.vocabulary_size)
        self.job = job
        self.ticket = job.ticket
        self.prefix_scope = scope_for(
            job.prefix_scope or PrefixScope(job.cache_scope), checkpoint.shared_adapter
        )
        self.prompter = prompter
        self.prompt = prompter.prepare(job, checkpoint.context_length)
        self.key = _key(self.prompt)
        self.params = _params(job.sampling, checkpoint.sampling_defaults)
        room = checkpoint.context_length - len(self.prompt.tokens)
        self.max_tokens = room if job.max_tokens is None else min(job.max_tokens, room)
        self.prediction = prompter.prediction(job.prediction, checkpoint.context_length)
        self.started = False
        progress = job.delivered or [Progress((), finished=False)] * job.choices
        # The unfinished choices, each with the tokens that the client already has.
        self.choices = {index: each.tokens for index, each in enumerate(progress) if not each.finished}
        if job.max_tokens == 0:
            self.choices = {0: ()}  # One reading of the prompt serves them all.
        # How many of the prompt's tokens need no score, or have been given one.
        self.scored = max(job.scored, 1) if job.scores_prompt else len(self.prompt.tokens)

    @property
    def is_scoring(self) -> bool:
        return self.scored < len(self.prompt.tokens)


def _key(prompt: "Prompt") -> NDArray[np.int64]:
    """What the prefix cache knows a prompt by.

    A picture's tokens are the same for any picture of its size. So its digest stands in their place, as
    negative numbers, which no token can match.
    """
    key = np.array(prompt.tokens, np.int64)
    for shown in prompt.pictures:
        numbers = [-1 - (word >> 1) for word in struct.unpack("<4Q", shown.digest)]
        key[shown.start : shown.end] = np.resize(numbers, shown.end - shown.start)
    return key


def _params(sampling: Sampling, defaults: dict[str, float]) -> SamplingParams:
    def setting(name: str) -> float:
        asked: float | None = getattr(sampling, name)
        neutral: float = SamplingParams._field_defaults[name]
        return defaults.get(name, neutral) if asked is None else asked

    temperature = setting("temperature")
    repetition_penalty = setting("repetition_penalty") or 1.0
    if temperature < GREEDY_BELOW:
        return SamplingParams(temperature=0.0, repetition_penalty=repetition_penalty)
    top_k = max(int(setting("top_k")), 0)
    return SamplingParams(temperature, setting("top_p"), top_k, setting("min_p"), repetition_penalty)


def _check_logit_bias(logit_bias: dict[int, float], vocabulary_size: int) -> None:
    for token, bias in logit_bias.items():
        if not 0 <= token < vocabulary_size or not math.isfinite(bias):
            message = (
                f"logit_bias gives token {token} the bias {bias}. Use this model's token ids, "
                f"from 0 to {vocabulary_size - 1}, and finite biases."
            )
            raise JobError("invalid_request", message, "logit_bias")
