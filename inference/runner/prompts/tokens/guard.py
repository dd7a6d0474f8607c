"""Keeps control tokens that a client typed from being read as control tokens.

A typed one gets a separator after its first character. Neither the template nor the tokenizer then
recognises it, and the tokenizer drops the separator, so the model reads the same characters as plain text.
Text without control tokens is left as it is.
"""

import itertools
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

# Digits pass unchanged through any template filter, and no client's text holds these by chance.
SEPARATOR = str(10**30 + secrets.randbelow(10**30))
_WINDOW = 100_000  # A search holds the GIL, so none covers more characters than this.


class Guard:
    def __init__(self, control_tokens: Iterable[str]) -> None:
        tokens = sorted(token for token in control_tokens if len(token) > 1)
        self._reach = max(map(len, tokens), default=1)
        self._token = re.compile(_prefix_tree(tokens) if tokens else "(?!)")

    def text(self, text: str) -> str:
        if len(text) <= _WINDOW and not self._token.search(text):
            return text
        edges = [0, *(found.start() + 1 for found in self._tokens_in(text)), len(text)]
        return SEPARATOR.join(text[start:end] for start, end in itertools.pairwise(edges))

    def data(self, value: Any) -> Any:
        """Guards every string of a JSON value, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value

    def seams(self, texts: Sequence[str]) -> list[str]:
        """Guards tokens that would form if a template wrote these texts with nothing between them."""
        guarded, tail = [], ""
        for text in texts:
            core = text.strip()  # Templates may trim.
            joined = tail + core[: self._reach]
            if self._token.search(joined) and any(
                found.start() < len(tail) < found.end() for found in self._tokens_in(joined)
            ):
                text, tail = text.replace(core[0], SEPARATOR + core[0], 1), ""
            guarded.append(text)
            tail = (tail + core[-self._reach :])[-self._reach :]
        return guarded

    def _tokens_in(self, text: str) -> Iterator[re.Match[str]]:
        for position in range(0, len(text), _WINDOW):
            end = position + _WINDOW
            while (found := self._token.search(text, position, end + self._reach)) and found.start() < end:
                yield found
                position = found.start() + 1  # Tokens may overlap.


def unguard(text: str) -> str:
    return text.replace(SEPARATOR, "")


def _prefix_tree(words: list[str]) -> str:
    """A pattern for the sorted words that stays fast when there are thousands of them."""
    if not words[0]:
        return ""
    branches = [
        re.escape(letter) + _prefix_tree([word[1:] for word in group])
        for letter, group in itertools.groupby(words, key=lambda word: word[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
