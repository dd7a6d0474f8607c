"""Measure the serving path of an OpenAI-compatible server, and check every reply it streams.

`build DIR` writes the checkpoint "firehose", whose own cost per token is close to nothing.
`run` streams from it with many clients and prints one line of JSON.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from tests.conformance.scripted import build

WORDS = [
    "the",
    "a",
    "of",
    "orchard",
    "apple",
    "river",
    "stone",
    "light",
    "morning",
    "quiet",
    "green",
    "north",
    "café",
    "naïve",
    "東京",
    "🍎",
]
# Each word is one token.
TEXT = "Once " + " ".join(random.Random(0).choices(WORDS, k=4000))


@dataclass
class Sample:
    first_token_s: float
    tokens: int


async def stream_once(http: aiohttp.ClientSession, args: argparse.Namespace) -> Sample | None:
    """One streamed request, or None if it failed or its reply is not exactly right."""
    body = {
        "model": args.model,
        "messages": [{"role": "user", "content": "script:prose"}],
        "temperature": 0,
        "max_tokens": args.tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start, first, tokens, pieces, done = time.perf_counter(), 0.0, 0, [], False
    try:
        async with http.post(f"{args.url}/chat/completions", json=body, raise_for_status=True) as response:
            async for line in response.content:
                done = done or line.startswith(b"data: [DONE]")
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line[6:])
                tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
                if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                    first = first or time.perf_counter() - start
                    pieces.append(piece)
    except (aiohttp.ClientError, TimeoutError, KeyError):
        return None
    expected = " ".join(TEXT.split(" ", args.tokens)[: args.tokens])
    return Sample(first, tokens) if done and tokens == args.tokens and "".join(pieces) == expected else None


async def run(args: argparse.Namespace) -> int:
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=120),
    ) as http:

        async def client() -> list[Sample | None]:
            return [await stream_once(http, args) for _ in range(args.rounds)]

        if not await stream_once(http, args):
            print("the warm-up request failed, or its reply is wrong")
            return 1
        start = time.perf_counter()
        results = await asyncio.gather(*(client() for _ in range(args.clients)))
        elapsed = time.perf_counter() - start

    good = [s for samples in results for s in samples if s]
    waits = sorted(1000 * s.first_token_s for s in good) or [float("nan")]
    figures = {
        "clients": args.clients,
        "failed": args.clients * args.rounds - len(good),
        "tokens_per_s": round(sum(s.tokens for s in good) / elapsed),
        "first_token_ms_p50": round(statistics.median(waits), 1),
        "first_token_ms_p99": round(waits[int(0.99 * len(waits))], 1),
    }
    print(json.dumps(figures))
    return int(figures["failed"] > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build").add_argument("out", type=Path)
    runner = commands.add_parser("run")
    runner.add_argument("--url", default="http://127.0.0.1:8000/v1")
    runner.add_argument("--model", default="firehose")
    runner.add_argument("--clients", type=int, default=32)
    runner.add_argument("--rounds", type=int, default=2, help="requests per client")
    runner.add_argument("--tokens", type=int, default=256, help="tokens per request, at most 4000")
    args = parser.parse_args()
    if args.command == "build":
        build("hermes", [{"id": "prose", "output": TEXT}], args.out / "firehose")
        return 0
    return asyncio.run(run(args))


if __name__ == "__main__":
    sys.exit(main())
