"""Whisper's tokens, and the rules by which its timestamps cut a window's text into segments.

The model writes `<|0.00|> text <|2.40|><|2.40|> text <|5.00|>`, with times from the window's start. If it
ends on one timestamp, nothing more is said in the window. If it goes on after a pair, the window's end has
cut a phrase, and the next window starts at that pair. So the kept tokens alone say where each window starts,
which is how another runner carries on with a transcript.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mlx_audio.stt.models.whisper.tokenizer import LANGUAGES, TO_LANGUAGE_CODE
from mlx_audio.stt.models.whisper.whisper import HFTokenizerWrapper
from numpy.typing import NDArray
from transformers import AutoTokenizer

from inference.problems import JobError
from inference.speech import SAMPLE_RATE, TOKENS_PER_SECOND

WINDOW_SAMPLES = 30 * SAMPLE_RATE
TICK_SAMPLES = SAMPLE_RATE // TOKENS_PER_SECOND  # From one timestamp to the next.
ENGLISH_VOCABULARY = 51_864  # The models that know other languages have more tokens.
# Where Whisper's code for a language is not the one that browsers and phones send.
_CODES = {"nb": "no", "jv": "jw", "iw": "he", "fil": "tl"}


class SpeechTokens:
    def __init__(self, folder: Path, vocabulary_size: int) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        ids: dict[str, int] = self._tokenizer.get_vocab()
        self.is_multilingual = vocabulary_size > ENGLISH_VOCABULARY
        self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
        self.no_speech = ids.get("<|nospeech|>") or ids["<|nocaptions|>"]
        self.first_time = ids["<|notimestamps|>"] + 1
        self._previous, self._task = ids["<|startofprev|>"], ids["<|transcribe|>"]
        codes = LANGUAGES if self.is_multilingual else ["en"]
        self.languages = {ids[f"<|{code}|>"]: code for code in codes if f"<|{code}|>" in ids}
        # Sounds in brackets, notes of music and the markers of the prompt are no part of a transcript.
        self._never = [*self.for_words(None).non_speech_tokens, *range(self.end + 1, self.first_time)]

    def language_named(self, name: str | None) -> int | None:
        """From a code such as `de` or `de-AT`, or an English name. None: the model is to tell."""
        name = (name or "").strip().lower()
        if name in ("", "auto"):
            return None if self.is_multilingual else next(iter(self.languages))
        code = TO_LANGUAGE_CODE.get(name) or name.replace("_", "-").partition("-")[0]
        for token, known in self.languages.items():
            if known == _CODES.get(code, code):
                return token
        message = (
            f"This model does not know the language {name[:40]!r}. "
            f"Leave `language` out, or use one of {', '.join(sorted(self.languages.values()))}."
        )
        raise JobError("invalid_request", message, "language")

    def name_of(self, language: int | None) -> str:
        return LANGUAGES[self.languages[language]] if language else ""

    def encode(self, text: str) -> list[int]:
        """Without any marker that the text spells out."""
        encoded = self._tokenizer.backend_tokenizer.encode(" " + text, add_special_tokens=False)
        return [token for token in encoded.ids if token < self.end] if text else []

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.backend_tokenizer.decode([each for each in tokens if each < self.end]))

    def for_words(self, language: int | None) -> Any:
        """The tokenizer as mlx-audio's alignment of words wants it."""
        code = self.languages[language] if language else None
        return HFTokenizerWrapper(self._tokenizer, self.is_multilingual, len(self.languages), code)

    def opening(self, prompt: list[int], language: int) -> list[int]:
        task = [language, self._task] if self.is_multilingual else []
        return [*([self._previous, *prompt] if prompt else ()), self.start, *task]

    def restrict(self, logits: NDArray[np.float32], written: list[int]) -> None:
        """Rules out the tokens that cannot follow those written."""
        first = self.first_time
        logits[self._never] = -np.inf
        times = [token for token in written if token >= first]
        if not written:
            # Left to itself, the model sometimes skips a window's first words.
            logits[:first] = logits[first + TOKENS_PER_SECOND + 1 :] = -np.inf
        elif written[-1] < first:
            logits[first : times[-1] + 1] = -np.inf  # A segment takes some time.
        elif len(times) % 2:
            logits[first:] = -np.inf  # A segment has just begun.
        else:
            logits[: self.end] = logits[first : times[-1]] = -np.inf
        # The chance of a boundary is spread over many timestamps, none of which would win alone.
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    def finished(self, written: list[int]) -> list[int]:
        """Without a last phrase that the window's end has cut, if there is one before it."""
        times = [index for index, token in enumerate(written) if token >= self.first_time]
        return written[: times[-1] + 1] if len(times) % 2 and len(times) > 1 else written

    def advance(self, kept: Sequence[int]) -> int:
        """The samples from the start of a window with these tokens to the start of the next."""
        if len(kept) > 2 and min(kept[-2:]) >= self.first_time:
            return (kept[-2] - self.first_time) * TICK_SAMPLES
        return WINDOW_SAMPLES

    def segments(self, kept: list[int]) -> list[tuple[int, int, list[int]]]:
        """The first and last sample of each within the window, and its tokens."""
        times = [index for index, token in enumerate(kept) if token >= self.first_time]
        samples = [(kept[index] - self.first_time) * TICK_SAMPLES for index in times]
        if len(times) == 1:
            return [(samples[0], WINDOW_SAMPLES, kept)]
        closers = range(1, len(times), 2)
        return [(samples[n - 1], samples[n], kept[times[n - 1] : times[n] + 1]) for n in closers]
