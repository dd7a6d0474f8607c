"""One pass over the weights: rows of tokens in, and a vector or a score out for each."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.activations import gelu, relu
from mlx.utils import tree_flatten
from numpy.typing import NDArray

from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.models.weights import WeightsPlan, materialise, on_cpu
from inference.runner.pooling.config import Dense, PoolingConfig
from inference.runner.pooling.families import hidden_states, load_lazily
from inference.runner.pooling.request import TokenRow

Vector = NDArray[np.float32]

ACTIVATIONS: dict[str, Callable[[mx.array], mx.array]] = {
    "Identity": lambda values: values,
    "Tanh": mx.tanh,
    "ReLU": relu,
    "GELU": gelu,
}
FUSED_HEAD_SIZES = (64, 80, 128)  # For others, Metal too holds every score of attention at once.


class PoolingModel:
    def __init__(
        self,
        checkpoint: Checkpoint,
        pooling: PoolingConfig,
        verdicts: list[int],
        plan: WeightsPlan,
        budget: int,
    ) -> None:
        self._pooling = pooling
        self._verdicts = verdicts
        self._is_reranker = checkpoint.kind == "reranker"
        self._network = materialise(load_lazily(checkpoint, pooling), plan, budget)
        self._dense = [_load_dense(layer) for layer in pooling.dense]
        arrays: Any = tree_flatten([self._network.parameters(), [weights for weights, _ in self._dense]])
        self.weights_bytes = sum(array.nbytes for _, array in arrays)
        size = max(array.itemsize for name, array in arrays if "norm" in name.lower())
        config, heads = pooling.model, pooling.model["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        # MLX frees a layer's arrays a little after it has begun the next.
        width = max(config["hidden_size"], heads * head_size)
        self._token_bytes: int = size * (6 * config["intermediate_size"] + 16 * width)
        is_fused = not on_cpu() and head_size in FUSED_HEAD_SIZES
        mask_bytes = 0 if pooling.family == "qwen3" else 4
        self._pair_bytes: int = mask_bytes if is_fused else 4 + 3 * heads * size

    def scratch_bytes(self, rows: int, length: int) -> int:
        """The most memory that a pass takes beside the weights."""
        return rows * length * (self._token_bytes + length * self._pair_bytes)

    def run(self, rows: Sequence[TokenRow]) -> Vector:
        """A whole vector for each row, or one number: the log odds that its document is relevant."""
        width = max(row.length for row in rows)
        ids = np.zeros((len(rows), width), np.int32)
        for line, row in zip(ids, rows, strict=True):
            line[: row.length] = np.concatenate(row.parts)
        places = mx.arange(width)
        real = places < mx.array([row.length for row in rows])[:, None]
        past_head = places >= mx.array([len(row.parts[0]) for row in rows])[:, None]
        states = hidden_states(
            self._network, self._pooling, mx.array(ids), real, past_head & self._is_reranker
        )
        if self._is_reranker:
            return np.array(self._log_odds(states, real).astype(mx.float32))[:, None]
        has_prompt = mx.array([len(row.parts[0]) > 1 for row in rows])[:, None]  # Beyond an opening mark.
        pooled = real if self._pooling.pools_prompt else real & (past_head | ~has_prompt)
        return np.array(self._vectors(states.astype(mx.float32), pooled))

    def finish(self, vector: Vector, dimensions: int | None) -> bytes:
        """Shortened first and normalised after, so that a short vector has unit length too."""
        vector = vector[:dimensions]
        if self._pooling.normalises and not self._is_reranker:
            vector = vector / max(float(np.linalg.norm(vector)), 1e-12)
        return vector.astype("<f4").tobytes()

    def _vectors(self, states: mx.array, real: mx.array) -> mx.array:
        vectors = mx.concatenate([pool(mode, states, real) for mode in self._pooling.modes], axis=-1)
        for layer in self._network.dense if self._pooling.family == "gemma3" else ():
            vectors = layer(vectors)
        for weights, activation in self._dense:
            vectors = activation(vectors @ weights["linear.weight"].T + weights.get("linear.bias", 0))
        return vectors.astype(mx.float32)

    def _log_odds(self, states: mx.array, real: mx.array) -> mx.array:
        network, family = self._network, self._pooling.family
        if family == "qwen3":
            head = network.lm_head if "lm_head" in network else network.model.embed_tokens.as_linear
            yes, no = self._verdicts
            logits = head(pool("lasttoken", states, real))[:, [no, yes]]
        elif family == "modernbert":
            pooled = pool(network.config.classifier_pooling, states.astype(mx.float32), real)
            logits = network.classifier(network.head(pooled))
        else:
            logits = network.classifier(network.pooler(states) if family == "bert" else states)
        logits = logits.astype(mx.float32)
        return mx.array(logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0])


def pool(mode: str, states: mx.array, real: mx.array) -> mx.array:
    places = mx.arange(states.shape[1])
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        return states[mx.arange(len(states)), (places * real).max(axis=1)]
    if mode == "max":
        return mx.where(real[..., None], states, -mx.inf).max(axis=1)
    shares = (real * (places + 1 if mode == "weightedmean" else 1)).astype(states.dtype)
    total = mx.maximum(shares.sum(axis=1, keepdims=True), 1)
    sums = (shares[:, None] @ mx.where(real[..., None], states, 0))[:, 0]
    return sums / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def _load_dense(layer: Dense) -> tuple[dict[str, mx.array], Callable[[mx.array], mx.array]]:
    if layer.activation not in ACTIVATIONS:
        raise LoadError(
            f"{layer.weights.parent.name} has an activation that Russet lacks: {layer.activation}."
        )
    weights: Any = mx.load(str(layer.weights))
    mx.eval(weights)
    return weights, ACTIVATIONS[layer.activation]
