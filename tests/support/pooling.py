"""Tiny embedding models and rerankers with random weights, in the files that their makers publish."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"

WIDTH, INNER, LAYERS, HEADS, POSITIONS, WINDOW = 32, 64, 3, 2, 512, 8
COMMON = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "max_position_embeddings": POSITIONS,
}
DECODER = {"num_key_value_heads": 1, "head_dim": 16, "rms_norm_eps": 1e-6, "rope_theta": 1e6}
CONFIGS = {
    "bert": {"type_vocab_size": 2, "layer_norm_eps": 1e-5, "hidden_act": "gelu", "pad_token_id": 0},
    "xlm-roberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5, "pad_token_id": 1},
    "modernbert": {
        "local_attention": WINDOW,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000.0,
        "local_rope_theta": 10000.0,
        "classifier_pooling": "mean",
    },
    "qwen3": DECODER | {"tie_word_embeddings": True},
    "gemma3_text": DECODER
    | {
        "use_bidirectional_attention": True,
        "sliding_window": WINDOW,
        "_sliding_window_pattern": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "rope_local_base_freq": 10000.0,
        "query_pre_attn_scalar": 16,
    },
}
# The class that transformers names, and what the names of a reranker's weights start with.
CLASSES = {
    "bert": ("Bert", "bert."),
    "xlm-roberta": ("XLMRoberta", "roberta."),
    "modernbert": ("ModernBert", "model."),
    "qwen3": ("Qwen3", "model."),
    "gemma3_text": ("Gemma3Text", ""),
}
POOLINGS = {"bert": "mean_tokens", "xlm-roberta": "cls_token", "qwen3": "lasttoken"}
MARKS = ["<s>", "<pad>", "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>"]
TEMPLATES = {
    "bert": ("<s> $A </s>", "<s> $A </s> $B:1 </s>:1"),
    "xlm-roberta": ("<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    "qwen3": ("$A <|endoftext|>", "$A $B"),
}
PROMPTS = {"query": "Find: ", "document": "Text: "}


def embedder(root, model_type, *, name=None, dtype=np.float32, modes=None, dense=(), normalise=True):
    """`dense` holds each further layer's width and activation."""
    folder = root / (name or f"embedder-{model_type}")
    if folder.exists():
        return folder
    architecture = "Qwen3ForCausalLM" if model_type == "qwen3" else f"{CLASSES[model_type][0]}Model"
    _write_base(folder, model_type, dtype, "", {}, architectures=[architecture])
    modes = modes or [POOLINGS.get(model_type, "mean_tokens")]
    steps = [("", "Transformer"), ("1_Pooling", "Pooling")]
    _write(folder / "1_Pooling/config.json", {f"pooling_mode_{mode}": True for mode in modes})
    width = WIDTH * len(modes)
    if model_type == "gemma3_text":
        dense = [(4 * WIDTH, "linear.Identity"), (WIDTH, "linear.Identity")]
    for wider, activation in dense:
        steps.append((path := f"{len(steps)}_Dense", "Dense"))
        config = {"out_features": wider, "activation_function": f"torch.nn.modules.{activation}"}
        _write(folder / path / "config.json", config)
        shapes = _linear("linear", wider, width, bias=model_type != "gemma3_text")
        save_file(_random(shapes, dtype), folder / path / "model.safetensors")
        width = wider
    steps += [(f"{len(steps)}_Normalize", "Normalize")] * normalise
    modules = [{"path": path, "type": f"sentence_transformers.models.{step}"} for path, step in steps]
    _write(folder / "modules.json", modules)
    _write(folder / "config_sentence_transformers.json", {"prompts": PROMPTS, "default_prompt_name": None})
    return folder


def reranker(root, model_type):
    folder = root / f"Tiny-{model_type}-Reranker"
    head = {
        "bert": _linear("classifier", 1, WIDTH),
        "xlm-roberta": _linear("classifier.dense", WIDTH, WIDTH) | _linear("classifier.out_proj", 1, WIDTH),
        "modernbert": _linear("classifier", 1, WIDTH)
        | {"head.dense.weight": (WIDTH, WIDTH), "head.norm.weight": (WIDTH,)},
        "qwen3": {},
    }[model_type]
    name, prefix = CLASSES[model_type]
    config = {"architectures": [f"{name}ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    if not folder.exists():
        config = config if head else {"architectures": ["Qwen3ForCausalLM"]}
        _write_base(folder, model_type, np.float32, prefix, head, **config)
        if not head:
            steps = {"": "Transformer", "1_LogitScore": "LogitScore"}
            _write(folder / "modules.json", [{"path": path, "type": step} for path, step in steps.items()])
    return folder


def _write_base(folder, model_type, dtype, prefix, head, **config):
    _write(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    tokenizer = _tokenizer(model_type)
    tokenizer.save(str(folder / "tokenizer.json"))
    config |= COMMON | CONFIGS[model_type] | {"vocab_size": tokenizer.get_vocab_size()}
    _write(folder / "config.json", config | {"model_type": model_type})
    shapes = {prefix + name: shape for name, shape in _shapes(model_type, config).items()}
    save_file(_random(shapes | head, dtype), folder / "model.safetensors")


def _tokenizer(model_type):
    """A token for each character, and for "yes" and "no"."""
    words = [*MARKS, *string.printable, "ye", "yes", "no"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("y", "e"), ("ye", "s"), ("n", "o")]))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    tokenizer.add_special_tokens(MARKS)
    single, pair = TEMPLATES.get(model_type, ("<s> $A </s>", "<s> $A </s> $B </s>"))
    marks = [(mark, vocabulary[mark]) for mark in MARKS]
    tokenizer.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=marks)
    return tokenizer


def _shapes(model_type, config):
    table = (config["vocab_size"], WIDTH)
    if model_type in ("bert", "xlm-roberta"):
        shapes = {
            "embeddings.word_embeddings.weight": table,
            "embeddings.position_embeddings.weight": (POSITIONS, WIDTH),
            "embeddings.token_type_embeddings.weight": (config["type_vocab_size"], WIDTH),
        } | _linear("embeddings.LayerNorm", WIDTH)
        if not config["architectures"][0].startswith("XLMRobertaFor"):
            shapes |= _linear("pooler.dense", WIDTH, WIDTH)
        layer = _linear("intermediate.dense", INNER, WIDTH) | _linear("output.dense", WIDTH, INNER)
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            layer |= _linear(f"attention.{name}", WIDTH, WIDTH)
        layer |= _linear("attention.output.LayerNorm", WIDTH) | _linear("output.LayerNorm", WIDTH)
        return shapes | {f"encoder.layer.{i}.{name}": layer[name] for i in range(LAYERS) for name in layer}
    if model_type == "modernbert":
        shapes = {"embeddings.tok_embeddings": table, "embeddings.norm": (WIDTH,), "final_norm": (WIDTH,)}
        layer = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.Wo": (WIDTH, WIDTH), "attn_norm": (WIDTH,)}
        layer |= {"mlp.Wi": (2 * INNER, WIDTH), "mlp.Wo": (WIDTH, INNER), "mlp_norm": (WIDTH,)}
    else:
        shapes = {"embed_tokens": table, "norm": (WIDTH,)}
        sizes = {"q": WIDTH, "k": 16, "v": 16, "o": WIDTH}
        layer = {f"self_attn.{name}_proj": (size, WIDTH) for name, size in sizes.items()}
        layer |= {"self_attn.q_norm": (16,), "self_attn.k_norm": (16,), "mlp.down_proj": (WIDTH, INNER)}
        layer |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH)}
        norms = ["input", "post_attention"] + ["pre_feedforward", "post_feedforward"] * (
            model_type != "qwen3"
        )
        layer |= {f"{name}_layernorm": (WIDTH,) for name in norms}
    shapes |= {f"layers.{i}.{name}": layer[name] for i in range(LAYERS) for name in layer}
    return {f"{name}.weight": shape for name, shape in shapes.items() if name != "layers.0.attn_norm"}


def _linear(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _random(shapes, dtype):
    random = np.random.default_rng(0)
    centres = {name: "norm.weight" in name.lower() for name in shapes}
    return {name: random.normal(centres[name], 0.2, shape).astype(dtype) for name, shape in shapes.items()}


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
