"""Models and trained drafters with random weights, in their published layouts, and what mlx-vlm guesses."""

import importlib
import json
import shutil
from functools import partial

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_model

from inference.runner.fusion.taps import tapped
from tests.support import heads, tiny

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
ROUTED = EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.0}
WINDOWS = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA = WINDOWS | {"global_head_dim": 16, "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
MODELS = {
    "llama": {"num_hidden_layers": 7},
    "qwen3": {"num_hidden_layers": 4},
    "gpt_oss": WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gemma4_text": GEMMA | {"tie_word_embeddings": True},
    "glm4_moe_lite": tiny.ARCHITECTURES["latent"]
    | ROUTED
    | {"model_type": "glm4_moe_lite", "first_k_dense_replace": 1},
    "bailing_moe_v3": tiny.ARCHITECTURES["latent"]
    | ROUTED
    | {"model_type": "bailing_hybrid", "architectures": ["BailingMoeV3ForCausalLM"], "layer_group_size": 2}
    | {"num_experts": 4, "num_shared_experts": 1, "moe_shared_expert_intermediate_size": 32, "head_dim": 32}
    | {"first_k_dense_replace": 1, "n_group": 2, "moe_router_enable_expert_bias": True},
    "mellum": WINDOWS
    | EXPERTS
    | {"num_experts": 4, "rope_parameters": {kind: {"rope_theta": 1e4} for kind in WINDOWS["layer_types"]}},
    "nemotron_h": ROUTED
    | dict.fromkeys(("attention_bias", "mamba_proj_bias", "mlp_bias", "use_bias", "use_conv_bias"), False)
    | {"mamba_num_heads": 2, "mamba_head_dim": 16, "ssm_state_size": 32, "conv_kernel": 4, "n_groups": 1}
    | {"layer_norm_epsilon": 1e-5, "hybrid_override_pattern": "M*", "mtp_hybrid_override_pattern": "*E"},
}


def model(checkpoints, kind, head=None):
    """`head` takes the config, and gives the tensors of a head that the checkpoint is to carry."""
    folder = checkpoints.root / f"drafted-{kind}"
    if folder.exists():
        return folder
    shutil.copytree(tiny.build(checkpoints, "attention"), folder)
    config = (
        _config(folder) | {"model_type": kind, "num_nextn_predict_layers": int(bool(head))} | MODELS[kind]
    )
    module = importlib.import_module(f"mlx_lm.models.{kind}")
    _save(folder, config, _random(module.Model(module.ModelArgs.from_dict(dict(config)))))
    if head:
        # mlx-lm would refuse Mellum's head, were it in one of the model's own files.
        name = "mtp" if kind == "mellum" else "model-mtp"
        mx.save_safetensors(str(folder / f"{name}.safetensors"), head(config), {"format": "pt"})
    return folder


def native(kind, checkpoints):
    def head(text):
        weights = _random(_drafter({"model_type": f"{kind}_mtp", "text_config": text}))
        return {f"mtp.{name}": array for name, array in _experts_apart(weights).items()}

    return model(checkpoints, kind, head)


def ling(checkpoints):
    def head(text):
        weights = _experts_apart(_random(_drafter({"model_type": "bailing_hybrid_mtp", "text_config": text})))
        return {name.replace("mtp", "model.layers.2"): array for name, array in weights.items()}

    return model(checkpoints, "bailing_moe_v3", head)


def glm(checkpoints):
    def head(text):
        weights = _experts_apart(_random(_glm_layer(text)))
        keys, values = (weights.pop(f"self_attn.{name}.weight") for name in ("embed_q", "unembed_out"))
        weights["self_attn.kv_b_proj.weight"] = mx.concatenate([keys.swapaxes(1, 2), values], 1).flatten(0, 1)
        width, table = text["hidden_size"], (text["vocab_size"], text["hidden_size"])
        shapes = {"eh_proj": (width, 2 * width), "embed_tokens": table, "shared_head.head": table}
        shapes |= dict.fromkeys(("enorm", "hnorm", "shared_head.norm"), (width,))
        weights |= {f"{name}.weight": _noise(shape) for name, shape in shapes.items()}
        return {f"model.layers.2.{name}": array for name, array in weights.items()}

    return model(checkpoints, "glm4_moe_lite", head)


def eagle(checkpoints, kind="llama", **changes):
    target = model(checkpoints, kind)
    sizes = tiny.COMMON | {"num_hidden_layers": 1, "vocab_size": _config(target)["vocab_size"]}
    config = {"speculators_model_type": "eagle3", "transformer_layer_config": sizes}
    return target, _apart(target, "eagle3", config | {"draft_vocab_size": sizes["vocab_size"] // 2} | changes)


def block(kind, name, checkpoints, *, is_reduced=False, **changes):
    target = model(checkpoints, kind)
    text = _config(target)
    config = tiny.COMMON | {"model_type": "qwen3", "vocab_size": text["vocab_size"], "block_size": 5}
    config |= {"num_target_layers": text["num_hidden_layers"]}
    config |= {"dflash_config": {"mask_token_id": 9, "target_layer_ids": [0, 1]}}
    config |= {"draft_vocab_size": text["vocab_size"] // 2} if is_reduced else {}
    return target, _apart(target, name, config | changes)


def assistant(checkpoints):
    target = model(checkpoints, "gemma4_text")
    config = {"model_type": "gemma4_assistant", "backbone_hidden_size": 32, "text_config": _config(target)}
    return target, _apart(target, "assistant", config)


def _split_off(folder):
    return folder, heads.split_off(folder)


CONVOLVED = {"conv_kernel_size": 2, "conv_group_size": 8, "selector_rank": 8, "selector_top_k": 4}
# Each gives a model and its draft, which is None for a head that the model carries.
PAIRS = {
    "qwen": lambda checkpoints: (heads.qwen(checkpoints, experts=4), None),
    "qwen-apart": lambda checkpoints: _split_off(heads.qwen(checkpoints)),
    "glm": lambda checkpoints: (glm(checkpoints), None),
    "nemotron": lambda checkpoints: (native("nemotron_h", checkpoints), None),
    "ling": lambda checkpoints: (ling(checkpoints), None),
    "mellum-apart": lambda checkpoints: _split_off(native("mellum", checkpoints)),
    "eagle3": eagle,
    "eagle3-gpt-oss": partial(
        eagle, kind="gpt_oss", eagle_aux_hidden_state_layer_ids=[1, 2, 2], norm_before_fc=True
    ),
    "dflash": partial(block, "qwen3", "dflash", **WINDOWS),
    "dflash2": partial(block, "qwen3", "dflash2", architectures=["DFlash2DraftModel"], **CONVOLVED),
    "dspark": partial(block, "qwen3", "dspark", markov_rank=8, is_reduced=True),
    "dspark-gemma": partial(
        block,
        "gemma4_text",
        "dspark",
        architectures=["Gemma4DSparkModel"],
        markov_rank=8,
        global_head_dim=16,
        attention_k_eq_v=False,
    ),
    "assistant": assistant,
}


class Reference:
    """mlx-vlm's own drafter, on the whole history and with nothing cached. For GLM, which has none, ours."""

    def __init__(self, target, draft):
        from mlx_vlm.speculative import load_drafter

        self._model, self._text = load_model(target)
        self._model = getattr(self._model, "language_model", self._model)
        if self._text["model_type"] == "glm4_moe_lite":
            self._kind, self._weights = "glm", mx.load(str(heads.split_off(target) / "model.safetensors"))
            return
        self._drafter, self._kind = load_drafter(str(draft))
        self._drafter.validate_target_compatibility = lambda model: None  # It knows only its own models.
        if self._kind == "mtp" and self._text["model_type"] == "gemma4_text":
            # Its mask would hide the oldest key of a full window, which the model itself attends to.
            self._drafter.config.text_config.sliding_window += 1
        if self._kind == "eagle3" and not self._drafter.config.eagle_aux_hidden_state_layer_ids:
            self._drafter.config.capture_layer_ids = [1, 2, 3]  # The inputs of layers 2, 7 // 2 and 7 - 3.

    def guess(self, tokens, count, banned):
        """`banned` are kept from the first guess."""
        self.totals = []  # Each guess's log-sum of logits.
        body = self._model.get("model") or self._model.backbone
        outputs, cache, history = [], make_prompt_cache(self._model), mx.array([tokens[:-1]])

        def note(call, *arguments, **options):
            output = call(*arguments, **options)
            outputs.append(output[0] if isinstance(output, tuple) else output)
            return output

        with tapped((layer, note) for layer in body.layers):
            last = body(history, cache=cache)
        if self._kind == "glm":
            return self._guess_as_glm(tokens, last, count, banned)
        drafter, config, calls = self._drafter, self._drafter.config, []
        self._model.logits_from_hidden = self._model.get("lm_head")  # As mlx-vlm's Ling names it.
        own_cache = drafter.reset(self._model)

        def sample(logits):
            self.totals += logits.logsumexp(-1).flatten().tolist()
            if not calls and drafter.get("d2t") is None:
                first = logits if logits.ndim == 2 else logits[:, 0]
                first[:, mx.array(list(banned))] = -mx.inf
                logits = first if logits.ndim == 2 else mx.concatenate([first[:, None], logits[:, 1:]], 1)
            elif not calls:
                ids = mx.arange(drafter.d2t.size) + drafter.d2t
                logits = mx.where((ids[:, None] == mx.array(list(banned))).any(1), -mx.inf, logits)
            calls.append(logits)
            return logits.argmax(-1)

        size = count + 1
        if self._kind != "mtp":
            watched = getattr(config, "capture_layer_ids", config.target_layer_ids)
            last = mx.concatenate([outputs[index] for index in watched], axis=-1)
        if self._kind == "dflash":
            size = config.runtime_block_size or config.block_size
        elif own_cache:
            drafter.prefill_from_target_hidden(history, last, tokens[-1], sample)
        else:
            (keys, values), full = (layer.keys_and_values() for layer in cache)
            window = (keys[:, :, -cache[0].max_size :], values[:, :, -cache[0].max_size :])
            shared = {"sliding_attention": window, "full_attention": full}
            drafter.set_shared_kv(shared, history.size, position=history.size - 1)
            last = last[:, -1:]
        return drafter.draft_block(tokens[-1], last, own_cache, size, sample)[0, :count].tolist()

    def _guess_as_glm(self, tokens, states, count, banned):
        weights = {
            name.removeprefix("model."): each.astype(mx.float32) for name, each in self._weights.items()
        }
        layer, tokens = _glm_layer(self._text), tokens[1:]
        layer.load_weights([(name[10:], each) for name, each in weights.items() if "mtp_block" in name])

        def norm(name, array):
            return mx.fast.rms_norm(array, weights[f"{name}.weight"], 1e-5)

        for ahead in range(count):
            both = [norm("enorm", self._model.model.embed_tokens(mx.array([tokens]))), norm("hnorm", states)]
            hidden = layer(mx.concatenate(both, -1) @ weights["eh_proj.weight"].T, mx.tri(len(tokens)) > 0)
            states = mx.concatenate([states, norm("shared_head_norm", hidden[:, -1:])], axis=1)
            logits = self._model.lm_head(states[0, -1])
            self.totals.append(logits.logsumexp().item())
            if not ahead:
                logits[mx.array(list(banned))] = -mx.inf
            tokens.append(logits.argmax().item())
        return tokens[-count:]


def _apart(target, name, config):
    folder = target.with_name(f"{target.name}-{name}")
    if not folder.exists():
        folder.mkdir()
        weights = _random(_drafter(config))
        if "d2t" in weights:  # It has the tokens with odd ids.
            weights["d2t"] = mx.arange(weights["d2t"].size, dtype=mx.int64) + 1
        _save(folder, config, weights)
    return folder


def _drafter(config):
    from mlx_vlm.utils import get_model_and_args

    package = get_model_and_args(config)[0]
    return package.Model(package.ModelConfig.from_dict(json.loads(json.dumps(config))))


def _glm_layer(text):
    from mlx_lm.models.glm4_moe_lite import Glm4MoeLiteDecoderLayer, ModelArgs

    return Glm4MoeLiteDecoderLayer(ModelArgs.from_dict(text), 2)


def _experts_apart(weights):
    for name in [name for name in weights if ".switch_mlp." in name]:
        published = name.replace("fc1", "up_proj").replace("fc2", "down_proj")
        for index, array in enumerate(weights.pop(name)):
            weights[published.replace("switch_mlp", f"experts.{index}")] = array
    return weights


def _random(network):
    mx.random.seed(3)
    return {name: _noise(array.shape) for name, array in tree_flatten(network.parameters())}


def _noise(shape):
    """Norms too, so that a missing or a doubled one shows."""
    return (len(shape) == 1) + 0.2 * mx.random.normal(shape)


def _config(folder):
    return json.loads((folder / "config.json").read_text())


def _save(folder, config, weights):
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps(config))
