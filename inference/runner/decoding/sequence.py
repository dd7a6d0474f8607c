"""One choice of one request, on its way from the queue to its last token."""

from itertools import count

import numpy as np
from msgspec.structs import replace

from inference.events import Logprob, Step
from inference.runner.cache.footprint import capacity
from inference.runner.decoding.drafts.predicted import Predicted
from inference.runner.decoding.request import Request
from inference.runner.decoding.sampling import Sampler
from inference.runner.decoding.transcript import Transcript
from inference.runner.prefixes.tree import Key

Scores = list[tuple[int, float]]  # Token ids with log probabilities: the chosen one, then the likeliest.
_ids = count()


class Sequence:
    def __init__(self, request: Request, choice: int, width: int) -> None:
        self.id = next(_ids)  # By which the executor knows it.
        self.request = request
        self.owner = request.job.owner
        self.prefix_scope = request.prefix_scope
        self.scope = f"{self.prefix_scope.holder}/{request.job.cache_scope}"  # Never shared with a team.
        self.flex = request.job.flex
        self.choice = choice
        self.generated = list(request.choices[choice])
        self.length = len(request.prompt.tokens) + len(self.generated)
        self.max_length = len(request.prompt.tokens) + request.max_tokens
        if self.generated:  # A gateway ends a reply by lowering its limit, and one more token then closes it.
            self.max_length = max(self.max_length, self.length + 1)
        self.kept_length = self.length  # Near which its KV was last offered to the prefix cache.
        self.limiting_bytes = 0  # The runner's ceiling, if that is what has set `max_length`.
        self._width = min(width, request.prompter.vocabulary_size)
        self.has_ended = False
        self.predicted: Predicted | None = None
        self._is_prepared = False

    def tokens(self) -> list[int]:
        return [*self.request.prompt.tokens, *self.generated]

    @property
    def room(self) -> int:
        """How many tokens may be fed after the last: within the reply's limit and its block of KV."""
        return 0 if self.has_ended else min(self.max_length - 1, capacity(self.length + 1)) - self.length

    @property
    def last_token(self) -> int:
        return (self.generated or self.request.prompt.tokens)[-1]

    @property
    def reusable(self) -> int:
        """How many of its tokens' KV may come from the prefix cache: all but any whose logits are needed."""
        return (self.request.scored if self.request.is_scoring else self.length) - 1

    def key(self) -> Key:
        """What the prefix cache knows its tokens by."""
        return np.concatenate([self.request.key, np.array(self.generated, np.int64)])

    def prepare(self) -> None:
        """Builds what is too large to hold while queued, and silently replays a lost attempt's tokens."""
        if self._is_prepared:
            return
        self._is_prepared = True
        self.sampler = Sampler(self.request, self.choice, self._width)
        self._transcript = Transcript(self.request, self.choice)
        if self.request.prediction:
            self.predicted = Predicted(self.request.prediction)
        for token in self.generated:
            if self.predicted:
                self.predicted.add(token)
            self._transcript.add(token, is_last=False)
            self.sampler.observe(token)
        self._steer()

    def add(self, token: int, scores: Scores | None, drafted: bool = False) -> Step:
        sampler = self.sampler
        if sampler.error:
            raise sampler.error
        position = len(self.generated)
        self.generated.append(token)
        self.length += 1
        raw, parts, finish = self._transcript.add(token, is_last=self.length >= self.max_length)
        if predicted := self.predicted:
            predicted.add(token)
            finish = finish and replace(
                finish,
                accepted_prediction_tokens=predicted.accepted,
                rejected_prediction_tokens=predicted.rejected,
            )
        if finish:
            self.has_ended = True
            if finish.reason == "length":
                finish = replace(finish, outgrown_bytes=self.limiting_bytes)
        elif sampler.needs_history:
            sampler.observe(token)
        if self._transcript.steers:
            self._steer()
        logprob = self.logprob(scores) if scores else None
        return Step(self.request.ticket, self.choice, position, token, raw, parts, logprob, finish, drafted)

    def logprob(self, scores: Scores) -> Logprob:
        chosen, *top = (Logprob(self.request.prompter.token_bytes(token), value) for token, value in scores)
        return Logprob(chosen.token, chosen.logprob, tuple(top))

    def _steer(self) -> None:
        self.sampler.imposed, self.sampler.may_end = self._transcript.imposed, self._transcript.may_end
