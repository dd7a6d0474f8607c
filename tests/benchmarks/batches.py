"""A batch against 32 direct clients with the same requests, and what another user waits for meanwhile.

    python -m tests.benchmarks.batches [--model firehose|smollm] [--fleet] [--lines 5000] [--max-tokens 32]
    python -m tests.benchmarks.batches --largest
    python -m tests.benchmarks.batches --vectors [--quota-mb 100]

The other user asks beside both, so that neither is timed on an emptier machine. A batch is timed from its
upload to its end. `--largest` follows the gateway's memory through a file of 50,000 lines and 200 MB.
`--vectors` follows its memory and disk through a small file whose results are over 400 MB.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import psutil

from tests.batches.support import CHAT, jsonl, line, outcome, start, until
from tests.support.asking import bearer
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.pooling import embedder
from tests.support.services import RedisServer

CLIENTS = 32
IDLE_ROUNDS = 21


def body(max_tokens, text="script:prose Tell a long story."):
    messages = [{"role": "user", "content": f"{random.getrandbits(32)} {text}"}]
    return {"model": "m", "messages": messages, "max_tokens": max_tokens, "temperature": 0}


def first_token_seconds(site):
    began = time.perf_counter()
    site.http.post("chat/completions", json=body(1, "What grows in an orchard?")).raise_for_status()
    return time.perf_counter() - began


def keep_asking(site, pause, is_done):
    seconds = []
    while not is_done(seconds):
        time.sleep(random.uniform(0.5, 1.5) * pause)
        seconds.append(first_token_seconds(site))
    return seconds


def directly(site, bodies):
    async def ask(session, queue):
        tokens = 0
        for each in queue:
            async with session.post(site.url + CHAT, json=each, raise_for_status=True) as response:
                tokens += (await response.json())["usage"]["completion_tokens"]
        return tokens

    async def ask_all(queue):
        options = {"headers": bearer(site.new_key()), "timeout": aiohttp.ClientTimeout()}
        async with aiohttp.ClientSession(**options) as session:
            return sum(await asyncio.gather(*(ask(session, queue) for _ in range(CLIENTS))))

    return asyncio.run(ask_all(iter(bodies)))


def in_a_batch(site, bodies):
    client = site.client(site.new_key())
    batch = start(client, jsonl(bodies))
    while batch.status in ("validating", "in_progress"):
        time.sleep(0.25)
        batch = client.batches.retrieve(batch.id)
    assert batch.request_counts.completed == len(bodies), batch
    return batch.usage.output_tokens


def compare(site, lines, max_tokens):
    directly(site, [body(max_tokens) for _ in range(CLIENTS)])
    pause = max(0.5, 20 * min(first_token_seconds(site) for _ in range(3)))
    idle = statistics.median(keep_asking(site, min(pause, 1), lambda seconds: len(seconds) == IDLE_ROUNDS))
    print(f"first token when idle: {1000 * idle:.0f} ms")
    speeds = []
    for way in (directly, in_a_batch):
        bodies, done = [body(max_tokens) for _ in range(lines)], threading.Event()
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking, site, pause, lambda _, done=done: done.is_set())
            began = time.perf_counter()
            try:
                speeds.append(way(site, bodies) / (time.perf_counter() - began))
            finally:
                done.set()
        waits = sorted(seconds / idle for seconds in asking.result())
        print(
            f"{way.__name__}: {speeds[-1]:.0f} tokens a second; first token {statistics.median(waits):.2f}x "
            f"idle at the median of {len(waits)}, {waits[int(0.9 * len(waits))]:.2f}x at p90"
        )
    print(f"batch / direct: {speeds[1] / speeds[0]:.2f}x")


def largest(site, folder):
    client, gateway, path = site.client(), psutil.Process(site.gateway.pid), folder / "largest.jsonl"
    outcome(client, start(client, jsonl([body(1)])))
    with path.open("w") as file:
        file.writelines(line(f"line-{n}", body(1) | {"unused": "x" * 3780}) + "\n" for n in range(50_000))
    before = gateway.memory_info().rss
    began, peak, done = time.perf_counter(), [before], threading.Event()

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], gateway.memory_info().rss)

    def report(step):
        print(f"{time.perf_counter() - began:5.1f} s, at most +{(peak[0] - before) / 1e6:.0f} MB: {step}")

    threading.Thread(target=watch, daemon=True).start()
    with path.open("rb") as content:
        file = client.files.create(file=content, purpose="batch")
    report(f"uploaded {file.bytes / 1e6:.0f} MB")
    batch = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    report(f"checked {until(client, batch, lambda now: now.in_progress_at).request_counts.total} lines")
    until(client, batch, lambda now: now.request_counts.completed >= 500)
    report("answered 500")
    _, answers, errors = outcome(client, client.batches.cancel(batch.id))
    report(f"cancelled, and downloaded {len(answers)} answers and {len(errors)} errors")
    assert client.files.content(file.id).content == path.read_bytes()
    report("downloaded the input")
    client.files.delete(file.id)
    report("deleted it")
    done.set()


def vectors(folder, quota_mb):
    model = embedder(folder, "bert", dense=[(1024, "linear.Identity")])
    with Deployment(folder, {"m": model}, file_quota_mb=quota_mb, drain_seconds=0) as site:
        client, gateway = site.start().client(), psutil.Process(site.gateway.pid)
        client.embeddings.create(model="m", input="a")

        def on_disk():
            return (
                f"{sum(each.stat().st_size for each in site.settings['home'].glob('russet.*')) / 1e6:.0f} MB"
            )

        before = peak = gateway.memory_info().rss
        lines = jsonl([{"model": "m", "input": ["ab"] * 500}] * 40, "/v1/embeddings")
        batch = start(client, lines, "/v1/embeddings")
        while (batch := client.batches.retrieve(batch.id)).status != "completed":
            for _ in range(10):
                peak = max(peak, gateway.memory_info().rss)
                time.sleep(0.02)
        kept = client.files.retrieve(batch.output_file_id).bytes
        print(f"Memory went from {before / 1e6:.0f} to at most {peak / 1e6:.0f} MB. {batch.request_counts}")
        print(f"It kept {kept / 1e6:.0f} MB, in a database of {on_disk()}.")
        client.files.delete(batch.output_file_id)
        print(f"With that deleted, the database has {on_disk()}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["firehose", "smollm"], default="firehose")
    parser.add_argument("--fleet", action="store_true")
    parser.add_argument("--lines", type=int, default=5000)
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--largest", action="store_true")
    parser.add_argument("--vectors", action="store_true")
    parser.add_argument("--quota-mb", type=int, default=100)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.vectors:
            vectors(folder, options.quota_mb)
            return
        redis_url = stack.enter_context(RedisServer()).url if options.fleet else None
        models = {"m": getattr(Checkpoints(folder), options.model)()}
        site = stack.enter_context(Deployment(folder, models, redis_url=redis_url, drain_seconds=0)).start()
        if options.largest:
            largest(site, folder)
        else:
            compare(site, options.lines, options.max_tokens)


if __name__ == "__main__":
    main()
