"""Qwen3.5 with random weights and a multi-token-prediction head, in the layout in which it is published."""

import json
import shutil

import mlx.core as mx

from tests.support import tiny

SIZES = tiny.ARCHITECTURES["hybrid"] | {
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "mrope_section": [2, 1, 1],
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
    },
}


def qwen(checkpoints, *, experts=0, head=True):
    folder = checkpoints.root / f"qwen3_5-{experts}-{head}"
    if folder.exists():
        return folder
    model_type = "qwen3_5_moe" if experts else "qwen3_5"
    changes = {"model_type": model_type, "num_experts": experts, "num_experts_per_tok": min(experts, 2)}
    shutil.copytree(tiny.build(checkpoints, "hybrid", **changes), folder)
    text = json.loads((folder / "config.json").read_text()) | SIZES | changes
    config = {"model_type": model_type, "eos_token_id": text["eos_token_id"], "text_config": text}
    (folder / "config.json").write_text(json.dumps(config))
    if head:
        weights = {f"mtp.{name}": array for name, array in _head(text).items()}
        mx.save_safetensors(str(folder / "model-mtp.safetensors"), weights, {"format": "pt"})
    return folder


def split_off(folder):
    """By mlx-vlm itself."""
    from mlx_vlm.speculative.drafters.mtp_split import detect_mtp_splitter

    output = folder.with_name(f"{folder.name}-mtp")
    return output if output.exists() else detect_mtp_splitter(folder).split(str(folder), str(output))


def quantized(head):
    folder = shutil.copytree(head, head.with_name(f"{head.name}-4bit"))
    weights = {}
    for name, array in mx.load(str(head / "model.safetensors")).items():
        parts = mx.quantize(array, group_size=32, bits=4) if array.ndim > 1 else [array]
        names = (name.removesuffix("weight") + part for part in ("weight", "scales", "biases"))
        weights.update(zip(names, parts, strict=False))
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    config = json.loads((head / "config.json").read_text()) | {"quantization": {"group_size": 32, "bits": 4}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _head(text):
    width, head, inner = text["hidden_size"], text["head_dim"], text["intermediate_size"]
    queries, keys = text["num_attention_heads"] * head, text["num_key_value_heads"] * head
    layer = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.q_norm.weight": (head,),
        "self_attn.k_norm.weight": (head,),
        "self_attn.q_proj.weight": (2 * queries, width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
    }
    mlp = "mlp"
    if experts := text["num_experts"]:
        mlp, inner = "mlp.shared_expert", text["moe_intermediate_size"]
        layer |= {
            "mlp.gate.weight": (experts, width),
            "mlp.shared_expert_gate.weight": (1, width),
            "mlp.experts.gate_up_proj": (experts, 2 * inner, width),
            "mlp.experts.down_proj": (experts, width, inner),
        }
    layer |= {f"{mlp}.{name}_proj.weight": (inner, width) for name in ("gate", "up")}
    layer[f"{mlp}.down_proj.weight"] = (width, inner)
    shapes = {f"layers.0.{name}": shape for name, shape in layer.items()} | {"fc.weight": (width, 2 * width)}
    shapes |= {f"{name}.weight": (width,) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    mx.random.seed(2)
    return {name: 0.2 * mx.random.normal(shape) for name, shape in shapes.items()}
