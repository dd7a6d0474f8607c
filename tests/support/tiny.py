"""Tiny checkpoints with random weights, one for each kind of cache."""

import importlib
import json

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.utils import quantize_model

from tests.conformance import scripted

COMMON = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}
ARCHITECTURES = {
    "attention": {"model_type": "llama"},
    "sliding": {"model_type": "gemma3_text", "sliding_window": 24, "sliding_window_pattern": 2},
    "hybrid": {
        "model_type": "qwen3_next",
        "full_attention_interval": 2,
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 16,
        "linear_conv_kernel_dim": 4,
        "num_experts": 0,
        "num_experts_per_tok": 0,
        "decoder_sparse_step": 1,
        "shared_expert_intermediate_size": 32,
        "mlp_only_layers": [],
        "moe_intermediate_size": 32,
        "partial_rotary_factor": 0.5,
    },
    "latent": {
        "model_type": "deepseek_v3",
        "num_key_value_heads": 2,
        "kv_lora_rank": 32,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 32,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
        "n_routed_experts": 4,
        "first_k_dense_replace": 8,
    },
    "padded": {"model_type": "gemma2", "query_pre_attn_scalar": 16, "num_key_value_heads": 2},
    "unbatchable": {
        "model_type": "llama4",
        "num_hidden_layers": 4,
        "attention_bias": False,
        "attention_chunk_size": 32,
        "interleave_moe_layer_step": 8,
        "intermediate_size_mlp": 64,
        "num_experts_per_tok": 1,
        "num_local_experts": 1,
        "rope_scaling": None,
        "use_qk_norm": False,
    },
}
ODDITIES = {
    # Its cache can merge, but the model then fails.
    "batch-shy": {
        "model_type": "gpt_bigcode",
        "n_embd": 32,
        "n_head": 2,
        "n_inner": 64,
        "n_layer": 1,
        "n_positions": 4096,
        "layer_norm_epsilon": 1e-5,
        "num_key_value_heads": None,
    },
    # It runs in a batch, but padding changes its output.
    "padding-shy": {
        "model_type": "afm7",
        "hidden_dim": 32,
        "num_layers": 2,
        "num_kv_reuse_layers": 1,
        "num_heads": 2,
        "num_kv_heads": 1,
    },
    # Its cache is of its own kind: a window, and compressed rows that grow.
    "own-cache": {
        "model_type": "deepseek_v41",
        "q_lora_rank": 32,
        "head_dim": 64,
        "qk_rope_head_dim": 16,
        "o_groups": 1,
        "o_lora_rank": 16,
        "moe_intermediate_size": 32,
        "n_routed_experts": 2,
        "num_experts_per_tok": 1,
        "sliding_window": 32,
        "compress_ratios": [0, 2],
        "kv_source_layer_ids": [1],
        "index_source_layer_ids": [1],
        "index_n_heads": 2,
        "index_head_dim": 32,
        "index_topk": 16,
    },
    # Every second layer attends to the KV of the one before.
    "shared-kv": {
        "model_type": "hunyuan",
        "num_hidden_layers": 4,
        "use_cla": True,
        "cla_share_factor": 2,
        "use_qk_norm": False,
        "attention_bias": False,
        "moe_topk": 1,
        "num_experts": 1,
        "num_shared_expert": 0,
        "use_mixed_mlp_moe": False,
        "rope_scaling": {"alpha": 1.0, "factor": 1.0, "type": "dynamic"},
    },
    # Gemma 4: its last layers attend to earlier ones' KV, and each layer has an embedding of its own.
    "per-layer-inputs": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 6,
        "num_kv_shared_layers": 2,
        "sliding_window": 24,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 1024,
    },
    "window-last": {
        "model_type": "olmo3",
        "sliding_window": 24,
        "layer_types": ["full_attention", "sliding_attention"],
    },
    "wide-window": ARCHITECTURES["sliding"] | {"sliding_window": 2048},
}
# Put before the template, it moves the tools behind the system prompt.
SYSTEM_FIRST = """\
{%- if messages[0].role == 'system' %}
{{- '<|im_start|>system\\n' + messages[0].content + '<|im_end|>\\n' }}{% set messages = messages[1:] %}
{%- endif %}
"""


def build(checkpoints, kind, *, dtype=mx.float32, quantized=False, **changes):
    """A checkpoint with the hermes family's tokenizer and template. `changes` go into its config."""
    folder = checkpoints.root / "-".join(
        map(str, ["tiny", kind, dtype.size, quantized, *changes, *changes.values()])
    )
    if folder.exists():
        return folder
    scripted.build("hermes", [{"id": "none", "output": "The quick brown fox."}], folder)
    original = json.loads((folder / "config.json").read_text())
    architecture = (ARCHITECTURES | ODDITIES)[kind] | changes
    config = COMMON | architecture | {key: original[key] for key in ("vocab_size", "eos_token_id")}
    if config["model_type"] == "llama4":
        config = {"model_type": "llama4", "text_config": config}
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(dict(config)))
    model.set_dtype(dtype)
    if quantized:
        model, config = quantize_model(model, config, group_size=32, bits=4)
    weights = dict(tree_flatten(model.parameters()))
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder
