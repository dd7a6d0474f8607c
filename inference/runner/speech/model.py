"""Transcribes one window with mlx-audio's Whisper network.

The library's own loop holds a whole recording and cannot be left midway, so the search is here. It yields
after each pass over the weights. A window's text depends only on its samples, the language, the client's
prompt and the seed: the text before it is not shown, which also keeps one bad window from spoiling the rest.
"""

import json
import zlib
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from mlx.nn.layers.quantized import quantize
from mlx.nn.layers.transformer import MultiHeadAttention
from mlx.utils import tree_flatten
from mlx_audio.stt.models.whisper import Model, ModelConfig
from mlx_audio.stt.models.whisper.audio import HOP_LENGTH, log_mel_spectrogram
from mlx_audio.stt.models.whisper.timing import add_word_timestamps
from numpy.typing import NDArray

from inference.problems import JobError
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.weights import WeightsPlan, materialise
from inference.runner.speech.audio import Samples
from inference.runner.speech.request import Heard, SpeechRequest
from inference.runner.speech.tokens import WINDOW_SAMPLES, SpeechTokens
from inference.speech import SAMPLE_RATE, Segment, Window, Word

# The thresholds of Whisper's paper. Text that repeats itself or is unlikely is tried again, warmer.
MAX_COMPRESSION = 2.4
MIN_LOGPROB = -1.0
NO_SPEECH = 0.6
WARMER = 0.2
SILENCE = 2e-4  # No sample of a muted microphone is louder. The model would make up words for it.


class Search(NamedTuple):
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    has_ended: bool  # By itself, and not for want of room.

    @property
    def is_sound(self) -> bool:
        return self.compression_ratio <= MAX_COMPRESSION and self.avg_logprob >= MIN_LOGPROB

    @property
    def is_credible(self) -> bool:
        """People repeat themselves too. Unlike a model that is caught in a loop, they come to an end."""
        return self.is_sound or (self.has_ended and self.avg_logprob >= MIN_LOGPROB)


def _best(searches: list[Search]) -> Search:
    """A repetition that only a warmer search finds is made up."""
    if searches[0].is_credible and not searches[-1].is_sound:
        return searches[0]
    return max(searches, key=lambda each: (each.compression_ratio <= MAX_COMPRESSION, each.avg_logprob))


def dimensions_of(checkpoint: Checkpoint) -> Any:
    return ModelConfig.from_dict(json.loads((checkpoint.folder / "config.json").read_bytes()))


def window_bytes(sizes: Any, plan: WeightsPlan) -> int:
    """What one window needs: the encoder's attention scores, the decoder's KV, and what aligns words."""
    scores = 3 * sizes.n_audio_head * sizes.n_audio_ctx**2
    kv = 2 * sizes.n_text_layer * sizes.n_text_state * (sizes.n_audio_ctx + sizes.n_text_ctx)
    alignment = sizes.n_text_ctx * (
        sizes.n_text_layer * sizes.n_text_head * sizes.n_audio_ctx + sizes.n_vocab
    )
    return int((4 if plan.widened else 2) * (max(scores, alignment) + kv))


class SpeechModel:
    def __init__(self, checkpoint: Checkpoint, tokens: SpeechTokens, plan: WeightsPlan, budget: int) -> None:
        self._tokens = tokens
        self._network = network = materialise(_open(checkpoint, plan), plan, budget)
        arrays: Any = tree_flatten(network.parameters())
        self.weights_bytes = sum(array.nbytes for _, array in arrays)

    def hear(self, request: SpeechRequest, samples: Samples) -> Generator[None, None, Heard]:
        tokens, samples = self._tokens, samples[:WINDOW_SAMPLES]
        end = round((request.start + len(samples)) / SAMPLE_RATE, 2)
        nothing = Heard(Window(end, tokens.name_of(request.language)), [])
        if np.abs(samples).max(initial=0) < SILENCE:
            return nothing
        features = yield from self._encode(samples)
        logits, cache = self._read([tokens.start], features, None)
        no_speech = float(np.exp(_log_softmax(logits)[tokens.no_speech]))
        language = request.language or max(tokens.languages, key=lambda token: logits[token])
        heard = [(None, cross) for _, cross in cache]  # What the decoder has made of the sound.
        draws = np.random.default_rng([request.job.sampling.seed, request.start])
        searches: list[Search] = []
        for temperature in np.arange(request.job.sampling.temperature or 0, 1.01, WARMER):
            opening = tokens.opening(request.prompt, language)
            search = yield from self._search(opening, features, heard, round(float(temperature), 2), draws)
            searches.append(search)
            if no_speech > NO_SPEECH and not searches[0].is_credible:
                return nothing
            if search.is_sound:
                break
        best = _best(searches)
        kept = tokens.finished(best.tokens)
        spans = [
            {"seek": request.start // HOP_LENGTH, "tokens": own}
            | {"start": (request.start + first) / SAMPLE_RATE, "end": (request.start + last) / SAMPLE_RATE}
            for first, last, own in tokens.segments(kept)
            if first < len(samples) and tokens.text(own).strip()
        ]
        words = self._words(spans, language, features, len(samples)) if request.wants_words else ()
        segments = tuple(self._segment(span, end, best, no_speech) for span in spans)
        window = Window(end, tokens.name_of(language), segments, words)
        return Heard(window, kept if request.language or not segments else [language, *kept])

    def _encode(self, samples: Samples) -> Generator[None, None, mx.array]:
        padded = np.pad(samples, (0, WINDOW_SAMPLES - len(samples)))
        spectrum = log_mel_spectrogram(padded, self._network.dims.n_mels).astype(self._network.dtype)
        features: mx.array = self._network.encoder(spectrum[None])
        mx.eval(features)
        yield
        return features

    def _read(self, tokens: list[int], features: mx.array, cache: Any) -> tuple[NDArray[np.float32], Any]:
        """The logits of the next token, and the cache with these tokens in it."""
        decoder = self._network.decoder
        offset = cache[0][0][0].shape[1] if cache and cache[0][0] else 0
        # The decoder's own call cannot start from the sound's KV alone, and gives logits for every token.
        x = decoder.token_embedding(mx.array([tokens]))
        x = x + decoder.positional_embedding[offset : offset + len(tokens)]
        mask = MultiHeadAttention.create_additive_causal_mask(len(tokens), x.dtype) if not offset else None
        after = []
        for block, before in zip(decoder.blocks, cache or [None] * len(decoder.blocks), strict=True):
            x, kv, _ = block(x, features, mask=mask, kv_cache=before)
            after.append(kv)
        logits = np.array(decoder.token_embedding.as_linear(decoder.ln(x[:, -1]))[0].astype(mx.float32))
        if not np.isfinite(logits).all():
            raise JobError("internal", "The model overflowed on this recording. Its weights may be damaged.")
        return logits, after

    def _search(
        self,
        opening: list[int],
        features: mx.array,
        cache: Any,
        temperature: float,
        draws: np.random.Generator,
    ) -> Generator[None, None, Search]:
        written: list[int] = []
        total = 0.0
        while len(written) < self._network.dims.n_text_ctx // 2:
            logits, cache = self._read(written[-1:] or opening, features, cache)
            self._tokens.restrict(logits, written)
            noise = temperature * draws.gumbel(size=len(logits)) if temperature else 0
            token = int(np.argmax(logits + noise))
            total += float(_log_softmax(logits)[token])
            if token == self._tokens.end:
                break
            written.append(token)
            yield
        else:
            if written[-2] < self._tokens.first_time <= written[-1]:
                written.append(written[-1])  # It was stopped between phrases, so more may have been said.
        text = self._tokens.text(written).encode()
        ratio = len(text) / len(zlib.compress(text))
        return Search(written, temperature, total / (len(written) + 1), ratio, token == self._tokens.end)

    def _words(
        self, spans: list[dict[str, Any]], language: int, features: mx.array, samples: int
    ) -> tuple[Word, ...]:
        """From where the decoder attends as it reads the text. The spans are moved to fit their words."""
        if not spans:
            return ()
        # The library would run the encoder again, so it is given a network that takes the encoder's output.
        decoder = SimpleNamespace(
            alignment_heads=self._network.alignment_heads,
            forward_with_cross_qk=lambda heard, text: self._network.decoder(text, heard)[::2],
        )
        start = spans[0]["seek"] * HOP_LENGTH / SAMPLE_RATE
        add_word_timestamps(
            segments=spans,
            model=decoder,
            tokenizer=self._tokens.for_words(language),
            mel=features[0],
            num_frames=samples // HOP_LENGTH,
            last_speech_timestamp=start,
        )
        end = start + samples / SAMPLE_RATE
        return tuple(
            Word(word["word"].strip(), _time(word["start"], end), _time(word["end"], end))
            for span in spans
            for word in span["words"]
        )

    def _segment(self, span: dict[str, Any], end: float, search: Search, no_speech: float) -> Segment:
        times = _time(span["start"], end), _time(span["end"], end)
        own = tuple(span["tokens"])
        scores = search.temperature, search.avg_logprob, search.compression_ratio, no_speech
        return Segment(span["seek"], *times, self._tokens.text(own), own, *scores)


def _open(checkpoint: Checkpoint, plan: WeightsPlan) -> Any:
    """The library's loader always chooses 16 bits, which a CPU computes with slowly."""
    folder = checkpoint.folder
    network = Model(dimensions_of(checkpoint), mx.float32 if plan.widened else mx.float16)
    whole = folder / "model.safetensors"  # OpenAI's largest model has a second copy beside it, in shards.
    files = [whole] if whole.exists() else sorted(folder.glob("model*.safetensors"))
    weights = network.sanitize({name: array for file in files for name, array in mx.load(file).items()})  # type: ignore[union-attr]
    if bits := json.loads((folder / "config.json").read_bytes()).get("quantization"):
        quantize(
            network,
            bits["group_size"],
            bits["bits"],
            class_predicate=lambda name, _: f"{name}.scales" in weights,
        )
    wanted = dict(tree_flatten(network.parameters()))
    network.load_weights([(name, array) for name, array in weights.items() if name in wanted])
    settings = folder / "generation_config.json"
    if settings.exists() and (heads := json.loads(settings.read_bytes()).get("alignment_heads")):
        network.set_alignment_heads(heads)
    return network


def _log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted: NDArray[np.float32] = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def _time(seconds: float, latest: float) -> float:
    return round(min(float(seconds), latest), 2)
