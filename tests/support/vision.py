"""Tiny vision checkpoints with random weights, in the layouts of real ones, and pictures to show them."""

import base64
import importlib
import io
import json

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from PIL import Image
from transformers import AutoTokenizer

from inference.jobs import Message, Picture
from inference.pictures import with_parts
from tests.conformance import scripted
from tests.support.tiny import COMMON

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}PICTURE{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT = COMMON | {"head_dim": 32, "num_attention_heads": 2, "hidden_size": 64, "rms_norm_eps": 1e-6}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN = {
    "tokens": {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    },
    "picture": "<|vision_start|><|image_pad|><|vision_end|>",
    "processor": {
        "processor_class": "Qwen3VLProcessor",
        "patch_size": 8,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "size": {"shortest_edge": 1024, "longest_edge": 65536},
    },
}
QWEN_TOWER = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "out_hidden_size": 64,
    "num_heads": 2,
    "patch_size": 8,
    "num_position_embeddings": 16,
}
LAYOUTS = {
    "qwen3_5": QWEN
    | {
        "text": {
            "model_type": "qwen3_5_text",
            "full_attention_interval": 2,
            "linear_num_value_heads": 2,
            "linear_num_key_heads": 1,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 16,
            "linear_conv_kernel_dim": 4,
            "rope_parameters": {
                "rope_type": "default",
                "mrope_interleaved": True,
                "mrope_section": [3, 3, 2],
                "rope_theta": 100,
                "partial_rotary_factor": 0.5,
            },
        },
        "vision": QWEN_TOWER | {"model_type": "qwen3_5"},
    },
    "qwen3_vl": QWEN
    | {
        "text": {
            "model_type": "qwen3_vl_text",
            "rope_theta": 100,
            "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [6, 5, 5]},
        },
        "vision": QWEN_TOWER | {"model_type": "qwen3_vl", "deepstack_visual_indexes": [0]},
    },
    "gemma3": {
        "tokens": {
            "image_token": "<image_soft_token>",
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
        },
        "picture": "<start_of_image>",
        "processor": {
            "processor_class": "Gemma3Processor",
            "image_processor_type": "Gemma3ImageProcessor",
            "image_seq_length": 16,
            "size": {"height": 64, "width": 64},
        },
        "text": {
            "model_type": "gemma3_text",
            "sliding_window": 24,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 32,
            "rope_theta": 1e6,
            "mm_tokens_per_image": 16,
        },
        "vision": TOWER | {"model_type": "siglip_vision_model", "patch_size": 8, "image_size": 64},
    },
    "gemma4": {
        "tokens": {
            "image_token": "<|image|>",
            "boi_token": "<|image>",
            "eoi_token": "<image|>",
            "video_token": "<|video|>",
        },
        "picture": "<|image|>",
        "processor": {
            "processor_class": "Gemma4Processor",
            "image_processor": {"patch_size": 4, "max_soft_tokens": 70, "pooling_kernel_size": 3},
        },
        "text": {
            "model_type": "gemma4_text",
            # A global layer's mask shows in a reply only if a later layer has keys of its own.
            "num_hidden_layers": 6,
            "num_kv_shared_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"] * 3,
            "sliding_window": 80,
            "global_head_dim": 32,
            "hidden_size_per_layer_input": 8,
            "use_bidirectional_attention": "vision",
            "rope_parameters": {
                "full_attention": {
                    "rope_type": "proportional",
                    "rope_theta": 1e6,
                    "partial_rotary_factor": 0.25,
                },
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            },
            "tie_word_embeddings": True,
        },
        "vision": TOWER
        | {
            "model_type": "gemma4_vision",
            "num_key_value_heads": 2,
            "head_dim": 16,
            "patch_size": 4,
            "default_output_length": 70,
            "position_embedding_size": 256,
        },
    },
    "mistral3": {
        "tokens": {
            "image_token": "[IMG]",
            "image_break_token": "[IMG_BREAK]",
            "image_end_token": "[IMG_END]",
        },
        "picture": "[IMG]",
        "processor": {
            "processor_class": "PixtralProcessor",
            "image_processor_type": "PixtralImageProcessor",
            "patch_size": 8,
            "spatial_merge_size": 2,
            "size": {"longest_edge": 64},
        },
        "text": {"model_type": "mistral"},
        "vision": TOWER
        | {"model_type": "pixtral", "hidden_act": "silu", "patch_size": 8, "image_size": 64, "head_dim": 16},
    },
    # SmolVLM's, which mlx-lm does not load.
    "idefics3": {
        "tokens": {
            "image_token": "<image>",
            "fake_image_token": "<fake_token_around_image>",
            "end_of_utterance_token": "<end_of_utterance>",
        },
        "picture": "<image>",
        "processor": {
            "processor_class": "Idefics3Processor",
            "image_processor_type": "Idefics3ImageProcessor",
            "image_seq_len": 4,
            "size": {"longest_edge": 64},
            "max_image_size": {"longest_edge": 32},
        },
        "text": {"model_type": "llama"},
        "vision": TOWER | {"model_type": "idefics3", "patch_size": 8, "image_size": 32},
    },
}


def build(checkpoints, layout, *, with_tower=True):
    """Without its tower, it is what a conversion by mlx-lm leaves."""
    folder = checkpoints.root / f"vision-{layout}-{with_tower}"
    if folder.exists():
        return folder
    given = LAYOUTS[layout]
    scripted.build("hermes", [{"id": "none", "output": "The quick brown fox."}], folder)
    eos = json.loads((folder / "config.json").read_text())["eos_token_id"]
    tokenizer = AutoTokenizer.from_pretrained(folder, extra_special_tokens=given["tokens"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.chat_template = TEMPLATE.replace("PICTURE", given["picture"])
    tokenizer.save_pretrained(folder)
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(text) for name, text in given["tokens"].items()}
    sizes = dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), len(tokenizer))
    config = ids | {
        "model_type": layout,
        "eos_token_id": eos,
        "pad_token_id": tokenizer.pad_token_id,
        "image_token_index": ids["image_token_id"],
        "vocab_size": len(tokenizer),
        "text_config": TEXT | given["text"] | sizes,
        "vision_config": given["vision"],
    }
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("preprocessor_config.json", "processor_config.json"):
        (folder / name).write_text(json.dumps(given["processor"]))
    weights = {
        name: array for name, array in _weights(config) if with_tower or name.startswith("language_model")
    }
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    return folder


def _weights(config):
    from mlx_vlm.utils import update_module_configs

    module = importlib.import_module(f"mlx_vlm.models.{config['model_type']}")
    config = json.loads(json.dumps(config))
    parsed = update_module_configs(module.ModelConfig.from_dict(config), module, config, ["text", "vision"])
    mx.random.seed(0)
    for name, array in tree_flatten(module.Model(parsed).parameters()):
        if config["model_type"] == "gemma3" and "lm_head" in name:
            continue  # It is the table of embeddings.
        # Some start as all ones or zeros, with which every picture would look alike.
        yield name, array + 0.1 * mx.random.normal(array.shape) if array.ndim > 1 else array


def noise(seed, size=(96, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def message(*parts, role="user", low_detail=False, **fields):
    """Of texts, images and bytes."""
    files = [saved(part) if isinstance(part, Image.Image) else part for part in parts]
    pictures = [
        x if isinstance(x, str) else Picture(f"part[{i}]", x, low_detail) for i, x in enumerate(files)
    ]
    return with_parts(Message(role, **fields), pictures)
