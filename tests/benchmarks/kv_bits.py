"""What quantized KV costs SmolLM2-135M in perplexity: `python -m tests.benchmarks.kv_bits`.

The text is from Python's own language reference, which comes with the interpreter. It is read in
chunks, as a prompt is, so that every token attends to keys and values that have been quantized.
"""

import argparse
import math
from pydoc_data.topics import topics

from inference.runner.models.cpu import load_openblas

load_openblas()

import mlx.core as mx  # noqa: E402
from mlx.nn.losses import cross_entropy  # noqa: E402
from transformers import AutoTokenizer  # noqa: E402

from inference.jobs import ModelSpec  # noqa: E402
from inference.runner.cache.quantized import readable  # noqa: E402
from inference.runner.executor.model import Model  # noqa: E402
from inference.runner.models.checkpoint import Checkpoint  # noqa: E402
from inference.runner.models.weights import load_network, plan_weights  # noqa: E402
from tests.runner.rigs import PLENTY  # noqa: E402
from tests.support.checkpoints import SMOLLM  # noqa: E402

CHUNK = 256


def perplexity(model, tokens):
    cache, loss = model.new_cache(), 0.0
    for start in range(0, len(tokens) - 1, CHUNK):
        chunk = mx.array([tokens[start : start + CHUNK + 1]])
        logits = model.network(chunk[:, :-1], cache=readable(cache)).astype(mx.float32)
        loss += cross_entropy(logits, chunk[:, 1:], reduction="sum").item()
    return math.exp(loss / (len(tokens) - 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--tokens", type=int, default=1024)
    options = parser.parse_args()
    checkpoint = Checkpoint.fetch(ModelSpec("model", options.model))
    text = topics["execmodel"] + topics["objects"] + topics["types"]
    tokens = AutoTokenizer.from_pretrained(checkpoint.folder).encode(text, verbose=False)[
        : options.tokens + 1
    ]
    print("| KV | Perplexity | Bytes a token |\n| --- | --- | --- |")
    for bits in (None, 8, 4):
        model = Model(load_network(checkpoint, plan_weights(checkpoint, PLENTY), PLENTY), bits)
        size = sum(model.footprint.token_bytes.values())
        print(f"| {f'{bits} bits' if bits else 'Unquantized'} | {perplexity(model, tokens):.2f} | {size:,} |")


if __name__ == "__main__":
    main()
