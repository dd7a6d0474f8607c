"""Loads the trained drafters that need mlx-vlm, lazily, with its own classes and splitters.

A head is wrapped so that it is called as `head.Head` is: with embeddings, states and a cache. mlx-vlm's own
loops keep one conversation's cache inside the drafter, and are not used.
"""

import sys
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models import base, glm4_moe_lite
from mlx_vlm import utils
from mlx_vlm.speculative.drafters.mtp_split import get_mtp_splitter

from inference.runner import internals

GLM = "glm4_moe_lite_mtp"


class NativeHead(Module):
    """A multi-token-prediction head for which mlx-vlm has a class."""

    def __init__(self, drafter: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.drafter = drafter
        self.attention_layers = len(drafter.make_cache())
        # With a plain cache the two libraries' attention is the same, and mlx-lm's can run by group.
        for names in (vars(sys.modules[type(part).__module__]) for part in drafter.modules()):
            if getattr(names.get("scaled_dot_product_attention"), "__module__", "").startswith("mlx_vlm"):
                names["scaled_dot_product_attention"] = base.scaled_dot_product_attention

    def __call__(self, embeddings: mx.array, hidden: mx.array, cache: list[Any]) -> mx.array:
        outputs: mx.array = internals.run_head(self.drafter, embeddings, hidden, cache)
        return outputs


class EagleHead(NativeHead):
    def __call__(self, embeddings: mx.array, hidden: mx.array, cache: list[Any]) -> mx.array:
        mask = base.create_attention_mask(hidden, cache[0])
        outputs: mx.array = self.drafter.layers[0](embeddings, hidden, mask, cache[0], None)
        for layer, layer_cache in zip(self.drafter.layers[1:], cache[1:], strict=True):
            outputs = layer(outputs, mask, layer_cache, None)
        return outputs


class GlmHead(Module):
    """mlx-vlm splits off GLM-4.7-Flash's head, but has no class for it. Its layer is one of the model's."""

    attention_layers = 1

    def __init__(self, text: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        args = glm4_moe_lite.ModelArgs.from_dict(text)
        self.enorm = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.hnorm = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.eh_proj = Linear(2 * args.hidden_size, args.hidden_size, bias=False)
        self.mtp_block = glm4_moe_lite.Glm4MoeLiteDecoderLayer(args, args.num_hidden_layers)
        self.shared_head_norm = RMSNorm(args.hidden_size, args.rms_norm_eps)

    def __call__(self, embeddings: mx.array, hidden: mx.array, cache: list[Any]) -> mx.array:
        hidden = self.eh_proj(mx.concatenate([self.enorm(embeddings), self.hnorm(hidden)], axis=-1))
        mask = base.create_attention_mask(hidden, cache[0], return_array=True)
        normed: mx.array = self.shared_head_norm(self.mtp_block(hidden, mask, cache[0]))
        return normed


def drafter_type(folder: Path) -> str:
    """The name of the package in mlx-vlm that would load it."""
    return str(utils.get_model_type(utils.load_config(folder)))


def load_drafter(folder: Path) -> Any:
    return utils.load_model(folder, lazy=True)


def load_head(folder: Path) -> Module:
    """From the checkpoint that carries it, or from one that mlx-vlm has split off."""
    config = utils.load_config(folder)
    if splitter := get_mtp_splitter(source_config=config):
        splitter.load_shard = _load_lazily  # The host has yet to make room for the weights.
        config, weights = splitter.prepare(folder, source_config=config)
    else:
        weights = _load_lazily(folder / "model.safetensors")
    if config["model_type"] == GLM:
        # It comes with copies of the model's embeddings and output layer.
        own = {name.removeprefix("model."): array for name, array in weights.items()}
        own = {name: array for name, array in own.items() if not name.startswith(("embed_tokens", "lm_head"))}
        head: Module = utils.load_model_weights(
            GlmHead(config["text_config"]), config, own, folder, lazy=True
        )
        return head
    package = utils.get_model_and_args(config)[0]
    drafter = package.Model(package.ModelConfig.from_dict(config))
    return NativeHead(utils.load_model_weights(drafter, config, weights, folder, lazy=True))


def load_eagle(folder: Path, depth: int) -> EagleHead:
    """For a model of so many layers."""
    drafter, stated = load_drafter(folder), utils.load_config(folder)
    if not any(
        map(stated.get, ("eagle_aux_hidden_state_layer_ids", "target_layer_ids", "capture_layer_ids"))
    ):
        # EAGLE-3 is trained on the inputs of these layers. mlx-vlm would count from the drafter's own depth.
        drafter.config.capture_layer_ids = [max(layer - 1, 0) for layer in (2, depth // 2, depth - 3)]
    if drafter.lm_head and drafter.hidden_size == drafter.target_hidden_size:
        drafter.embed_tokens = None  # They are a copy of the model's.
    return EagleHead(drafter)


def _load_lazily(file: Path, names: list[str] | None = None) -> dict[str, mx.array]:
    arrays: Any = mx.load(str(file))
    return {name: arrays[name] for name in names or arrays}
