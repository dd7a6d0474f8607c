"""Eight adapters beside their base: `python -m tests.benchmarks.adapters FOLDER`.

They are random, and adapt Q and V in every layer, as PEFT does by default. mlx-lm's default is
--everything --layers 16. With several ranks, the adapters take them in turn.
Steps with and without them take turns, so that both meet the same noise. Fails if the adapters add over 10%
to the base's memory, or a batch that mixes all eight keeps under 85% of the base's speed.
"""

import argparse
import io
import statistics
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from inference.runner.models.cpu import load_openblas, prefer_throughput

load_openblas()
prefer_throughput()

import mlx.core as mx  # noqa: E402

from inference.jobs import ModelSpec  # noqa: E402
from inference.runner.batching.rows import Feed, Row  # noqa: E402
from inference.runner.executor.model import Model  # noqa: E402
from inference.runner.models.checkpoint import Checkpoint  # noqa: E402
from inference.runner.models.weights import load_network, plan_weights  # noqa: E402
from tests.benchmarks.steps import BUDGET, cache_of  # noqa: E402
from tests.support import adapters  # noqa: E402

COUNT, WARM_UP = 8, 3
Q_AND_V = ["self_attn.q_proj", "self_attn.v_proj"]


def stepper(model, names, context, feed):
    batch, tokens = model.new_batch(), mx.arange(len(names) * feed.count) + 100
    feeds = {Row(cache_of(model, context), context, adapter=name): feed for name in names}
    return lambda **options: batch.forward(feeds, tokens, **options).logits


def compare(plain, adapted, rounds):
    """The operations of each, the base's milliseconds, and the share of its speed that the adapted keeps."""
    times, operations = {plain: [], adapted: []}, []
    for _ in range(WARM_UP + rounds):
        for step, seconds in times.items():
            began = time.perf_counter()
            mx.eval(step(starts_early=True))
            seconds.append(time.perf_counter() - began)
    for step in times:
        mx.export_to_dot(graph := io.StringIO(), step())
        operations.append(graph.getvalue().count("shape=rectangle"))
    kept = statistics.median([a / b for a, b in zip(*times.values(), strict=True)][WARM_UP:])
    return *operations, 1000 * statistics.median(times[plain][WARM_UP:]), kept


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rank", type=int, nargs="+", default=[8])
    parser.add_argument("--layers", type=int, default=0, help="adapt only the last so many")
    parser.add_argument("--everything", action="store_true", help="adapt every product of a layer")
    parser.add_argument("--context", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    checkpoint = Checkpoint.fetch(ModelSpec("base", str(options.folder.resolve())))
    model = Model(load_network(checkpoint, plan_weights(checkpoint, BUDGET), BUDGET))
    names, loads, before = list(map(str, range(COUNT))), [], mx.get_active_memory()
    shape = {"layers": options.layers, "keys": None if options.everything else Q_AND_V, "size": 0.01}
    with tempfile.TemporaryDirectory() as root:
        for name, rank in zip(names, cycle(options.rank)):
            folder = adapters.lora(checkpoint.folder, Path(root, name), seed=int(name), rank=rank, **shape)
            began = time.perf_counter()
            model.add_adapter(name, model.adapters.read(folder))
            loads.append(time.perf_counter() - began)
        files = sum(each.stat().st_size for each in Path(root).glob("*/*.safetensors")) / model.weights_bytes
    added = (mx.get_active_memory() - before) / model.weights_bytes
    print(f"Memory added: {added:.1%}, for files of {files:.1%}.")
    print(f"Adding one takes {statistics.median(loads):.2f} s, and at most {max(loads):.2f} s.\n")
    print("| Step | Base's operations | With adapters | Base's ms | Speed kept |\n" + "| --- " * 5 + "|")
    cases = {
        "8 rows, 8 adapters": (names, Feed(), options.rounds),
        "1 row": (names[:1], Feed(), options.rounds),
        "A chunk of 64 tokens": (names[:1], Feed(64), options.rounds // 3),
    }
    kept = []
    for case, (mix, feed, rounds) in cases.items():
        steps = (stepper(model, each, options.context, feed) for each in ([""] * len(mix), mix))
        plain, adapted, milliseconds, share = compare(*steps, rounds)
        kept.append(share)
        print(f"| {case} | {plain:,} | {adapted:,} | {milliseconds:.1f} | {share:.0%} |", flush=True)
    sys.exit(added > 0.1 or kept[0] < 0.85)


if __name__ == "__main__":
    main()
