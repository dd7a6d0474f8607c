"""Turns the logits of a step with drafts into tokens. Speculation is an equality test.

Noise is keyed by position, so a token is drawn at each drafted position just as it would be without a draft.
While it equals the draft, the next position's logits came from the right history, and its token counts too.

A sampler that adjusts logits, for a penalty or a grammar, must have seen each token before the next is drawn.
So tokens are drawn in rounds: such a row gets one in each, and every other row gets all of its own in the
first. No sampler ever sees a token that is taken back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import cast

import mlx.core as mx

from inference.runner.decoding import sampling
from inference.runner.decoding.row import Row, Token, listed


@dataclass(eq=False, slots=True)
class Run:
    """A row that was fed its last token and then its draft, which may be empty."""

    row: Row
    draft: list[int]
    first: int  # Its place among the step's logits.
    kept: int = 0  # Tokens drawn so far, and so how many of those fed are right.
    is_open: bool = True

    @property
    def count(self) -> int:
        return len(self.draft) + 1


def verify(logits: mx.array, runs: list[Run]) -> Iterator[Token]:
    """The caller adds each token to its sequence before it asks for the next."""
    while runs := [run for run in runs if run.is_open]:
        counts = [1 if run.row.sequence.sampler.adjusts else run.count - run.kept for run in runs]
        draws = [(run, ahead) for run, count in zip(runs, counts, strict=True) for ahead in range(count)]
        places = [run.first + run.kept + ahead for run, ahead in draws]
        drawn = sampling.sample(
            logits if len(places) == len(logits) else logits[mx.array(places)],
            [run.row.sequence.sampler for run, _ in draws],
            [run.row.position + ahead for run, ahead in draws],
        )
        tokens = iter(cast(list[int], drawn.tolist()))
        for run, count in zip(runs, counts, strict=True):
            yield from _accept(run, list(islice(tokens, count)), logits)


def _accept(run: Run, tokens: list[int], logits: mx.array) -> Iterator[Token]:
    row, sequence = run.row, run.row.sequence
    alternatives = sequence.request.job.top_logprobs
    for token in tokens:
        scores = None
        if alternatives is not None:
            scores = listed(*sampling.score(logits[run.first + run.kept], mx.array(token), alternatives))
        is_drafted = run.kept < len(run.draft) and token == run.draft[run.kept]
        run.kept += 1
        row.cached += 1
        row.tokens.append(token)
        yield sequence, token, scores, is_drafted
        run.is_open = is_drafted and not sequence.has_ended
        if not run.is_open or sequence.sampler.adjusts:  # This token may have made it begin to.
            return
