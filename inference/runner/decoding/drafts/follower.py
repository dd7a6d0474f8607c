"""Keeps a reply's place in the texts that it may be copying.

While the reply goes on as the text does, the place moves with it. When they part, the follower looks for the
reply's last tokens: just past where it left off, as an edit is usually small, and then everywhere. It scores
its own guesses against what the model wrote, so it learns how good they are without any being checked.
"""

from itertools import cycle, islice
from typing import NamedTuple

from inference.runner.decoding.drafts.acceptance import Acceptance
from inference.runner.decoding.drafts.corpus import CONTEXT, GAP, Corpus, hashes

TRUSTED = 8  # A streak this long shows that the text is being copied.
NEARBY = 24  # How far past the end of one the copying may take up again, to count as an edit.
NEARBY_BONUS = 3  # A match there is as good as one this much longer elsewhere.
LONGEST_EDIT = 24
LONGEST_SCORED = 64  # Of the tokens that came since the last look.


class Place(NamedTuple):
    corpus: Corpus
    at: int  # Of the next token.
    streak: int


class Follower:
    def __init__(self, reply: list[int], before: list[int], start: Corpus | None = None) -> None:
        """`reply` is read as it grows. It follows `before`, and is expected to begin as `start` does."""
        self.place = Place(start, CONTEXT, TRUSTED) if start else None
        self._reply = reply
        self._before = ([GAP] * CONTEXT + before[-CONTEXT:])[-CONTEXT:]
        self._seen = 0
        self._left: Place | None = None  # Where the latest trusted streak ended,
        self._left_at = 0  # and the reply's length then.
        self._acceptance = Acceptance()

    def catch_up(self, *corpora: Corpus) -> None:
        new, self._seen = self._reply[self._seen :], len(self._reply)
        if self.place and new:
            corpus, at, streak = self.place
            guessed = corpus.tokens[at : at + len(new)]
            right = next((i for i, guess in enumerate(guessed) if guess != new[i]), len(guessed))
            self._acceptance.record(streak, min(right, LONGEST_SCORED), then_wrong=right < len(guessed))
            self.place = Place(corpus, at + right, streak + right)
            if right < len(new):
                if self.place.streak >= TRUSTED:
                    self._left, self._left_at = self.place, self._seen - len(new) + right
                self.place = None
        if not self.place or self.place.streak < TRUSTED:
            self.place = self._find(corpora)

    def chances(self, most: int) -> list[float]:
        if not self.place:
            return []
        corpus, at, streak = self.place
        if GAP in (ahead := corpus.tokens[at : at + most]):
            most = ahead.index(GAP)
        return self._acceptance.chances(streak, most if ahead else 0)

    def draft(self, length: int) -> list[int]:
        """A text that ends without a gap is the reply itself, which is then going round in a loop."""
        assert self.place
        corpus, at, _ = self.place
        return list(islice(cycle(corpus.tokens[at : at + length]), length))

    def _find(self, corpora: tuple[Corpus, ...]) -> Place | None:
        tail = (self._before + self._reply[-CONTEXT:])[-CONTEXT:]
        found = [self.place] if self.place else []
        if self._left and self._seen - self._left_at <= LONGEST_EDIT:
            corpus, start, _ = self._left
            for at, token in enumerate(corpus.tokens[start : start + NEARBY], start + 1):
                if token == tail[-1]:
                    found.append(Place(corpus, at, corpus.shared(at, tail) + NEARBY_BONUS))
        phrases = hashes(tail)
        for corpus in corpora:
            found += [
                Place(corpus, at, corpus.shared(at, tail)) for at in dict.fromkeys(corpus.places(phrases))
            ]
        best = max(found, key=lambda place: place.streak, default=None)
        return best if best and best.streak else None
