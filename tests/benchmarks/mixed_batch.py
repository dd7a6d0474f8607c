"""15 short replies beside one with 6,000 tokens of context: `python -m tests.benchmarks.mixed_batch`.

On 4-layer random-weight models, one for each kind of attention. The long prompt is read first, and not timed.
Fails if together they take over 1.25 times as long as one after the other, or add twice the long one's KV.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from inference.runner.models.cpu import load_openblas

load_openblas()

import mlx.core as mx  # noqa: E402

from tests.runner.rigs import Rig, raw  # noqa: E402
from tests.support import tiny  # noqa: E402
from tests.support.checkpoints import Checkpoints  # noqa: E402

KINDS = ["attention", "sliding", "latent", "hybrid"]
SHAPE = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4}
CONTEXT, SHORT_PROMPT, SHORTS, TOKENS = 6000, 20, 15, 48


def measure(folder):
    """The time together over the time apart, and the peak memory that the short ones add over the long KV."""
    rig = Rig(folder, prefix_cache_gb=0)

    def shorts():
        began = time.perf_counter()
        jobs = (raw(SHORT_PROMPT, start) for start in range(SHORTS))
        rig.finish(*(rig.submit(job, owner="bob", max_tokens=TOKENS, sampling=rig.endless) for job in jobs))
        return time.perf_counter() - began

    shorts()  # Warms up.
    apart = shorts()
    long = rig.submit(raw(CONTEXT), sampling=rig.endless)
    rig.until(lambda: len(long.steps) > 2)
    began = time.perf_counter()
    rig.until(lambda: len(long.steps) > 2 + TOKENS)
    apart += time.perf_counter() - began
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    together = shorts()
    return together / apart, (mx.get_peak_memory() - before) / rig.model.footprint.bytes(CONTEXT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, action="append")
    passed = True
    print("| Attention | Time together / apart | Peak memory added / the long KV |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as root:
        for kind in parser.parse_args().kind or KINDS:
            folder = tiny.build(
                Checkpoints(Path(root)), kind, head_dim=64, max_position_embeddings=8192, **SHAPE
            )
            slower, added = measure(folder)
            passed &= slower <= 1.25 and added <= 2
            print(f"| {kind} | {slower:.2f} | {added:.2f} |", flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
