"""Turns a step's logits into tokens. Speculation is an equality test.

Noise is keyed by position, so a token is drawn at each drafted position just as it would be without a draft.
While it equals the draft, the next position's logits came from the right history, and its token counts too.

All of a step's tokens are drawn at once. A penalty or a grammar takes the draft for the history at each
position, which is right wherever that position counts. A thinking budget or `min_tokens` may change the rules
on the way. Accepting stops there, and the next step draws that token again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import mlx.core as mx

from inference.runner.decoding import sampling
from inference.runner.decoding.sequence import Scores, Sequence

Token = tuple[Sequence, int, Scores | None, bool]  # The last says that it was an accepted draft.


@dataclass(eq=False, slots=True)
class Part:
    """A sequence's part in a step: it is fed its last token, and then its draft."""

    sequence: Sequence
    first: int  # Its place among the step's logits, and later among the drawn tokens.
    draft: list[int] | mx.array = field(default_factory=list)  # An array until the device has made it.
    accepted: int = 0  # Of the tokens that were drawn, and so of those that were fed.

    @property
    def count(self) -> int:
        return len(self.draft) + 1


class Drawn:
    """Tokens that the device may still be computing. Their sequences must have had all earlier tokens."""

    def __init__(self, logits: mx.array, parts: list[Part]) -> None:
        if sum(part.count for part in parts) < len(logits):
            logits = logits[mx.array([part.first + ahead for part in parts for ahead in range(part.count)])]
        samplers = [part.sequence.sampler for part in parts]
        logits = logits[:, : samplers[0].width].astype(mx.float32)
        self._drafts: dict[Part, list[int]] = {}
        first = 0
        for part in parts:
            part.first, first = first, first + part.count
            self._drafts[part] = part.draft if isinstance(part.draft, list) else _listed(part.draft)
        positions = [len(part.sequence.generated) for part in parts]
        self.tokens = sampling.sample(logits, samplers, positions, list(self._drafts.values()))
        self.scores: dict[Part, tuple[mx.array, mx.array]] = {}  # For those that want log probabilities.
        for part in parts:
            if (alternatives := part.sequence.request.job.top_logprobs) is not None:
                own = slice(part.first, part.first + part.count)
                self.scores[part] = sampling.score(logits[own], self.tokens[own], alternatives)

    def accept(self, parts: Iterable[Part]) -> Iterator[Token]:
        """Waits for the device. The caller adds each token to its sequence before it asks for the next."""
        tokens = _listed(self.tokens)
        for part in parts:
            sequence, sampler, draft = part.sequence, part.sequence.sampler, self._drafts.get(part, [])
            imposed, may_end = sampler.imposed, sampler.may_end
            scores = sampling.listed(*self.scores[part]) if part in self.scores else None
            for ahead, token in enumerate(tokens[part.first : part.first + part.count]):
                if sequence.has_ended or ahead >= sampler.reach:
                    break
                if ahead and (sampler.imposed[:1], sampler.may_end) != (imposed[ahead : ahead + 1], may_end):
                    break
                is_drafted = ahead < len(draft) and token == draft[ahead]
                part.accepted += 1
                yield sequence, token, scores[ahead] if scores else None, is_drafted
                if not is_drafted:
                    break


def _listed(tokens: mx.array) -> list[int]:
    return cast(list[int], tokens.tolist())
