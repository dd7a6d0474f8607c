"""A model's vocabulary in llguidance's terms, which is slow to build and so is built on first use."""

import threading
from collections.abc import Callable, Collection

from llguidance import LLTokenizer, TokenizerWrapper

LONGEST_TOKEN = 255  # In bytes. llguidance panics on much longer ones, and a model can do without them.


class GrammarVocabulary:
    """Has the attributes that `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(
        self,
        size: int,
        token_bytes: Callable[[int], bytes],
        encode_plainly: Callable[[str], list[int]],
        control_ids: Collection[int],
        eos_ids: Collection[int],
    ) -> None:
        self._size = size
        self._token_bytes = token_bytes
        self._encode_plainly = encode_plainly
        self._eos_ids = sorted(eos_ids)
        self.special_token_ids = [*control_ids, *eos_ids]
        self._built: LLTokenizer | None = None
        self._building = threading.Lock()

    def built(self) -> LLTokenizer:
        with self._building:
            if self._built is None:
                self._built = LLTokenizer(TokenizerWrapper(self), eos_token=self._eos_ids)
            return self._built

    @property
    def tokens(self) -> list[bytes]:
        return list(map(self._spelling, range(self._size)))

    @property
    def eos_token_id(self) -> int:
        return self._eos_ids[0]

    def __call__(self, fixed: bytes) -> list[int]:
        """Where a grammar fixes the text, the model is held to the tokens that it was trained on."""
        text = fixed.decode()
        tokens = self._encode_plainly(text)
        if self._built and b"".join(map(self._spelling, tokens)) != fixed:  # The tokenizer normalised it.
            return self._built.greedy_tokenize(text)
        return tokens

    def _spelling(self, token: int) -> bytes:
        spelling = self._token_bytes(token)
        return spelling if len(spelling) <= LONGEST_TOKEN else b""
