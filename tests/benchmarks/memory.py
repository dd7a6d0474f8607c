"""Shows that a runner's memory stays flat: `python -m tests.benchmarks.memory`.

The batch is never empty, and the requests vary in owner, length and sampling. Some are cancelled or refused.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import psutil

from inference.jobs import Tool
from inference.pipe import Cancel
from tests.runner.rigs import Process, say
from tests.support import tiny
from tests.support.checkpoints import Checkpoints

CLIENTS = 16
SAMPLES = 10
TOLERATED_GROWTH = 1.03  # From the end of the warm-up, the first half, in which bounded pools fill.
SAMPLINGS = [
    {},
    {"temperature": 1.0, "top_p": 0.9},
    {"frequency_penalty": 0.5},
    {"logit_bias": {-1: 1.0}},
]


def random_job(runner, chance):
    text = f"{chance.random()} " * chance.randint(1, 4)
    tools = (Tool(f"tool_{chance.randrange(10**6)}"),) if chance.random() < 0.05 else ()
    return runner.job(
        say(text, tools=tools),
        owner=f"user-{chance.randrange(10**6)}",
        sampling=chance.choices(SAMPLINGS, weights=[10, 5, 3, 1])[0],
        max_tokens=chance.randint(1, 12),
        choices=chance.choice([1, 1, 1, 2]),
        top_logprobs=chance.choice([None, None, 3]),
    )


def serve(runner, chance, count):
    live = []
    for _ in range(count):
        live.append(runner.submit(random_job(runner, chance)))
        if chance.random() < 0.05:
            runner.send(Cancel(live.pop(chance.randrange(len(live))).job.ticket))
        while len(live) >= CLIENTS:
            runner.advance()
            live = [reply for reply in live if not reply.ended]
    runner.reports.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--architecture", choices=tiny.ARCHITECTURES, default="attention")
    args = parser.parse_args()
    chance, sizes = random.Random(0), []
    with tempfile.TemporaryDirectory() as root:
        folder = tiny.build(Checkpoints(Path(root)), args.architecture)
        with Process(folder, budget=2**29, prefix_cache_gb=0.01) as runner:
            runner.load()
            for sample in range(1, SAMPLES + 1):
                serve(runner, chance, args.requests // SAMPLES)
                sizes.append(psutil.Process(runner.child.pid).memory_info().rss / 2**20)
                print(f"{sample * args.requests // SAMPLES:>6} requests: {sizes[-1]:.1f} MiB", flush=True)
    growth = sizes[-1] / sizes[SAMPLES // 2 - 1]
    print(f"Growth since the warm-up: {growth - 1:+.1%}")
    return int(growth > TOLERATED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
