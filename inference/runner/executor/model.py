"""A model's weights in memory, and what the runner needs to know about its caches and passes."""

import dataclasses
import logging
import sys
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from inference.runner.adapters.pool import Deltas, Pool
from inference.runner.batching.grouped import GroupedBatch, can_group
from inference.runner.batching.network import GroupedNetwork
from inference.runner.batching.padded import PaddedBatch
from inference.runner.batching.rows import Feed, Row
from inference.runner.cache import kv, quantized
from inference.runner.executor import trials
from inference.runner.executor.drafts.network import DraftNetwork
from inference.runner.fusion.products import Products
from inference.runner.models.checkpoint import LoadError
from inference.runner.vision.encoder import Encoder

logger = logging.getLogger(__name__)

# For some models a long chunk of prompt costs more in a shared pass than in one of its own: latent attention
# has a cheaper form for it, and a network that cannot drop tokens early would compute logits for all of them.
SHORT_CHUNK = 128
NOT_QUANTIZABLE = "This model's KV cannot be quantized: {}. Register it with --kv-bits off."


class Model:
    def __init__(
        self,
        network: Any,
        kv_bits: int | None = None,
        encoder: Encoder | None = None,
        all_agree: Callable[[bool], bool] = bool,
    ) -> None:
        """`all_agree` makes a trial's outcome the same on ranks that run every layer together."""
        self.network = network
        self.encoder = encoder
        self.draft: DraftNetwork | None = None
        self.weights_bytes = kv.array_bytes(network.parameters()) + (encoder.bytes if encoder else 0)
        self._quantization: tuple[list[int | None], int] | None = None
        cache = self._warm_up()
        if kv_bits:
            self._quantization = _group_sizes(cache), kv_bits
            try:
                cache = self._warm_up()
            except AttributeError as error:
                raise LoadError(NOT_QUANTIZABLE.format("it reads its cache in a way of its own")) from error
        self.blank = kv.blank(cache)
        self._own_layers = len(cache)
        self.can_always_trim = kv.can_always_trim(cache)
        self.grouped = trials.group(network, self.blank) if can_group(cache) else None
        # Whether a pass may feed a row a draft or a chunk of prompt.
        self.can_feed_several = bool(self.grouped and trials.feeds_several(self.grouped, self.blank))
        self.can_batch = bool(self.grouped) or trials.pads(network, self.new_cache)
        if encoder and encoder.has_grid and not self.grouped:
            raise LoadError("This vision model places its tokens in a way that Russet cannot batch.")
        if not self.can_batch:
            logger.warning("This model cannot batch, and will answer one request at a time.")
        if self.grouped:
            trials.rewrite(
                self.grouped, self.blank, self.width, all_agree, feeds_several=self.can_feed_several
            )
        self.footprint = dataclasses.replace(kv.footprint(cache, self.read), is_padded=not self.grouped)
        products = self.grouped.products if self.grouped else Products()
        self.selection = products.selection
        self.adapters = Pool(
            network, products, self.grouped.forget_adapters if self.grouped else lambda: None
        )
        self.longest_shared_chunk = 0  # A longer chunk of prompt gets a pass of its own.
        if self.grouped and self.can_feed_several:
            is_costly = self.grouped.is_latent or not self.grouped.selects_early
            self.longest_shared_chunk = SHORT_CHUNK if is_costly else sys.maxsize

    def add_draft(self, draft: DraftNetwork, weights_bytes: int) -> None:
        """From here on, a sequence's cache is the model's layers and then the draft's."""
        assert isinstance(self.grouped, GroupedNetwork)
        self.grouped.watched = draft.watched
        cache = self.new_cache()
        try:
            self.read([0, 0], cache)
            cache = cache + draft.warm_up(cache, self.grouped.take_hidden())
        except Exception:
            self.grouped.watched = ()  # The model may yet be served without it.
            raise
        self.draft = draft
        self.weights_bytes += weights_bytes
        self.blank = kv.blank(cache)
        self.can_always_trim = kv.can_always_trim(cache)
        self.footprint = kv.footprint(cache, self.read)

    def add_adapter(self, adapter: str, deltas: Deltas) -> None:
        """Takes what `adapters.read` gave. Raises LoadError or UnshareableError, and then changes nothing."""

        def rehearse() -> None:  # It only builds a graph, so running replies hardly wait for it.
            count = trials.ROWS if self.can_batch else 1
            rows = [Row(self.split(self.empty_cache())[0], 0) for _ in range(count)]
            rows[0].adapter = adapter
            self.new_batch().forward(dict.fromkeys(rows, Feed()), mx.array([0] * count))

        self.adapters.add(adapter, deltas, lambda: trials.succeeds(rehearse, "share this adapter"))

    def split(self, cache: kv.Cache) -> tuple[kv.Cache, kv.Cache]:
        """The model's own layers, and the draft's."""
        return cache[: self._own_layers], cache[self._own_layers :]

    def new_cache(self) -> kv.Cache:
        cache: kv.Cache = make_prompt_cache(self.network)
        cache = quantized.convert(cache, *self._quantization) if self._quantization else cache
        return cache + self.draft.new_cache() if self.draft else cache

    def empty_cache(self) -> kv.Cache:
        """For a sequence to start from. A grouped batch needs it to know its arrays' shapes."""
        return kv.blank(self.blank) if self.grouped else self.new_cache()

    def new_batch(self) -> GroupedBatch | PaddedBatch:
        return GroupedBatch(self.grouped) if self.grouped else PaddedBatch(self.network, self.selection)

    def read(self, tokens: list[int], cache: kv.Cache, *others: mx.array) -> mx.array:
        """Adds tokens to a cache in the network's ordinary way. Returns their logits, unevaluated."""
        inputs = (each[None] for each in (mx.array(tokens), *others))
        logits: mx.array = self.network(*inputs, cache=quantized.readable(cache))
        return logits[0]

    def _warm_up(self) -> kv.Cache:
        """Shows the cache's shapes, and compiles kernels before any request has to wait for them."""
        cache = self.new_cache()
        self.read([0, 0], cache)
        logits = self.read([0], cache)
        mx.eval(logits, kv.compact(cache))
        self.width: int = logits.shape[-1]
        return cache


def _group_sizes(cache: kv.Cache) -> list[int | None]:
    if not any(sizes := quantized.group_sizes(cache)):
        why = f"it has no full attention with heads that are a multiple of {min(quantized.GROUP_SIZES)} wide"
        raise LoadError(NOT_QUANTIZABLE.format(why))
    return sizes
