"""Turns text into the same tokens as transformers would, with two differences.

The guard's separators are dropped. And a huge text is measured piece by piece before it is tokenized, so that
refusing it takes little time or memory.
"""

import bisect
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import pre_tokenizers

from inference.problems import JobError
from inference.runner import internals
from inference.runner.prompts.tokens.guard import SEPARATOR
from inference.runner.prompts.tokens.segments import Encoded, Segment, Segments

# Below this many characters, getting the GIL back would take longer than the work.
SHORT_TEXT = 2_000
CHUNK = 100_000
# Few texts have more characters a token. It only decides when a text is measured before it is used.
CHARACTERS_PER_TOKEN = 8


class TextEncoder:
    def __init__(self, tokenizer: Any, template: str) -> None:
        self._tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)  # Tokenizers in Python have none.
        if self._backend is not None:
            prepare_backend(self._backend)
            self._backend.encode_special_tokens = False
            self._backend.pre_tokenizer = _dropping_separators(self._backend.pre_tokenizer)
        # Tokenizers in Python split text in ways of their own, so theirs is one segment.
        added = self._backend.get_added_tokens_decoder().values() if self._backend is not None else ()
        written = template + "".join(map(str, tokenizer.special_tokens_map.values()))
        self._segments = Segments(added, written, self._encode_segments)

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        if self._backend is None:
            return self._encode_in_python(text, add_special_tokens)
        return list(encodings(self._backend, [text], add_special_tokens=add_special_tokens)[0].ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def encode_with_cuts(self, text: str, cuts: Sequence[int], scope: str) -> tuple[list[int], list[int]]:
        """The tokens, and how many lie wholly before each offset. What the scope has sent is reused."""
        return self._segments.encode(text, cuts, scope)

    def forget(self) -> None:
        self._segments.forget()

    def encode_continuation(self, text: str) -> list[int]:
        """Without the space that SentencePiece puts before the start of a text."""
        return self.encode(f"\n{SEPARATOR}{text}")[len(self.encode("\n")) :]

    def encode_in_chunks(self, text: str) -> list[int]:
        """Needs little memory for any text, and may be a token out at each chunk's edge."""
        return [token for chunk in _chunks([text]) for token in self.encode(chunk)]

    def refuse_if_huge(self, texts: Sequence[str], limit: int) -> None:
        """Reads no more of the texts than it takes to see that they cannot fit, and estimates the rest."""
        total = sum(map(len, texts))
        if not is_huge(total, limit):
            return
        read = tokens = 0
        for chunk in _chunks(texts):
            read += len(chunk)
            tokens += len(self.encode(chunk)) - 1  # The edge may have split one.
            if tokens > limit:
                raise JobError.context_overflow(tokens * total // read, limit)

    def _encode_segments(self, segments: list[Segment]) -> list[Encoded]:
        if self._backend is None:
            return list(map(self._segment_in_python, segments))
        # Offsets take time, and only a segment that holds a cut needs them.
        plain = iter(encodings(self._backend, [each.text for each in segments if not each.cuts]))
        cut = iter(encodings(self._backend, [each.text for each in segments if each.cuts], offsets=True))
        return [_counted(next(cut if each.cuts else plain), each.cuts) for each in segments]

    def _segment_in_python(self, segment: Segment) -> Encoded:
        text, tokens = segment.text, self.encode(segment.text)
        counts = [
            len(self.encode(text[:cut]))
            if 2 * cut < len(text)
            else len(tokens) - len(self.encode(text[cut:]))
            for cut in segment.cuts
        ]
        return Encoded(array("i", tokens), counts)

    def _encode_in_python(self, text: str, add_special_tokens: bool) -> list[int]:
        tokenizer = self._tokenizer
        pieces = [piece for part in text.split(SEPARATOR) for piece in tokenizer.tokenize(part)]
        tokens = tokenizer.convert_tokens_to_ids(pieces)
        return list(tokenizer.build_inputs_with_special_tokens(tokens) if add_special_tokens else tokens)


def prepare_backend(backend: Any) -> None:
    backend.no_truncation()
    backend.no_padding()
    # Its cache of words takes 6 MB more on each thread, and its timing tells what others have sent.
    internals.disable_word_cache(backend.model)


def encodings(
    backend: Any, texts: list[str], *, add_special_tokens: bool = False, offsets: bool = False
) -> list[Any]:
    if sum(map(len, texts)) < SHORT_TEXT:
        return [backend.encode(text, add_special_tokens=add_special_tokens) for text in texts]
    encode = backend.encode_batch if offsets else backend.encode_batch_fast  # Only these release the GIL.
    return list(encode(texts, add_special_tokens=add_special_tokens))


def _counted(encoding: Any, cuts: Sequence[int]) -> Encoded:
    indices = range(len(encoding))
    counts = [
        bisect.bisect(indices, cut, key=lambda index: encoding.token_to_chars(index)[1]) for cut in cuts
    ]
    return Encoded(array("i", encoding.ids), counts)


def is_huge(characters: int, limit: int) -> bool:
    return characters > max(4 * CHUNK, CHARACTERS_PER_TOKEN * limit)


def _chunks(texts: Iterable[str]) -> Iterable[str]:
    for text in texts:
        for start in range(0, len(text), CHUNK):
            yield text[start : start + CHUNK]


def _dropping_separators(original: Any) -> Any:
    drop = pre_tokenizers.Split(SEPARATOR, "removed")
    if original is None:
        return drop
    if isinstance(original, pre_tokenizers.Metaspace):  # It may put a space before each piece that it gets.
        return pre_tokenizers.Sequence([original, drop])
    return pre_tokenizers.Sequence([drop, original])
