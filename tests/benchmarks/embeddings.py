"""Embeddings through Russet, against a bare batched loop and against mlx_vlm.server. Prints ratios.

The contenders take turns, round by round, so that a change in the machine's load falls on all of them.
"""

import argparse
import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp

from inference.checkpoints import fetch_model
from inference.runner.models.cpu import load_openblas
from tests.benchmarks import contenders
from tests.support.deployment import Gateway
from tests.support.pooling import MINILM
from tests.support.waiting import eventually

CLIENTS = 32
BARE_BATCH = 32
REQUEST_TEXTS = 128
PROSE = (
    "the orchard keeper walks between rows of old trees and counts what the frost has left while her "
    "neighbour presses cider for the market in town where buyers ask about price weight colour and taste"
)


def texts(count, fewest_words, most_words):
    draw = random.Random(count)
    return [
        " ".join(draw.choices(PROSE.split(), k=draw.randint(fewest_words, most_words))) for _ in range(count)
    ]


def bare_loop(folder):
    """As sentence-transformers does it: sorted by length, in padded batches. Returns what times it."""
    load_openblas()
    import mlx.core as mx
    from mlx_vlm.embedding_loader import load_embedding_model
    from transformers import AutoTokenizer

    model, tokenizer = load_embedding_model(folder), AutoTokenizer.from_pretrained(folder)

    def rate(passages):
        began, ordered = time.perf_counter(), sorted(passages, key=len)
        for start in range(0, len(ordered), BARE_BATCH):
            batch = tokenizer(ordered[start : start + BARE_BATCH], padding=True, return_tensors="np")
            mx.eval(model(mx.array(batch["input_ids"]), mx.array(batch["attention_mask"])).text_embeds)
        return len(passages) / (time.perf_counter() - began)

    return rate


@contextmanager
def vlm_server(folder):
    start = ["-c", contenders.TUNED.format("mlx_vlm.server")] if load_openblas() else ["-m", "mlx_vlm.server"]
    options = ["--host", "127.0.0.1", "--embedding-model", str(folder), "--log-level", "ERROR"]
    with tempfile.TemporaryDirectory() as logs:
        process = Gateway([sys.executable, *start, *options], os.environ, Path(logs) / "log")
        try:
            eventually(lambda: process.answers("/health"), seconds=600)
            yield contenders.Server(f"{process.url}/v1", str(folder), lambda: process.pid, lambda: None)
        finally:
            process.kill()


async def embed(session, server, batch, key=None):
    """Returns the seconds that it took."""
    began, body = time.perf_counter(), {"model": server.model, "input": batch, "encoding_format": "base64"}
    headers = {"authorization": f"Bearer {key or server.key}"}
    async with session.post(f"{server.url}/embeddings", json=body, headers=headers) as response:
        assert response.status == 200, await response.text()
        assert len((await response.json())["data"]) == len(batch)
    return time.perf_counter() - began


async def served_rate(server, passages, *, clients, at_once):
    batches = iter([passages[start : start + at_once] for start in range(0, len(passages), at_once)])

    async def client():
        for batch in batches:
            await embed(session, server, batch)

    async with aiohttp.ClientSession() as session:
        began = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return len(passages) / (time.perf_counter() - began)


async def query_seconds(server, passages):
    """Alone, and beside another user's indexing, with the time that the indexing took."""
    async with aiohttp.ClientSession() as session:
        alone = [await embed(session, server, ["who presses the cider"]) for _ in range(5)]
        indexing, beside = asyncio.create_task(embed(session, server, passages, server.other_key)), []
        while not indexing.done():
            await asyncio.sleep(0.1)
            beside.append(await embed(session, server, ["who presses the cider"]))
        return statistics.median(alone), statistics.median(beside), max(beside), await indexing


def report(title, rival, rounds):
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = ", ".join(f"{mine / other:.2f}" for mine, other in rounds)
    print(
        f"{title}: Russet {ours:.1f} texts/s, {rival} {theirs:.1f}: {ours / theirs:.2f}× ({ratios})",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=256, help="in each round")
    options = parser.parse_args()
    folder, rounds = fetch_model(MINILM), range(options.rounds)
    passages, sentences = texts(options.texts, 20, 120), texts(options.texts, 5, 25)

    def indexing(server, work):
        return asyncio.run(served_rate(server, work, clients=1, at_once=REQUEST_TEXTS))

    def crowd(server, work):
        return asyncio.run(served_rate(server, work, clients=CLIENTS, at_once=1))

    with contenders.russet(folder, fleet=False) as russet, vlm_server(folder) as peer:
        bare = bare_loop(folder)
        for server in (russet, peer):
            crowd(server, sentences[:CLIENTS])
        bare(sentences[:CLIENTS])
        report("Indexing", "bare loop", [(indexing(russet, passages), bare(passages)) for _ in rounds])
        rates = [(crowd(russet, sentences), crowd(peer, sentences)) for _ in rounds]
        report(f"{CLIENTS} clients", "mlx_vlm.server", rates)
        times = [f"{1000 * seconds:.0f} ms" for seconds in asyncio.run(query_seconds(russet, passages))]
        print("A query: {} alone; {} (at worst {}) beside indexing that took {}".format(*times))


if __name__ == "__main__":
    main()
