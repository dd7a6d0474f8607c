"""Starts Russet and other servers in turn, and prints medians, with ratios to the others: `make bench`."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import psutil

from inference.checkpoints import fetch_model, normalise_source
from tests.benchmarks import agents, standin, task, workday, workloads
from tests.benchmarks.contenders import peer, russet, vlm_peer
from tests.support.checkpoints import SMOLLM, Checkpoints, as_float32

PEER, TUNED_PEER = "mlx_lm.server", "mlx_lm.server, tuned"
PLAIN = "embedded, no speculation"
RUSSETS = {"embedded": partial(russet, fleet=False), "fleet": partial(russet, fleet=True)}


def served(start, checkpoint, *chosen):
    """A turn: start a server, and run workloads on it."""

    def turn():
        with start(checkpoint) as server:
            return {name: value for workload in chosen for name, value in workload(server).items()}

    return turn


def firehose_turns(checkpoints, options):
    folder = checkpoints.firehose()
    bare_loop = [sys.executable, "-m", "tests.benchmarks.bare_loop", folder]
    servers = {PEER: peer} | RUSSETS | {PLAIN: partial(RUSSETS["embedded"], speculate=False)}
    turns = {
        name: served(start, folder, workloads.firehose, workloads.crowd) for name, start in servers.items()
    }
    return turns | {"bare loop": lambda: json.loads(subprocess.check_output(bare_loop))}


def call_turns(checkpoints, options):
    folder = checkpoints.scripted("call", "hermes", [{"id": "call", "output": workloads.LONG_CALL}])
    return {name: served(start, folder, workloads.long_call) for name, start in RUSSETS.items()}


def model_turns(checkpoints, options):
    folder = fetch_model(normalise_source(options.model))
    shared = (workloads.eight_clients, workloads.longest_pause)
    turns = {name: served(start, folder, *shared, workloads.fifth_turn) for name, start in RUSSETS.items()}
    if sys.platform != "linux":
        return {PEER: served(peer, folder, *shared)} | turns
    # As installed, it takes many minutes to read 2,000 tokens on a CPU.
    tuned = served(partial(peer, tuned=True), as_float32(folder, checkpoints.root / "float32"), *shared)
    return {PEER: served(peer, folder, workloads.eight_clients), TUNED_PEER: tuned} | turns


def workday_turns(checkpoints, options):
    folder = standin.build(options.layout, checkpoints.root / options.layout, options.bits)
    if options.layout.startswith("thin"):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its products are too small to share out, in any server.
    return three_servers(folder, partial(workday.workday, folder, options.cases, options.scale))


def agent_turns(checkpoints, options):
    cases = agents.short_beside_long, agents.newcomer_beside_hog, agents.turn_after_restart
    return three_servers(agents.llama(checkpoints, agents.USUAL), *cases)


def large_turns(checkpoints, options):
    return three_servers(agents.llama(checkpoints, agents.WIDE), agents.turn_past_4_gib)


def task_turns(checkpoints, options):
    folder = fetch_model(normalise_source(options.model))
    if sys.platform == "linux":  # The BLAS serves float32 alone.
        folder = as_float32(folder, checkpoints.root / "float32")
    return three_servers(folder, task.whole_task)


def three_servers(folder, *cases):
    tuned = sys.platform == "linux"
    servers = {"mlx-lm": partial(peer, tuned=tuned), "mlx-vlm": partial(vlm_peer, tuned=tuned)}
    servers["Russet"] = RUSSETS["embedded"]
    return {name: served(start, folder, *cases) for name, start in servers.items()}


SUITES = {
    "workday": workday_turns,
    "agents": agent_turns,
    "large": large_turns,
    "task": task_turns,
    "firehose": firehose_turns,
    "call": call_turns,
    "model": model_turns,
}


def run(turns, repeats):
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(repeats):
        for contender, turn in turns.items():
            figures = turn()
            print(
                f"  {contender}: { ({name: round(value, 2) for name, value in figures.items()}) }",
                file=sys.stderr,
            )
            for name, value in figures.items():
                samples[name][contender].append(value)
    print(f"\n| | {' | '.join(turns)} |\n|{' --- |' * (len(turns) + 1)}")
    for name, by_contender in samples.items():
        # One failure matters, so for those the worst turn is shown.
        middle = max if "failed" in name or "not served" in name else statistics.median
        row = {contender: middle(values) for contender, values in by_contender.items()}
        print(
            f"| {name} | {' | '.join(cell(row, contender, middle is not max) for contender in turns)} |",
            flush=True,
        )


def cell(row, contender, with_ratios):
    if contender not in row:
        return ""
    value = row[contender]
    is_ours = not contender.startswith(("mlx", "bare"))
    peers = [row[name] for name in row if name.startswith("mlx") and with_ratios and is_ours]
    ratios = ", ".join(f"{value / base:.2f}×" for base in peers)
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + (f" ({ratios})" if ratios else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM, help="a hub id or a folder, for `model` and `task`")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=SUITES,
        default=["workday"],
    )
    has_gpu = sys.platform == "darwin"
    parser.add_argument("--layout", choices=standin.LAYOUTS, default="dense-8b" if has_gpu else "thin")
    parser.add_argument("--bits", type=int, choices=[4, 8, 16, 32], default=4 if has_gpu else 32)
    parser.add_argument("--scale", type=float, default=1 if has_gpu else 0.2, help="of long prompts")
    parser.add_argument("--cases", nargs="+", choices=workday.CASES, default=workday.CASES)
    parser.add_argument("--servers", nargs="+", help="the columns to run, if not all")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {options.model}")
    with tempfile.TemporaryDirectory() as folder:
        for suite in options.only:
            turns = SUITES[suite](Checkpoints(Path(folder)), options)
            run({name: turns[name] for name in options.servers or turns}, options.repeats)


if __name__ == "__main__":
    main()
