"""The multi-token-prediction head of Qwen3.5 and Qwen3-Next, whose weights mlx-lm drops as it loads.

It is a decoder layer that takes a token and the model's last hidden state before that token, and gives a
state from which the model's own output layer guesses the next. It comes as tensors named `mtp.*` within a
checkpoint, or as a checkpoint of its own, which mlx-vlm splits off. This one needs no extra. Other
families' heads are in drafters.py.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models import qwen3_5, qwen3_next
from mlx_lm.models.base import create_attention_mask
from mlx_lm.utils import load_model

from inference.damage import WEIGHTS

SEPARATE_TYPE = "qwen3_5_mtp"
MODEL_TYPES = ("qwen3_5", "qwen3_5_moe", "qwen3_next")
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


class Head(Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        text = config.get("text_config") or config
        # Qwen3-Next states its RoPE beside the other sizes, where Qwen3.5's default must not replace it.
        args = qwen3_5.TextModelArgs.from_dict(
            {"rope_parameters": None, **text, "full_attention_interval": 1}
        )
        self.is_converted = config["is_converted"]
        self.prefix = "" if config["model_type"] == SEPARATE_TYPE else "mtp."
        self.pre_fc_norm_embedding = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.pre_fc_norm_hidden = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.fc = Linear(2 * args.hidden_size, args.hidden_size, bias=False)
        self.layers = [qwen3_5.DecoderLayer(args, 0) for _ in range(text.get("mtp_num_hidden_layers") or 1)]
        self.norm = RMSNorm(args.hidden_size, args.rms_norm_eps)
        self.attention_layers = len(self.layers)

    def __call__(self, embeddings: mx.array, hidden: mx.array, cache: list[Any]) -> mx.array:
        both = [self.pre_fc_norm_embedding(embeddings), self.pre_fc_norm_hidden(hidden)]
        hidden = self.fc(mx.concatenate(both, axis=-1))
        for layer, layer_cache in zip(self.layers, cache, strict=True):
            hidden = layer(hidden, create_attention_mask(hidden, layer_cache), layer_cache)
        normed: mx.array = self.norm(hidden)
        return normed

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        """mlx-lm calls this with all of a checkpoint's tensors."""
        named = {name.removeprefix("language_model."): array for name, array in weights.items()}
        own = {name.removeprefix(self.prefix): named[name] for name in named if name.startswith(self.prefix)}
        if not self.is_converted:  # As published, a norm's weight is its distance from 1.
            own |= {name: array + 1 for name, array in own.items() if "norm" in name}
        for index, layer in enumerate(self.layers):
            if isinstance(layer.mlp, qwen3_next.Qwen3NextSparseMoeBlock):
                _stack_experts(own, f"layers.{index}.mlp", layer.mlp.num_experts)
        return own


def carried_by(folder: Path) -> bool:
    """Whether a checkpoint has a head's tensors, of whatever family."""
    return any(_carried(folder, "*.safetensors"))


def carried_bytes(folder: Path, *, widened: bool) -> int:
    """How much of the model's weight files is its head, and so is not loaded with the model."""
    return widened_bytes((array for array, _ in _carried(folder, WEIGHTS)), widened=widened)


def widened_bytes(arrays: Iterable[mx.array], *, widened: bool) -> int:
    return sum(each.nbytes * (2 if widened and each.itemsize == 2 else 1) for each in arrays)


def load_head(folder: Path, model_type: str) -> Head:
    """Lazily. mlx-lm's loader brings its ways of quantizing."""
    is_converted = model_type == SEPARATE_TYPE or any(
        metadata.get("format") == "mlx" for _, metadata in _carried(folder, WEIGHTS)
    )
    classes: Any = Head, _Config
    head: Any = load_model(
        folder,
        lazy=True,
        model_config={"is_converted": is_converted},
        get_model_classes=lambda config: classes,
    )[0]
    assert isinstance(head, Head)
    return head


class _Config:
    from_dict = dict


def _carried(folder: Path, pattern: str) -> Iterator[tuple[mx.array, dict[str, Any]]]:
    """Each tensor of a checkpoint's head, unread, with its file's metadata."""
    config = json.loads((folder / "config.json").read_bytes())
    text = config.get("text_config") or config
    prefixes = ["mtp.", "language_model.mtp."]
    if text.get("num_nextn_predict_layers"):  # Some families store it as one more layer.
        prefixes.append(f"model.layers.{text.get('num_hidden_layers')}.")
    for path in folder.glob(pattern):
        loaded: Any = mx.load(str(path), return_metadata=True)
        yield from (
            (array, loaded[1]) for name, array in loaded[0].items() if name.startswith(tuple(prefixes))
        )


def _stack_experts(weights: dict[str, mx.array], mlp: str, count: int) -> None:
    """They are published fused, or one by one."""
    if f"{mlp}.experts.gate_up_proj" in weights:
        gate, up = mx.split(weights.pop(f"{mlp}.experts.gate_up_proj"), 2, axis=-2)
        stacks = [gate, up, weights.pop(f"{mlp}.experts.down_proj")]
    elif f"{mlp}.experts.0.up_proj.weight" in weights:
        stacks = [
            mx.stack([weights.pop(f"{mlp}.experts.{index}.{name}.weight") for index in range(count)])
            for name in PROJECTIONS
        ]
    else:
        return
    weights |= {
        f"{mlp}.switch_mlp.{name}.weight": each for name, each in zip(PROJECTIONS, stacks, strict=True)
    }
