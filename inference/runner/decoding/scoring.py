"""A prompt's own log probabilities, which evaluations ask for.

They come from the logits that prefill otherwise never computes, a chunk at a time. The prefix cache holds no
logits, so a prompt is read from its first token that has no score yet.
"""

import mlx.core as mx

from inference.events import PromptScores
from inference.runner.decoding import sampling
from inference.runner.decoding.sequence import Sequence

MAX_LOGITS = 2**25  # Of one chunk: 128 MiB as float32.


def longest_chunk(width: int) -> int:
    return max(MAX_LOGITS // width, 1)


def score(sequence: Sequence, start: int, logits: mx.array) -> PromptScores | None:
    """Takes the logits of the tokens from `start` on. Another choice may have scored some of them."""
    request, position = sequence.request, sequence.request.scored
    tokens = request.prompt.tokens[position : start + len(logits) + 1]
    if not tokens:
        return None
    rows = logits[position - start - 1 :][: len(tokens), : sequence.sampler.width].astype(mx.float32)
    listed = sampling.listed(*sampling.score(rows, mx.array(tokens), request.job.top_logprobs or 0))
    request.scored += len(tokens)
    return PromptScores(request.ticket, position, tuple(map(sequence.logprob, listed)))
