"""Keeps control tokens that a client typed from being read as control tokens.

A typed one gets a separator after its first character. Neither the template nor the tokenizer then
recognises it, and the tokenizer drops the separator, so the model reads the same characters as plain text.
Text without control tokens is left as it is.
"""

import itertools
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

# Digits pass unchanged through any template filter, and no client's text holds these by chance.
SEPARATOR = str(10**30 + secrets.randbelow(10**30))


class Guard:
    def __init__(self, control_tokens: Iterable[str]) -> None:
        tokens = sorted(token for token in control_tokens if len(token) > 1)
        self._reach = max(map(len, tokens), default=1)
        self._token = re.compile(_prefix_tree(tokens) if tokens else "(?!)")

    def text(self, text: str) -> str:
        pieces, done = [], 0
        while found := self._token.search(text, done):  # Tokens may overlap, so step by one character.
            pieces.append(text[done : found.start() + 1])
            done = found.start() + 1
        return SEPARATOR.join([*pieces, text[done:]])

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
            head = text.lstrip()[: self._reach]
            formed = self._token.search(tail + head)
            guarded.append(SEPARATOR + text if formed else text)
            tail = (("" if formed else tail) + text.strip()[-self._reach :])[-self._reach :]
        return guarded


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
