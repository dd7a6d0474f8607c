"""What one step costs beside mlx-lm's own: its operations, Python's time to build it, and its whole time.

python -m tests.benchmarks.steps FOLDER [--context 12000]
"""

import argparse
import io
import statistics
import time
from pathlib import Path

from inference.runner.models.cpu import load_openblas, prefer_throughput

load_openblas()
prefer_throughput()

import mlx.core as mx  # noqa: E402
from mlx_lm.models.cache import ArraysCache, make_prompt_cache  # noqa: E402
from mlx_lm.utils import load_model  # noqa: E402

from inference.jobs import ModelSpec  # noqa: E402
from inference.runner.batching.rows import Feed, Row  # noqa: E402
from inference.runner.cache import kv  # noqa: E402
from inference.runner.executor.model import Model  # noqa: E402
from inference.runner.models.checkpoint import Checkpoint  # noqa: E402
from inference.runner.models.weights import load_network, plan_weights  # noqa: E402

BUDGET = 2**40


def cache_of(model, length):
    """Random KV, since reading so many tokens would take minutes."""
    cache = make_prompt_cache(model.network)
    for layer, blank in zip(kv.layers(cache), kv.layers(model.blank), strict=True):
        if isinstance(layer, ArraysCache):
            layer.cache = list(blank.cache)
        else:
            shapes = ((1, each.shape[1], length, each.shape[3]) for each in kv.arrays(blank))
            layer.update_and_fetch(*(mx.random.normal(shape, blank.keys.dtype) for shape in shapes))
    mx.eval(kv.compact(cache))
    return cache


def measure(step):
    built, whole = [], []
    for _ in range(12):
        began = time.perf_counter()
        logits = step()
        built.append(time.perf_counter() - began)
        mx.eval(logits)
        whole.append(time.perf_counter() - began)
    mx.export_to_dot(graph := io.StringIO(), logits := step())
    mx.eval(logits)
    python, total = (1000 * statistics.median(each[3:]) for each in (built, whole))
    return f"{graph.getvalue().count('shape=rectangle'):7,} {python:7.1f} {total:8.1f}"


def ours(model, rows, length, count):
    batch, tokens = model.new_batch(), mx.arange(rows * count) + 100
    feeds = {Row(cache_of(model, length), length): Feed(count, count) for _ in range(rows)}
    return measure(lambda: batch.forward(feeds, tokens).logits)


def theirs(network, model, rows, length, count):
    caches = [cache_of(model, length) for _ in range(rows)]
    cache = [layers[0].merge(layers) for layers in zip(*caches, strict=True)] if rows > 1 else caches[0]
    tokens = mx.arange(rows * count).reshape(rows, count) + 100
    return measure(lambda: network(tokens, cache=cache))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--context", type=int, default=12_000, help="of a long row; 0 leaves those out")
    args = parser.parse_args()
    checkpoint = Checkpoint.fetch(ModelSpec("model", str(args.folder)))
    model = Model(load_network(checkpoint, plan_weights(checkpoint, BUDGET), BUDGET))
    network, _ = load_model(args.folder)
    cases = [(1, 100, 1), (8, 100, 1), (32, 100, 1), (1, 100, 16)]
    cases += [
        (rows, args.context, count) for rows, count in [(1, 1), (8, 1), (1, 16), (4, 8)] if args.context
    ]
    print(f"{'rows, context, tokens':24}{'Russet: ops, python, ms':>24}{'mlx-lm: ops, python, ms':>28}")
    for case in cases:
        print(f"{case!s:24}{ours(model, *case)}    {theirs(network, model, *case)}", flush=True)


if __name__ == "__main__":
    main()
