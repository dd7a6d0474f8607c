"""Shows that the memory of every process stays flat: `python -m tests.benchmarks.memory [--fleet]`.

The batch is never empty, and the requests vary in user, text, length and sampling. Each comes from a new
visitor of some web app. Some are abandoned, and some refused.
"""

import argparse
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from tests.support import tiny
from tests.support.asking import bearer
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import RedisServer

CLIENTS = 16
USERS = 20
SAMPLES = 10
TOLERATED_GROWTH = 1.03  # From the end of the warm-up, the first half, in which bounded pools fill.
REFUSED = {"logit_bias": {"999999": 1}}
SAMPLINGS = [{"temperature": 0}, {"temperature": 1.0, "top_p": 0.9}, {"frequency_penalty": 0.5}, REFUSED]


def random_request(chance):
    body = {
        "model": "model",
        "messages": [{"role": "user", "content": f"{chance.random()} " * chance.randint(1, 4)}],
        "max_tokens": chance.randint(1, 12),
        "n": chance.choice([1, 1, 1, 2]),
        "stream": chance.random() < 0.8,
    }
    if chance.random() < 0.05:
        body["tools"] = [{"type": "function", "function": {"name": f"tool_{chance.randrange(10**6)}"}}]
    if chance.random() < 0.3:
        body |= {"logprobs": True, "top_logprobs": 3}
    return body | chance.choices(SAMPLINGS, weights=[10, 5, 3, 1])[0]


def ask(site, keys, number):
    chance = random.Random(number)
    visitor = site.http.post("tokens", json={"subject": str(number)}, headers=bearer(chance.choice(keys)))
    body, token = random_request(chance), visitor.json()["token"]
    with site.http.stream("POST", "chat/completions", json=body, headers=bearer(token)) as response:
        assert response.status_code == (400 if "logit_bias" in body else 200), response.read()
        if chance.random() > 0.05:
            response.read()


def resident_mib(site):
    host = site.workers[0] if site.workers else site.gateway
    (runner,) = host.runners()
    pids = {"gateway": site.gateway.pid, "runner": runner.pid} | (
        {"worker": host.pid} if site.workers else {}
    )
    return {name: psutil.Process(pid).memory_info().rss / 2**20 for name, pid in pids.items()}


def measure(site, requests):
    keys, share, samples = [site.new_key() for _ in range(USERS)], requests // SAMPLES, []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, share * SAMPLES, share):
            list(pool.map(partial(ask, site, keys), range(first, first + share)))
            samples.append(resident_mib(site))
            sizes = ", ".join(f"{name} {size:.1f}" for name, size in samples[-1].items())
            print(f"{first + share:>6} requests, MiB: {sizes}", flush=True)
    return {name: size / samples[SAMPLES // 2 - 1][name] for name, size in samples[-1].items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--architecture", choices=tiny.ARCHITECTURES, default="attention")
    parser.add_argument("--fleet", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = {"model": tiny.build(Checkpoints(folder), options.architecture)}
        redis_url = stack.enter_context(RedisServer()).url if options.fleet else None
        site = Deployment(folder, models, redis_url=redis_url, memory_gb=0.5, prefix_cache_gb=0.01)
        growths = measure(stack.enter_context(site).start(), options.requests)
    for name, growth in growths.items():
        print(f"The {name}'s growth since the warm-up: {growth - 1:+.1%}")
    return int(max(growths.values()) > TOLERATED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
