"""Reads a prompt with pictures into a cache, through a network that takes only tokens.

A chunk is either text or lies within one picture. For a picture the network gets, by taps and through its
cache, all that mlx-vlm's own language model would take as arguments:

- the embeddings, in place of those of the placeholders
- for Qwen, a position in time, height and width for each token. A picture so takes fewer positions than
  tokens, and all that follows it is shifted back
- for Qwen3-VL, more features, added after the first layers
- for Gemma, a mask that lets the picture's tokens see each other, in the layers where transformers does
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from inference.runner.cache import kv, quantized
from inference.runner.fusion.taps import Tap, tapped
from inference.runner.prompts.pictures.marks import Shown
from inference.runner.vision.encoder import Encoded, Encoder, Encoding, embedding_table


class GridPositions(int):
    """A cache's offset that also holds, for each axis, the position of each token of the chunk."""

    axes: mx.array


def shift_after(encoder: Encoder | None, pictures: tuple[Shown, ...]) -> int:
    """How far the position of a token that follows these pictures is from its index."""
    if not (encoder and encoder.has_grid):
        return 0
    return sum(int(encoder.positions(each.layout).max()) + 1 - len(each.layout.tokens) for each in pictures)


class PictureReader:
    """For one prompt. `done` is how many of its tokens the cache holds."""

    def __init__(self, network: Any, encoder: Encoder, pictures: tuple[Shown, ...]) -> None:
        self._network = network
        self._encoder = encoder
        self._pictures = pictures
        self._encoding: Encoding | None = None  # Of the picture that is being read.

    def must_encode(self, done: int) -> bool:
        return self._picture_at(done) is not None and not (self._encoding and self._encoding.outcome)

    def encode(self, done: int) -> None:
        """Takes one short step."""
        shown = self._picture_at(done)
        assert shown
        self._encoding = self._encoding or self._encoder.begin(shown.picture)
        if self._encoding:
            self._encoding.advance()

    def forget_encoding(self) -> None:
        self._encoding = None

    def chunk_end(self, done: int, wanted: int) -> int:
        if shown := self._picture_at(done):
            return shown.end if self._encoder.is_bidirectional else min(wanted, shown.end)
        return min([wanted, *(each.start for each in self._pictures if each.start > done)])

    def read(self, done: int, tokens: list[int], cache: kv.Cache) -> mx.array:
        """As `Model.read` does."""
        shift = shift_after(self._encoder, tuple(each for each in self._pictures if each.end <= done))
        if shown := self._picture_at(done):
            first = done - shown.start
            logits = self._read_picture(shown, slice(first, first + len(tokens)), shift, cache)
        else:
            logits = self._network(mx.array([tokens]), cache=_views(cache, done + shift))
        if shown and done + len(tokens) == shown.end:
            self._encoding = None
        return logits[0]

    def _read_picture(self, shown: Shown, part: slice, shift: int, cache: kv.Cache) -> mx.array:
        encoder, encoded = self._encoder, self._encoding and self._encoding.outcome
        if isinstance(encoded, Exception):
            raise encoded
        assert encoded
        if len(encoded.tokens) != len(shown.layout.tokens):
            raise ValueError("The processor gives pictures of one size different numbers of tokens.")
        offset = shown.start + part.start + shift
        if encoder.has_grid:
            offset = GridPositions(offset)
            offset.axes = mx.array(encoder.positions(shown.layout)[:, part] + shown.start + shift)
        mutual = _mutual(shown.layout.tokens[part], encoder.image_token) if encoder.is_bidirectional else None
        views = _views(cache, offset, mutual, globally=encoder.is_bidirectional_globally)
        with tapped(self._taps(encoded, part)):
            logits: mx.array = self._network(encoded.tokens[None, part], cache=views)
        return logits

    def _taps(self, encoded: Encoded, part: slice) -> Iterator[tuple[Any, Tap]]:
        yield embedding_table(self._network), partial(_embed, encoded.embeddings[None, part])
        for layer, features in zip(self._network.layers, encoded.deepstack, strict=False):
            yield layer, partial(_add, features[None, part])
        for name, module in self._network.named_modules() if self._encoder.has_grid else ():
            if name.endswith(".rope"):
                yield module, partial(_rotate, self._encoder.axis_of_frequency)

    def _picture_at(self, done: int) -> Shown | None:
        return next((each for each in self._pictures if each.start <= done < each.end), None)


class View:
    """An attention layer's cache as the network sees it for one chunk."""

    def __init__(self, layer: Any, offset: int, mutual: mx.array | None, globally: bool) -> None:
        self.offset = offset
        self._layer = layer
        self._mutual = mutual
        self._globally = globally  # Whether that also holds in a layer without a window.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def make_mask(self, count: int, return_array: bool = False, window_size: int | None = None) -> Any:
        if self._mutual is None or count == 1 or not (window_size or self._globally):
            return self._layer.make_mask(count, return_array=return_array, window_size=window_size)
        causal = self._layer.make_mask(count, return_array=True, window_size=window_size)
        return causal | mx.pad(self._mutual, [(0, 0), (causal.shape[-1] - count, 0)])


def _views(
    cache: kv.Cache, offset: int, mutual: mx.array | None = None, *, globally: bool = False
) -> kv.Cache:
    layers = kv.layers(quantized.readable(cache))
    return kv.replaced(
        cache, (x if isinstance(x, ArraysCache) else View(x, offset, mutual, globally) for x in layers)
    )


def _mutual(tokens: tuple[int, ...], image_token: int) -> mx.array:
    """For each token, the later ones in its own run of placeholders."""
    is_picture = mx.array(tokens) == image_token
    run = mx.cumsum((~is_picture).astype(mx.int32))
    return mx.triu((run[:, None] == run) & is_picture[:, None] & is_picture)


def _embed(embeddings: mx.array, call: Any, tokens: mx.array) -> mx.array:
    return embeddings.astype(call(mx.zeros_like(tokens)).dtype)


def _add(features: mx.array, call: Any, *arguments: Any, **options: Any) -> mx.array:
    hidden: mx.array = call(*arguments, **options)
    return hidden + features.astype(hidden.dtype)


def _rotate(axis_of_frequency: mx.array, call: Any, heads: mx.array, offset: GridPositions) -> mx.array:
    """Rotates by each axis with the network's own RoPE, and takes each frequency from its own axis."""
    by_token = heads.swapaxes(0, 2)  # RoPE takes an offset for each row of a batch.
    time, height, width = (call(by_token, offset=positions) for positions in offset.axes)
    axis = mx.pad(mx.tile(axis_of_frequency, 2), (0, heads.shape[-1] - 2 * axis_of_frequency.size))
    return mx.where(axis == 0, time, mx.where(axis == 1, height, width)).swapaxes(0, 2)
