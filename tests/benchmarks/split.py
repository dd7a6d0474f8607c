"""One model on two ranks over loopback, against one process and mlx_lm.server's distributed mode.

    python -m tests.benchmarks.split [--layout wide] [--servers NAME ...]

On a CPU each process gets one BLAS thread, so that a rank stands for a machine of its own.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from inference.damage import tensor_sizes
from tests.benchmarks import standin
from tests.benchmarks.contenders import TUNED, Server
from tests.benchmarks.serving import run
from tests.benchmarks.workloads import Stream, user
from tests.fleet.cluster import heartbeats
from tests.support.deployment import Deployment, Gateway
from tests.support.services import RedisServer, free_port
from tests.support.waiting import eventually

MIB = 2**20
# mlx-lm can split this architecture both ways. Its layers are dense here, since experts are slow on a CPU.
DENSE = standin.THIN_EXPERTS | {"mlp_only_layers": list(range(48)), "vocab_size": 8192}
LAYOUTS = {
    "wide": DENSE | standin.sizes(16, 768, 2048, 24, 2),  # Bound by memory's speed, as a Mac is.
    "narrow": DENSE | standin.sizes(36, 128, 256, 4, 2),  # Bound by the number of operations.
    "deep": DENSE | standin.sizes(48, 768, 2048, 24, 2),  # For memory: the weights outweigh the program.
    "empty": DENSE | standin.sizes(2, 64, 64, 2, 2),  # Shows what a rank takes without weights.
}
# As `sitecustomize`, it has every process that uses MLX write down its peak, which a leader also resets.
NOTE_PEAK = """
import os, sys, threading, time

def note():
    while not hasattr(mx := sys.modules.get("mlx.core"), "reset_peak_memory"):
        time.sleep(0.2)
    reset, path = mx.reset_peak_memory, os.path.join(os.path.dirname(__file__), str(os.getpid()))
    def write():
        with open(path, "a") as file:
            print(mx.get_peak_memory(), file=file)
    mx.reset_peak_memory = lambda: (write(), reset())
    while True:
        write()
        time.sleep(0.2)

threading.Thread(target=note, daemon=True).start()
"""


def build(layout, folder, bits):
    standin.LAYOUTS[layout] = LAYOUTS[layout]
    standin.build(layout, folder, bits)
    index = {"weight_map": dict.fromkeys(tensor_sizes(folder / "model.safetensors"), "model.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))  # mlx-lm's pipeline needs one.
    return folder


@contextmanager
def russet(checkpoint, split, ranks, memory_gb):
    """Yields the server, and functions that give the ranks' processes and their bytes of weights."""
    names = [f"rank-{rank}" for rank in range(ranks if split else 1)]
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer() as redis,
        Deployment(
            folder,
            {"model": checkpoint},
            redis_url=redis.url,
            disk_cache_gb=0,
            memory_gb=memory_gb if split else None,
        ) as site,
    ):
        workers = [site.start_worker(name) for name in names]
        site.start_gateway()
        options = ["--workers", ",".join(names), "--split", split or "off"]
        site.run("models", "add", "model", str(checkpoint), *options)
        eventually(lambda: len(heartbeats(redis)) == len(names) and site.gateway.answers("/readyz"))

        def shares():
            return [heartbeats(redis)[name]["models"][0]["weights_bytes"] for name in names]

        server = Server(f"{site.url}/v1", "model", None, None, site.key)
        yield server, lambda: [runner for each in workers for runner in each.runners()], shares


@contextmanager
def peer(checkpoint, split, ranks, _memory_gb):
    start = ["-c", TUNED.format("mlx_lm.server")] if sys.platform == "linux" else ["-m", "mlx_lm", "server"]
    command = [sys.executable, *start, "--model", str(checkpoint), "--log-level", "ERROR"]
    command += ["--pipeline"] * (split == "pipeline")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        hosts = Path(folder, "hosts.json")
        hosts.write_text(json.dumps([[f"127.0.0.1:{free_port()}"] for _ in range(ranks)]))
        processes = []
        for rank in range(ranks):
            env = os.environ | {"MLX_RANK": str(rank), "MLX_HOSTFILE": str(hosts)}
            processes.append(Gateway(command, env, Path(folder, f"{rank}.log")))
            stack.callback(processes[-1].kill)
        eventually(lambda: processes[0].answers("/health"), seconds=600)
        server = Server(f"{processes[0].url}/v1", "default_model", None, None)
        yield server, lambda: [psutil.Process(each.pid) for each in processes], list


@contextmanager
def peaks_of(processes):
    """Samples each one's resident memory, from before it loads."""
    peaks, stop = {}, threading.Event()

    def sample():
        found, found_at = [], 0
        while not stop.wait(0.02):
            with suppress(psutil.Error):
                if time.monotonic() > found_at + 0.5:
                    found, found_at = processes(), time.monotonic()
                for each in found:
                    peaks[each] = max(peaks.get(each, 0), each.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peaks
    finally:
        stop.set()


def turn(start, notes, words, clients, tokens, prompt):
    """Each reply counts on from a word of its own, so nothing can be drafted or cached."""
    with start() as (server, processes, shares), peaks_of(processes) as peaks:

        def ask(number, length, count):
            first = 70 * number + length
            stream = Stream(
                server, user("".join(reversed(words[first - length : first + 1]))), max_tokens=count
            )
            assert stream.text.split() == "".join(words[first - length + 1 :][:count]).split(), stream.text
            return stream

        def at_once(numbers, count):
            began = time.perf_counter()
            with ThreadPoolExecutor(len(numbers)) as pool:
                list(pool.map(lambda number: ask(number, 1, count), numbers))
            return len(numbers) * count / (time.perf_counter() - began)

        ask(0, 1, 4)
        numbers = itertools.count(1)
        figures = {
            f"{count} at once, tokens/s": at_once([next(numbers) for _ in range(count)], tokens)
            for count in clients
        }
        figures["long prompt, tokens/s"] = prompt / ask(next(numbers), prompt, 1).first_token_seconds
        time.sleep(0.3)  # For the last note.
        for at, each in enumerate(processes()):
            figures[f"rank {at}, peak RSS MiB"] = peaks[each] / MIB
            figures[f"rank {at}, MLX's peak MiB"] = (
                max(map(int, (notes / str(each.pid)).read_text().split())) / MIB
            )
        return figures | {f"rank {at}, share MiB": share / MIB for at, share in enumerate(shares())}


def main():
    servers = {"one process": (russet, None)}
    for split in ("pipeline", "tensor"):
        servers |= {f"mlx-lm {split}": (peer, split), f"Russet {split}": (russet, split)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, default="wide")
    parser.add_argument("--servers", nargs="+", choices=servers, default=servers)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--memory-gb", type=float, help="each rank's budget, whose spare part caches fill")
    parser.add_argument("--tokens", type=int, default=24, help="of each reply, up to 64")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8], help="up to 50 in all")
    parser.add_argument("--prompt", type=int, default=1000, help="tokens of the long one, up to 4000")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folder = build(options.layout, Path(scratch, "model"), 4 if sys.platform == "darwin" else 32)
        Path(scratch, "sitecustomize.py").write_text(NOTE_PEAK)
        os.environ["PYTHONPATH"] = os.pathsep.join([scratch, *filter(None, [os.environ.get("PYTHONPATH")])])
        work = (
            Path(scratch),
            standin.words_of(LAYOUTS[options.layout]),
            options.clients,
            options.tokens,
            options.prompt,
        )
        starts = {
            name: partial(servers[name][0], folder, servers[name][1], options.ranks, options.memory_gb)
            for name in options.servers
        }
        run({name: partial(turn, start, *work) for name, start in starts.items()}, options.repeats)


if __name__ == "__main__":
    main()
