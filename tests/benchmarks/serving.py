"""Starts Russet and other servers in turn, and prints medians, with ratios to mlx_lm.server: `make bench`."""

import argparse
import json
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
from tests.benchmarks import agents, task, workloads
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


def firehose_turns(checkpoints, source):
    folder = checkpoints.firehose()
    bare_loop = [sys.executable, "-m", "tests.benchmarks.bare_loop", folder]
    servers = {PEER: peer} | RUSSETS | {PLAIN: partial(RUSSETS["embedded"], speculate=False)}
    turns = {
        name: served(start, folder, workloads.firehose, workloads.crowd) for name, start in servers.items()
    }
    return turns | {"bare loop": lambda: json.loads(subprocess.check_output(bare_loop))}


def call_turns(checkpoints, source):
    folder = checkpoints.scripted("call", "hermes", [{"id": "call", "output": workloads.LONG_CALL}])
    return {name: served(start, folder, workloads.long_call) for name, start in RUSSETS.items()}


def model_turns(checkpoints, source):
    folder = fetch_model(normalise_source(source))
    shared = (workloads.eight_clients, workloads.longest_pause)
    turns = {name: served(start, folder, *shared, workloads.fifth_turn) for name, start in RUSSETS.items()}
    if sys.platform != "linux":
        return {PEER: served(peer, folder, *shared)} | turns
    # As installed, it takes many minutes to read 2,000 tokens on a CPU.
    tuned = served(partial(peer, tuned=True), as_float32(folder, checkpoints.root / "float32"), *shared)
    return {PEER: served(peer, folder, workloads.eight_clients), TUNED_PEER: tuned} | turns


def agent_turns(checkpoints, source):
    cases = agents.short_beside_long, agents.newcomer_beside_hog, agents.turn_after_restart
    return three_servers(agents.llama(checkpoints, agents.USUAL), *cases)


def large_turns(checkpoints, source):
    return three_servers(agents.llama(checkpoints, agents.WIDE), agents.turn_past_4_gib)


def task_turns(checkpoints, source):
    folder = fetch_model(normalise_source(source))
    if sys.platform == "linux":  # The BLAS serves float32 alone.
        folder = as_float32(folder, checkpoints.root / "float32")
    return three_servers(folder, task.whole_task)


def three_servers(folder, *cases):
    tuned = sys.platform == "linux"
    servers = {"mlx-lm": partial(peer, tuned=tuned), "mlx-vlm": partial(vlm_peer, tuned=tuned)}
    servers["Russet"] = RUSSETS["embedded"]
    return {name: served(start, folder, *cases) for name, start in servers.items()}


SUITES = {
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
    is_ours = contender in (*RUSSETS, PLAIN)
    peers = [row[name] for name in (PEER, TUNED_PEER) if name in row and with_ratios and is_ours]
    ratios = ", ".join(f"{value / base:.2f}×" for base in peers)
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + (f" ({ratios})" if ratios else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM, help="a hub id or a folder, for `model` and `task`")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=SUITES,
        default=[name for name in SUITES if name not in ("large", "task")],
    )
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {options.model}")
    with tempfile.TemporaryDirectory() as folder:
        for suite in options.only:
            run(SUITES[suite](Checkpoints(Path(folder)), options.model), options.repeats)


if __name__ == "__main__":
    main()
