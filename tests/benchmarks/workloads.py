"""What the benchmark asks of a server. Each workload returns its figures by name."""

import json
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx

from tests.conformance.load import TEXT, WORDS
from tests.support.asking import bearer, sse_events
from tests.support.deployment import LOOPBACK

LONG_CALL = '<tool_call>\n{"name": "save", "arguments": {"text": "%s"}}\n</tool_call>' % TEXT[:2500]  # noqa: UP031
SAVE_TOOL = {"name": "save", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}


def firehose(server):
    many, one = _load(server, clients=32, rounds=3), _load(server, clients=1, rounds=20)
    return {
        "32 clients, tokens/s": many["tokens_per_s"],
        "1 client, tokens/s": one["tokens_per_s"],
        "1 client, first token, ms": one["first_token_ms_p50"],
        "wrong or failed replies": many["failed"] + one["failed"],
    }


def crowd(server):
    return {"500 at once, not served": _load(server, clients=500, rounds=1, tokens=64)["failed"]}


def long_call(server):
    """The same tokens, parsed as a call and passed on as text."""

    def seconds(**fields):
        began = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: _drain(server, user("script:call"), max_tokens=4000, **fields), range(8)))
        return time.perf_counter() - began

    seconds()
    pairs = [(seconds(tools=[{"type": "function", "function": SAVE_TOOL}]), seconds()) for _ in range(5)]
    return {"time as a call / as text": statistics.median(call / text for call, text in pairs)}


def eight_clients(server):
    Stream(server, user("Hello."), max_tokens=2)
    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        asks = [user(f"Write a long story about the word {word}.") for word in WORDS[3:11]]
        streams = list(pool.map(lambda messages: Stream(server, messages, max_tokens=32), asks))
    return {"8 clients, tokens/s": sum(stream.tokens for stream in streams) / (time.perf_counter() - began)}


def fifth_turn(server):
    """A conversation that grows to about 2,000 tokens, and its last turn again with nothing cached."""
    messages = [{"role": "system", "content": filler(1800, seed=1)}]
    for turn in range(5):
        messages += user(f"Tell me more about the {WORDS[3 + turn]}.")
        warm = Stream(server, messages, max_tokens=20)
        messages.append({"role": "assistant", "content": warm.text})
    messages[0] = {"role": "system", "content": filler(1800, seed=2)}
    cold = Stream(server, messages[:-1], max_tokens=1)
    return {"fifth turn, times sooner than cold": cold.first_token_seconds / warm.first_token_seconds}


def longest_pause(server):
    """Of a running reply, while another request's 2,000 tokens are read."""
    running, read = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        ask = user("Count from 1 to 1000, with every number: 1, 2, 3, 4, 5,")
        reply = pool.submit(Stream, server, ask, max_tokens=2000, running=running, until=read)
        running.wait()
        Stream(server, user(filler(2000, seed=3)), max_tokens=1)
        read.set()
    assert reply.result().interrupted, "the reply ended before the long prompt was read"
    return {"longest pause, ms": 1000 * max(b - a for a, b in pairwise(reply.result().times))}


class Stream:
    """A streamed request, read to its end or until an event is set."""

    def __init__(self, server, messages, running=None, until=None, **fields):
        self.text, self.times, self.tokens, self.interrupted = "", [], 0, False
        self.usage = {}
        began = time.perf_counter()
        with _open(server, messages, stream_options={"include_usage": True}, **fields) as response:
            assert response.is_success, response.read()
            for chunk in sse_events(response):
                assert "error" not in chunk, chunk
                self.usage = chunk.get("usage") or self.usage
                self.tokens = self.usage.get("completion_tokens", 0)
                delta = chunk["choices"][0]["delta"] if chunk["choices"] else {}
                if piece := delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning"):
                    self.text += piece
                    self.times.append(time.perf_counter())
                    if running and len(self.times) == 3:
                        running.set()
                    if until and until.is_set():
                        self.interrupted = True
                        break
        self.first_token_seconds = (self.times or [time.perf_counter()])[0] - began


_http = httpx.Client(timeout=1800, **LOOPBACK)


def _open(server, messages, **fields):
    body = {"model": server.model, "messages": messages, "temperature": 0, "stream": True} | fields
    return _http.stream("POST", f"{server.url}/chat/completions", json=body, headers=bearer(server.key))


def _drain(server, messages, **fields):
    with _open(server, messages, **fields) as response:
        assert response.read().endswith(b"[DONE]\n\n")


def user(text):
    return [{"role": "user", "content": text}]


def filler(words, seed):
    return " ".join(random.Random(seed).choices(WORDS[:12], k=words))


def _load(server, **options):
    flags = [
        f"--{name}={value}" for name, value in (options | {"url": server.url, "model": server.model}).items()
    ]
    command = [sys.executable, "-m", "tests.conformance.load", "run", *flags]
    env = os.environ | {"OPENAI_API_KEY": server.key}
    return json.loads(subprocess.run(command, env=env, capture_output=True, text=True).stdout)
