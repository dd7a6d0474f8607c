"""Prompt tokens read over the fewest possible: `python -m tests.benchmarks.rereading`.

Each server is sent the agents' sessions of sessions.py, on tiny checkpoints with random weights. The fewest
that a server could read of a prompt is all but its longest beginning that an earlier prompt had too, by
Russet's tokenizer route. Replies are one token long and the next request brings the session's own, so those
count as new for everybody. Another server may arrange the same messages in another way, and so get below 1.

With three hosts, the one that has the conversation is taken out of use halfway. Russet's worker is drained.
The other servers have no fleet, so they get the best that a proxy could do: it keeps a session on one of
them, and after the drain on another.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from inference.runner.prefixes.tree import common_length
from tests.benchmarks import contenders
from tests.benchmarks.sessions import AGENTS
from tests.conformance import scripted
from tests.fleet.cluster import heartbeats, is_serving
from tests.support import tiny
from tests.support.asking import bearer
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import LOOPBACK, Deployment
from tests.support.services import RedisServer
from tests.support.waiting import eventually

# As small as can be, since only tokens are counted.
SHAPES = {"attention": {"num_hidden_layers": 1}, "hybrid": {"linear_num_value_heads": 1}}
PEERS = {"mlx_lm.server": contenders.peer, "mlx_vlm.server": contenders.vlm_peer}
DRAIN_BEFORE = 16  # Of the 28 or 29 requests.

_post = partial(httpx.post, timeout=1800, **LOOPBACK)


def build(folder, kind):
    """The template drops reasoning at each new question, as Qwen's do. Like theirs, it has the tools after
    the system prompt for full attention, and before it for the hybrid."""
    sizes = {"num_attention_heads": 1, "max_position_embeddings": 65536} | SHAPES[kind]
    checkpoint = tiny.build(Checkpoints(folder), kind, **sizes)
    template = (Path(scripted.__file__).with_name("families") / "hermes.jinja").read_text()
    later = "messages[loop.index:] | selectattr('role', 'eq', 'user') | list"
    template = template.replace("if m.reasoning_content %}", f"if m.reasoning_content and not {later} %}}")
    (checkpoint / "chat_template.jinja").write_text(tiny.SYSTEM_FIRST * (kind == "attention") + template)
    return checkpoint


def body(model, request):
    messages, tools, fields = request
    return (
        {"model": model, "messages": messages, "max_tokens": 1} | ({"tools": tools} if tools else {}) | fields
    )


def ask(url, model, key, request):
    response = _post(f"{url}/chat/completions", json=body(model, request), headers=bearer(key))
    assert response.is_success, response.text
    usage = (reply := response.json())["usage"]
    return reply["id"], usage["prompt_tokens"] - (usage.get("prompt_tokens_details") or {}).get(
        "cached_tokens", 0
    )


def fewest(site, requests):
    seen, counts = [], []
    for request in requests:
        tokens = _post(f"{site.url}/tokenize", json=body("model", request), headers=bearer(site.key)).json()[
            "tokens"
        ]
        shared = max((common_length(np.array(tokens), earlier) for earlier in seen), default=0)
        counts.append(max(len(tokens) - shared, 1))
        seen.append(np.array(tokens))
    return counts


@contextmanager
def russet(checkpoint, hosts):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(RedisServer()) if hosts > 1 else None
        site = stack.enter_context(Deployment(folder, {"model": checkpoint}, redis_url=redis and redis.url))
        site.start_gateway()
        if redis:
            site.sql("UPDATE catalog_servedmodel SET pinned = ?", True)
            for number in range(hosts):
                site.start_worker(f"mac-{number}", home=folder / f"mac-{number}")
            eventually(
                lambda: sum(is_serving(each, "model") for each in heartbeats(redis).values()) == hosts, 600
            )
        yield site


def on_russet(site, requests):
    """The tokens read for each request, and its record's `cache_miss`."""
    key, counts, ids = site.new_key(), [], []
    for number, request in enumerate(requests):
        if site.workers and number == DRAIN_BEFORE:
            site.run("workers", "drain", site.record(ids[-1])["worker"])
        id, count = ask(f"{site.url}/v1", "model", key, request)
        ids.append(id)
        counts.append(count)
    records = [site.record(id) for id in ids]
    if site.workers:
        assert records[DRAIN_BEFORE]["worker"] != records[DRAIN_BEFORE - 1]["worker"]
        site.sql("UPDATE workers_worker SET drained_at = NULL")
    return counts, [record["cache_miss"] for record in records]


def on_peer(start, checkpoint, sessions):
    """The tokens read for each session, on one host and with a drain. A session's words are its own."""
    with start(checkpoint, tuned=True) as first, start(checkpoint, tuned=True) as second:
        for requests in sessions:
            one = [ask(first.url, first.model, first.key, request)[1] for request in requests]
            moved = [ask(second.url, second.model, second.key, each)[1] for each in requests[DRAIN_BEFORE:]]
            yield one, one[:DRAIN_BEFORE] + moved


def report(kind, agent, server, hosts, counts, least, **more):
    figures = {"read": sum(counts), "fewest": sum(least), "ratio": round(sum(counts) / sum(least), 3)}
    over = {number: read - needed for number, (read, needed) in enumerate(zip(counts, least, strict=True))}
    worst = {number: extra for number, extra in over.items() if extra > 64}
    row = {"checkpoint": kind, "agent": agent, "server": server, "hosts": hosts}
    print(json.dumps(row | figures | {"over, by request": worst} | more), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--checkpoints", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--hosts", nargs="+", type=int, choices=(1, 3), default=[1, 3], help="for Russet")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    sessions = {name: list(agent.requests()) for name, agent in AGENTS.items()}
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.checkpoints:
            checkpoint, least = build(Path(folder), kind), {}
            for hosts in options.hosts:
                with russet(checkpoint, hosts) as site:
                    for name, requests in sessions.items():
                        least[name] = least.get(name) or fewest(site, requests)
                        counts, causes = on_russet(site, requests)
                        causes = {number: cause for number, cause in enumerate(causes) if cause}
                        report(kind, name, "Russet", hosts, counts, least[name], cache_miss=causes)
            for peer in options.peers:
                for name, both in zip(
                    sessions, on_peer(PEERS[peer], checkpoint, sessions.values()), strict=True
                ):
                    for hosts, counts in zip((1, 3), both, strict=True):
                        report(kind, name, peer, hosts, counts, least[name])


if __name__ == "__main__":
    main()
