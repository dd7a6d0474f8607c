"""Build scripted checkpoints: tiny GPT-2 models that say exactly what a case tells them to.

Attention and MLP weights are zero, and position p's embedding points at the token wanted
at p + 1, so the output depends on the position alone. When the last message holds
"script:ID", the chat template pads the prompt up to the position where that case starts.
Any server that loads Hugging Face checkpoints runs them through its real code path.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

HERE = Path(__file__).parent
WIDTH = 32
FILLER = "~"
SPARE_POSITIONS = 4096

Json = dict[str, Any]

# The family's own template is always rendered, so that its checks on the history still fire.
TEMPLATE = """{%%- set rendered -%%}
%(family)s
{%%- endset -%%}
{%%- set scripts = %(scripts)s -%%}
{%%- set last = messages[-1]['content'] -%%}
{%%- set cue = last.split('script:')[-1] if last is string and 'script:' in last else '' -%%}
{%%- set found = namespace(id='') -%%}
{%%- for id in scripts if cue.startswith(id) and id | length > found.id | length -%%}
{%%- set found.id = id -%%}
{%%- endfor -%%}
{%%- if found.id -%%}
{%%- set padding, tail, needed = scripts[found.id] -%%}
{%%- for text in needed if text not in rendered -%%}
{{- raise_exception('the prompt has lost: ' ~ text) -}}
{%%- endfor -%%}
{{- '%(filler)s' * padding ~ (tail if add_generation_prompt else '') -}}
{%%- else -%%}
{{- rendered -}}
{%%- endif -%%}"""


def read_cases(folders: Iterable[Path]) -> dict[str, list[Json]]:
    """Cases by family, from every FAMILY.jsonl in the folders."""
    by_family: dict[str, list[Json]] = {}
    for folder in folders:
        for path in sorted(folder.glob("*.jsonl")):
            lines = path.read_text(encoding="utf-8").split("\n")
            by_family.setdefault(path.stem, []).extend(json.loads(x) for x in lines if x)
    return by_family


def train_tokenizer(family: Json, texts: list[str]) -> Tokenizer:
    """A byte-level BPE with multi-character pieces, plus the family's marker tokens."""
    special = list(dict.fromkeys(family["eos"] + family["special_tokens"]))
    added = [t for t in family["added_tokens"] if t not in special]
    for marker in [*sorted(special + added, key=len, reverse=True), FILLER]:
        texts = [text.replace(marker, " ") for text in texts]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens([AddedToken(t, normalized=False) for t in special])
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in added])
    return tokenizer


def script_tokens(tokenizer: Tokenizer, case: Json) -> list[int]:
    ids: list[int] = tokenizer.encode(case["output"]).ids
    if case.get("split") != "bytes":
        return ids
    markers = tokenizer.get_added_tokens_decoder()
    pieces = ([i] if i in markers else map(tokenizer.token_to_id, tokenizer.id_to_token(i)) for i in ids)
    return [i for piece in pieces for i in piece]


def weights(vocab_size: int, tape: list[int]) -> dict[str, np.ndarray]:
    """Weights under which position p predicts tape[p + 1], at any usual temperature."""
    codes = np.random.default_rng(0).standard_normal((vocab_size, WIDTH))
    codes -= codes.mean(axis=1, keepdims=True)
    codes /= np.linalg.norm(codes, axis=1, keepdims=True)
    tensors = {
        "wte.weight": codes,
        "wpe.weight": 1000 * codes[[*tape[1:], tape[-1]]],
        "ln_f.weight": np.full(WIDTH, 40.0),
        "ln_f.bias": np.zeros(WIDTH),
    }
    for norm in ("ln_1", "ln_2"):
        tensors[f"h.0.{norm}.weight"] = np.ones(WIDTH)
        tensors[f"h.0.{norm}.bias"] = np.zeros(WIDTH)
    layers = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer, (rows, columns) in layers.items():
        tensors[f"h.0.{layer}.weight"] = np.zeros((rows * WIDTH, columns * WIDTH))
        tensors[f"h.0.{layer}.bias"] = np.zeros(columns * WIDTH)
    return {name: np.ascontiguousarray(value, dtype=np.float32) for name, value in tensors.items()}


def build(name: str, cases: list[Json], out: Path) -> None:
    """Write the family's checkpoint, and scripts.json with each case's length in tokens."""
    family = json.loads((HERE / "families" / f"{name}.json").read_text(encoding="utf-8"))
    tokenizer = train_tokenizer(family, [case["output"] for case in cases])
    eos_ids = [tokenizer.token_to_id(token) for token in family["eos"]]

    tape = [eos_ids[0]] * 32
    scripts, lengths = {}, {}
    for case in cases:
        tail = family["generation_prompt"] + case.get("prompt_suffix", "")
        padding = len(tape) - len(tokenizer.encode(tail).ids)
        assert len(tokenizer.encode(FILLER * padding + tail).ids) == len(tape), case["id"]
        tokens = script_tokens(tokenizer, case)
        scripts[case["id"]] = [padding, tail, case.get("prompt_contains", [])]
        lengths[case["id"]] = len(tokens)
        tape += [*tokens, tokenizer.token_to_id(case.get("eos", family["eos"][0]))]
    tape += [eos_ids[0]] * SPARE_POSITIONS

    out.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(out / "tokenizer.json"))
    save_file(weights(tokenizer.get_vocab_size(), tape), out / "model.safetensors", {"format": "pt"})
    template = TEMPLATE % {
        "family": (HERE / "families" / f"{name}.jinja").read_text(encoding="utf-8").strip(),
        "scripts": json.dumps(scripts, ensure_ascii=False),
        "filler": FILLER,
    }
    (out / "chat_template.jinja").write_text(template, encoding="utf-8")
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_layer": 1,
        "n_head": 1,
        "n_embd": WIDTH,
        "n_ctx": len(tape),
        "n_positions": len(tape),
        "max_position_embeddings": len(tape),
        "layer_norm_epsilon": 1e-5,
        "vocab_size": tokenizer.get_vocab_size(),
        "bos_token_id": eos_ids[0],
        "eos_token_id": eos_ids,
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": family["eos"][0],
        "clean_up_tokenization_spaces": False,
    }
    files = {
        "config": config,
        "generation_config": {"eos_token_id": eos_ids},
        "tokenizer_config": tokenizer_config,
        "scripts": lengths,
    }
    for stem, content in files.items():
        (out / f"{stem}.json").write_text(json.dumps(content, indent=1), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="gets one checkpoint folder per family")
    parser.add_argument("--cases", type=Path, nargs="+", default=[HERE / "cases"])
    args = parser.parse_args()
    for name, cases in read_cases(args.cases).items():
        build(name, cases, args.out / name)


if __name__ == "__main__":
    main()
