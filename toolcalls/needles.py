"""Searches text that is still growing for any of several strings.

A search has three answers: a needle is here, none is, or only more text can tell. The third is what lets a
caller release all the text before it and keep back only the tail. A regular expression skips to the next
character with which any needle starts, so ordinary text costs one scan.
"""

import bisect
import re
from collections.abc import Iterable
from functools import cache


class Needles:
    """Strings to search for. The earliest wins; of two that start together, the one listed first.

    `words` are further needles, of which there may be thousands. They rank last, and the shortest first.
    """

    def __init__(self, needles: Iterable[str], words: Iterable[str] = ()) -> None:
        self._words: list[str] = []
        for word in sorted(filter(None, words)):
            if not (self._words and word.startswith(self._words[-1])):  # Or else it could never win.
                self._words.append(word)
        self._longest_word = max(map(len, self._words), default=0)
        self._by_initial: dict[str, list[str]] = {word[0]: [] for word in self._words}
        for needle in filter(None, needles):
            self._by_initial.setdefault(needle[0], []).append(needle)
        initials = re.escape("".join(self._by_initial))
        self._next_initial = re.compile(f"[{initials}]" if initials else r"\A(?!)").search

    def find(self, text: str, start: int, final: bool) -> tuple[int, str]:
        """Where the first needle is, and which.

        With none, the index is where text that could still become one begins: the end, if `final`.
        """
        while initial := self._next_initial(text, start):
            index = initial.start()
            needle = self.at(text, index, final)
            if needle != "":
                return index, needle or ""
            start = index + 1
        return len(text), ""

    def at(self, text: str, index: int, final: bool) -> str | None:
        """Like `match`, for an index within the text."""
        needle = match(self._by_initial.get(text[index], ()), text, index, final)
        if needle != "" or not self._words:
            return needle
        # No word begins another, so only the two between which the text sorts can fit it.
        place = bisect.bisect(self._words, text[index : index + self._longest_word])
        return match(self._words[max(place - 1, 0) : place + 1], text, index, final)


@cache
def constant_needles(*needles: str) -> Needles:
    """Needles that are built once. For a format's markers, and not for anything from a request."""
    return Needles(needles)


def match(options: Iterable[str], text: str, index: int, final: bool) -> str | None:
    """The first option that stands at `index`, "" if none does, or None if only more text can tell."""
    available = len(text) - index
    for option in options:
        if len(option) > available:
            if not final and option.startswith(text[index:]):
                return None
        elif option and text.startswith(option, index):
            return option
    return ""
