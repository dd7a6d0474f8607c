"""Builds a stand-in: a checkpoint with a real model's layout and cost, whose replies are known.

    python -m tests.benchmarks.standin LAYOUT FOLDER [--bits N]

Every weight is random and every layer is computed, but the layers add little to a token's embedding, and the
output matrix maps each word to the next of the vocabulary. So a reply counts on from the last word of the
last message, in any precision and on any server. A prompt that holds some of those words can be copied from.

Attention does not decide the reply, so a stand-in measures speed and cannot show that a cache is right.
"""

import argparse
import importlib
import itertools
import json
import string
from pathlib import Path

SPECIAL = ["<|im_start|>", "<|im_end|>"]
FIRST_WORD = 256 + len(SPECIAL)

DENSE = {
    "model_type": "qwen3",
    "head_dim": 128,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "vocab_size": 151_936,
}
EXPERTS = {"model_type": "qwen3_moe", "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True}


def sizes(layers, width, feed_forward, heads, kv_heads, **others):
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": feed_forward,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    } | others


# As many operations as a real model and almost no arithmetic, so on a CPU these are bound by launches.
THIN = DENSE | sizes(36, 128, 256, 2, 1, head_dim=32, vocab_size=16_384)
THIN_EXPERTS = (
    THIN
    | EXPERTS
    | {"num_hidden_layers": 48, "num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
)
LAYOUTS = {
    "dense-8b": DENSE | sizes(36, 4096, 12288, 32, 8),
    "moe-30b": DENSE
    | EXPERTS
    | sizes(48, 2048, 6144, 32, 4, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768),
    "thin": THIN,
    "thin-moe": THIN_EXPERTS,
    "thin-hybrid": THIN_EXPERTS
    | {
        "model_type": "qwen3_next",
        "full_attention_interval": 4,
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_conv_kernel_dim": 4,
        "shared_expert_intermediate_size": 64,
        "partial_rotary_factor": 0.25,
    },
    "tiny": THIN | {"num_hidden_layers": 2},
}

# An assistant's turn opens with the last word of the message before it, from which the model counts on.
TEMPLATE = (
    "{% macro text(m) %}"
    "{{ m.content if m.content is string else m.content | map(attribute='text') | join }}"
    "{% endmacro %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}{{ text(loop.previtem)[-5:] }} {{ text(m) | trim }}"
    "{% else %}{{ text(m) }}{% endif %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ text(messages[-1])[-5:] }}{% endif %}"
)


def words_of(config):
    spellings = itertools.product(string.ascii_lowercase, repeat=4)
    return [
        " " + "".join(each)
        for each in itertools.islice(spellings, min(config["vocab_size"] - FIRST_WORD, 151_000))
    ]


def write_tokenizer(words, folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = [
        *sorted(pre_tokenizers.ByteLevel.alphabet()),
        *SPECIAL,
        *(word.replace(" ", "Ġ") for word in words),
    ]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIAL[1],
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def build(layout, folder, bits):
    import mlx.core as mx
    from mlx import nn
    from mlx.utils import tree_flatten

    config = LAYOUTS[layout] | {
        "max_position_embeddings": 262_144,
        "tie_word_embeddings": False,
        "eos_token_id": FIRST_WORD - 1,
    }
    words = words_of(config)
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(config))
    for name, part in model.named_modules():
        if name.endswith(("o_proj", "out_proj", "down_proj")):
            part.weight = part.weight * 0.01
    embedding = model.model.embed_tokens.weight = mx.random.normal(model.model.embed_tokens.weight.shape)
    head, rows = mx.zeros_like(embedding), slice(FIRST_WORD, FIRST_WORD + len(words))
    head[rows] = mx.roll(embedding[rows], 1, axis=0)
    model.lm_head.weight = head * (40 / config["hidden_size"])
    model.set_dtype(mx.float32 if bits == 32 else mx.bfloat16)
    if bits < 16:
        nn.quantize(model, group_size=64, bits=bits)
        config["quantization"] = {"group_size": 64, "bits": bits}
    weights = dict(tree_flatten(model.parameters()))
    for weight in weights.values():
        mx.eval(weight)  # One at a time, so that the unquantized model is never whole in memory.
    folder.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(words, folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--bits", type=int, choices=[4, 8, 16, 32], default=4, help="on a CPU, only 32 is fast"
    )
    build(**vars(parser.parse_args()))
