"""Drafts what followed the reply's last tokens before: in its prompt, in itself, or in an earlier reply.

Earlier replies are kept by cache scope, like prefixes. A draft shows in a reply's speed, so one from another
scope would tell what was written there.
"""

from collections.abc import Collection

from inference.runner.decoding.drafts.corpus import CONTEXT, GAP, Corpus
from inference.runner.decoding.drafts.drafter import Drafter
from inference.runner.decoding.drafts.follower import Follower
from inference.runner.decoding.sequence import Sequence

SCOPE_TOKENS = 2**14
ALL_TOKENS = 2**17
SHORTEST_KEPT = 8


class Replies:
    """Each scope's latest replies. The scope that has gone longest without one gives way."""

    def __init__(self) -> None:
        self.scopes: dict[str, Corpus] = {}
        self._tokens = 0

    def add(self, scope: str, tokens: list[int]) -> None:
        corpus = self._take(scope) if scope in self.scopes else Corpus()
        corpus.tokens.extend([*tokens, GAP])
        if len(corpus.tokens) > SCOPE_TOKENS:
            corpus = Corpus(corpus.tokens[-SCOPE_TOKENS // 2 :])
        self.scopes[scope] = corpus
        self._tokens += len(corpus.tokens)
        while self._tokens > ALL_TOKENS:
            self._take(next(iter(self.scopes)))

    def remove(self, holders: Collection[str]) -> None:
        for scope in [scope for scope in self.scopes if scope.partition("/")[0] in holders]:
            self._take(scope)

    def _take(self, scope: str) -> Corpus:
        corpus = self.scopes.pop(scope)
        self._tokens -= len(corpus.tokens)
        return corpus


class SuffixDrafter(Drafter):
    def __init__(self) -> None:
        self._replies = Replies()
        self._rows: dict[Sequence, tuple[Corpus, Follower]] = {}

    def chances(self, sequence: Sequence, most: int) -> list[float]:
        if sequence not in self._rows:
            prompt = sequence.request.prompt.tokens
            self._rows[sequence] = Corpus(prompt), Follower(sequence.generated, prompt)
        own, follower = self._rows[sequence]
        if missing := sequence.length + CONTEXT - len(own.tokens):
            own.tokens.extend(sequence.generated[-missing:])
        earlier = self._replies.scopes.get(sequence.scope)
        follower.catch_up(*([own, earlier] if earlier else [own]))
        return follower.chances(most)

    def draft(self, lengths: dict[Sequence, int]) -> list[list[int]]:
        return [self._rows[sequence][1].draft(length) for sequence, length in lengths.items()]

    def end_caches(self, holders: Collection[str]) -> None:
        self._replies.remove(holders)

    def forget(self, sequence: Sequence) -> None:
        self._rows.pop(sequence, None)
        if sequence.has_ended and len(sequence.generated) >= SHORTEST_KEPT:
            # With the prompt's end, by which a later reply finds how this one began.
            self._replies.add(sequence.scope, sequence.request.prompt.tokens[-CONTEXT:] + sequence.generated)
