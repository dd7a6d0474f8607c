"""Loads each architecture with mlx-vlm, and runs its layers over rows that are padded on the right.

The masks are made here, because mlx-vlm's own would make a vector wrong or depend on its neighbours. Its
EmbeddingGemma ignores the sliding window. Its ModernBERT hides every key from padding that lies beyond the
window, which in float16 gives NaN, and that spreads to the text. Its Qwen3 builds a square mask that right
padding makes needless.
"""

import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import GELU
from mlx_lm.utils import load_model
from mlx_vlm.encoder_loader import load_encoder_model

from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.pooling.config import PoolingConfig

MODULES = {"qwen3": "qwen3_embedding", "gemma3": "gemma3_embedding"}  # Where not named as the family is.


def load_lazily(checkpoint: Checkpoint, pooling: PoolingConfig) -> Any:
    is_reranker = checkpoint.kind == "reranker"
    config = pooling.model | _under_older_names(pooling.model)
    if is_reranker and pooling.family == "qwen3":
        return load_model(checkpoint.folder, lazy=True, model_config=config)[0]  # It is a language model.
    config["model_type"] = MODULES.get(pooling.family, pooling.family)
    config["num_labels"] = config.get("num_labels") or len(config.get("id2label") or "1")
    if is_reranker and config["num_labels"] > 2:
        raise LoadError(f"It sorts texts into {config['num_labels']} classes. A reranker has one or two.")
    # The loader reads every folder's weights into the network, and only EmbeddingGemma has a place for them.
    patterns = ["model*.safetensors", *(["*_Dense"] if pooling.family == "gemma3" else [])]
    with tempfile.TemporaryDirectory() as links:
        for path in (path for pattern in patterns for path in checkpoint.folder.glob(pattern)):
            (Path(links) / path.name).symlink_to(path)
        name = "SequenceClassificationModel" if is_reranker else "Model"
        network = load_encoder_model(
            Path(links), model_remapping={}, model_class_name=name, config=config, lazy=True
        )
    if pooling.family == "modernbert":  # It was trained with the exact GELU, which mlx-vlm approximates.
        for module in network.modules():
            if "act" in module:
                module.act = GELU()
    return network


def hidden_states(
    network: Any, pooling: PoolingConfig, ids: mx.array, real: mx.array, second: mx.array
) -> mx.array:
    """`real` is false for padding, and `second` is true from a pair's second text on."""
    config, keys = pooling.model, real[:, None, None, :]
    if pooling.family == "qwen3":
        states = network.model(ids)
    elif pooling.family == "modernbert":
        states, near = network.embeddings(ids), _window(keys, network.local_attention // 2)
        for layer in network.layers:
            states = layer(states, keys, near)
        states = network.final_norm(states)
    elif pooling.family == "gemma3":
        model = network.model
        states, near = model.embed_tokens(ids), _window(keys, model.window_size // 2)
        states *= mx.array(config["hidden_size"] ** 0.5, states.dtype)
        for layer in model.layers:
            states = layer(states, near if layer.self_attn.is_sliding else keys, None)
        states = model.norm(states)
    else:
        has_types = pooling.family == "bert" and config.get("type_vocab_size", 2) > 1
        states = network.encoder(
            network.embeddings(ids, second.astype(mx.int32) if has_types else None), keys
        )
    return mx.array(states)


def _window(keys: mx.array, radius: int) -> mx.array:
    """Padding sees itself, so that no position is left with nothing to attend to."""
    places = mx.arange(keys.shape[-1])
    near = (places[:, None] <= places + radius) & (places[:, None] >= places - radius)
    return (near & keys) | (places[:, None] == places)


def _under_older_names(config: dict[str, Any]) -> dict[str, Any]:
    """What transformers 5 writes in a form that the loaders would pass over."""
    rope = config.get("rope_parameters") or {}
    far = rope.get("full_attention", rope).get("rope_theta") or config.get("rope_theta")
    near = rope.get("sliding_attention", {}).get("rope_theta")
    layers = config.get("layer_types") or []
    period = layers.index("full_attention") + 1 if "full_attention" in layers else None
    names = dict.fromkeys(("rope_theta", "global_rope_theta", "rope_global_base_freq"), far)
    names |= dict.fromkeys(("local_rope_theta", "rope_local_base_freq"), near)
    names["sliding_window_pattern"] = period
    return {name: value for name, value in names.items() if value and name not in config}
