"""Each architecture in plain NumPy, for one unpadded text. It shares nothing with the runner or mlx-vlm."""

import json
import math

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tests.support.pooling import CLASSES, LAYERS, WIDTH, WINDOW


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def heads(x):
    return x.reshape(len(x), -1, 16).transpose(1, 0, 2)


def rotated(x, base):
    angles = np.arange(x.shape[1])[:, None] * base ** (-np.arange(8) / 8)
    cos, sin, (first, second) = np.cos(angles), np.sin(angles), np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def attention(queries, keys, values, sees=True):
    scores = np.where(sees, queries @ keys.transpose(0, 2, 1) / 4, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return (shares / shares.sum(-1, keepdims=True) @ values).transpose(1, 0, 2).reshape(-1, WIDTH)


def near(length):
    return abs(np.arange(length)[:, None] - np.arange(length)) <= WINDOW // 2


class Reference:
    def __init__(self, folder):
        self.folder = folder
        self.type = json.loads((folder / "config.json").read_text())["model_type"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        weights = load_file(folder / "model.safetensors")
        self.weights = {
            name.removeprefix(CLASSES[self.type][1]): weights[name].astype(float) for name in weights
        }

    def states(self, ids, types=0):
        if self.type in ("bert", "xlm-roberta"):
            return self.bert(ids, types)
        return self.modernbert(ids) if self.type == "modernbert" else self.decoder(ids)

    def vector(self, text):
        states = self.states(self.tokenizer.encode(text).ids)
        vector = {"xlm-roberta": states[0], "qwen3": states[-1]}.get(self.type, states.mean(0))
        for path in sorted(self.folder.glob("*_Dense/model.safetensors")):
            vector = load_file(path)["linear.weight"] @ vector
        return vector / np.linalg.norm(vector)

    def log_odds(self, query, document):
        if self.type == "qwen3":
            prompt = (
                "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "
                'and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
                "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
                f"answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
                "<|im_start|>assistant\n<think>\n\n</think>\n\n"
            )
            ids = self.tokenizer.encode(prompt, add_special_tokens=False).ids
            logits = self.weights["embed_tokens.weight"] @ self.states(ids)[-1]
            return logits[self.tokenizer.token_to_id("yes")] - logits[self.tokenizer.token_to_id("no")]
        pair = self.tokenizer.encode(query, document)
        states = self.states(pair.ids, pair.type_ids if self.type == "bert" else 0)
        if self.type == "modernbert":
            pooled = self.norm("head.norm", gelu(self.linear("head.dense", states.mean(0))))
            return self.linear("classifier", pooled)[0]
        first, second = ("pooler.dense", "classifier")
        if self.type == "xlm-roberta":
            first, second = ("classifier.dense", "classifier.out_proj")
        return self.linear(second, np.tanh(self.linear(first, states[0])))[0]

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name, x):
        scale = self.weights[f"{name}.weight"]
        if self.type in ("qwen3", "gemma3_text"):
            return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * (scale + (self.type != "qwen3"))
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * scale + self.weights.get(f"{name}.bias", 0)

    def bert(self, ids, types):
        places = np.arange(len(ids)) + (2 if self.type == "xlm-roberta" else 0)
        rows = {"word": ids, "position": places, "token_type": types}
        x = sum(self.weights[f"embeddings.{name}_embeddings.weight"][rows[name]] for name in rows)
        x = self.norm("embeddings.LayerNorm", x)
        for at in (f"encoder.layer.{i}." for i in range(LAYERS)):
            qkv = [heads(self.linear(f"{at}attention.self.{name}", x)) for name in ("query", "key", "value")]
            x = x + self.linear(f"{at}attention.output.dense", attention(*qkv))
            x = self.norm(f"{at}attention.output.LayerNorm", x)
            x = x + self.linear(f"{at}output.dense", gelu(self.linear(f"{at}intermediate.dense", x)))
            x = self.norm(f"{at}output.LayerNorm", x)
        return x

    def modernbert(self, ids):
        x = self.norm("embeddings.norm", self.weights["embeddings.tok_embeddings.weight"][ids])
        for i in range(LAYERS):
            at, (base, sees) = f"layers.{i}.", (1e4, near(len(ids))) if i else (16e4, True)
            qkv = self.linear(f"{at}attn.Wqkv", self.norm(f"{at}attn_norm", x) if i else x)
            q, k, v = map(heads, np.split(qkv, 3, -1))
            x = x + self.linear(f"{at}attn.Wo", attention(rotated(q, base), rotated(k, base), v, sees))
            inner, gate = np.split(self.linear(f"{at}mlp.Wi", self.norm(f"{at}mlp_norm", x)), 2, -1)
            x = x + self.linear(f"{at}mlp.Wo", gelu(inner) * gate)
        return self.norm("final_norm", x)

    def decoder(self, ids):
        is_gemma = self.type == "gemma3_text"
        x = self.weights["embed_tokens.weight"][ids] * (WIDTH**0.5 if is_gemma else 1)
        for i in range(LAYERS):
            at, base, sees = f"layers.{i}.", 1e6, is_gemma or np.tri(len(ids), dtype=bool)
            if is_gemma and i < 2:
                base, sees = 1e4, near(len(ids))
            normed = self.norm(f"{at}input_layernorm", x)
            q, k, v = (heads(self.linear(f"{at}self_attn.{name}_proj", normed)) for name in "qkv")
            q, k = self.norm(f"{at}self_attn.q_norm", q), self.norm(f"{at}self_attn.k_norm", k)
            seen = self.linear(
                f"{at}self_attn.o_proj", attention(rotated(q, base), rotated(k, base), v, sees)
            )
            x = x + (self.norm(f"{at}post_attention_layernorm", seen) if is_gemma else seen)
            normed = self.norm(f"{at}{'pre_feedforward' if is_gemma else 'post_attention'}_layernorm", x)
            gate, up = (self.linear(f"{at}mlp.{name}_proj", normed) for name in ("gate", "up"))
            opening = 2 * (2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3) if is_gemma else gate
            inner = self.linear(f"{at}mlp.down_proj", gate * (1 + np.tanh(opening / 2)) / 2 * up)
            x = x + (self.norm(f"{at}post_feedforward_layernorm", inner) if is_gemma else inner)
        return self.norm("norm", x)
