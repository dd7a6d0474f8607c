"""mlx-vlm's language model in the manner of mlx-lm's, for the checkpoints that mlx-lm does not load."""

import sys
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models import base
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_model

from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.models.weights import WeightsPlan, load_network, materialise
from inference.runner.vision.encoder import Encoder
from inference.runner.vision.reader import GridPositions


class VlmNetwork(Module):
    def __init__(self, language_model: Any, *, has_grid: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.language_model = language_model
        self.has_grid = has_grid
        # Its attention becomes mlx-lm's, which cache/attention.py knows how to run by group.
        for part in language_model.modules():
            names = vars(sys.modules[type(part).__module__])
            if getattr(names.get("scaled_dot_product_attention"), "__module__", "") == "mlx_vlm.models.base":
                names["scaled_dot_product_attention"] = base.scaled_dot_product_attention

    @property
    def layers(self) -> Any:
        return self.language_model.layers

    def make_cache(self) -> list[Any]:
        if not hasattr(self.language_model, "make_cache"):
            return [caches.KVCache() for _ in self.layers]
        return [_counterpart(layer) for layer in self.language_model.make_cache()]

    def __call__(self, tokens: mx.array, cache: list[Any]) -> mx.array:
        # Left to itself, it would remember the positions of whichever prompt it read last.
        options = {"position_ids": _positions(tokens, cache)} if self.has_grid else {}
        logits: mx.array = self.language_model(tokens, cache=cache, **options).logits
        return logits


def load_with_encoder(checkpoint: Checkpoint, encoder: Encoder | None, plan: WeightsPlan, budget: int) -> Any:
    """The network of any model that generates. An encoder's weights are read too."""
    if not encoder or _suits_mlx_lm(checkpoint):
        network = load_network(checkpoint, plan, budget)
    elif checkpoint.adapter:
        raise LoadError("An adapter needs a model that mlx-lm loads. Fuse it, and register the result.")
    else:
        network = materialise(VlmNetwork(encoder.language_model, has_grid=encoder.has_grid), plan, budget)
    if encoder:
        materialise(encoder.tower, plan, budget)
        encoder.serve(network)
    return network


def _suits_mlx_lm(checkpoint: Checkpoint) -> bool:
    try:
        load_model(checkpoint.folder, lazy=True, trust_remote_code=checkpoint.spec.trust_remote_code)
    except Exception:
        return False
    return True


def _counterpart(layer: Any) -> Any:
    match type(layer).__name__:
        case "KVCache":
            return caches.KVCache()
        case "RotatingKVCache":
            return caches.RotatingKVCache(layer.max_size, layer.keep)
        case "ArraysCache":
            return caches.ArraysCache(len(layer.cache))
        case name:
            raise LoadError(f"This vision model keeps a {name}, which Russet cannot batch. Choose another.")


def _positions(tokens: mx.array, cache: list[Any]) -> mx.array:
    offset = next(layer.offset for layer in cache if hasattr(layer, "update_and_fetch"))
    if isinstance(offset, GridPositions):
        return offset.axes[:, None]
    return mx.broadcast_to(mx.array(offset).reshape(-1, 1) + mx.arange(tokens.shape[1]), (3, *tokens.shape))
