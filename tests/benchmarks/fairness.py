"""What a newcomer waits for when others fill the engine.

    python -m tests.benchmarks.fairness [--model firehose|smollm] [--fleet] [--rounds N]

The first part counts steps, and so does not depend on the machine. The second times first tokens over HTTP.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from tests.runner.rigs import Rig, raw
from tests.support import tiny
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import RedisServer

FLEX_CLIENTS = 40  # More than a batch.
FLEX_WORDS = 200


def steps_to_first_token(folder, requests, choices):
    rig = Rig(folder)
    options = {"max_tokens": 1500, "sampling": rig.endless}
    held = [rig.submit(raw(8, start), choices=choices, **options) for start in range(requests)]
    rig.until(lambda: len(held[0].choice(0)) > 20)
    newcomer = rig.submit(raw(8, 99), owner="bob", **options)
    steps = 0
    while not newcomer.steps:
        rig.advance()
        steps += 1
    return steps


def chat(client, text, **options):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **options)


def first_token_seconds(client, rounds):
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        chat(client, f"{random.getrandbits(32)}: what grows in an orchard?", max_tokens=1)
        seconds.append(time.perf_counter() - began)
        time.sleep(random.uniform(2, 6) * min(seconds))  # To arrive at any point of a step.
    return seconds


def keep_busy(client, stop, served):
    while not stop.is_set():
        text = f"{random.getrandbits(32)} script:prose Tell a long story. " + "apple " * FLEX_WORDS
        chat(client, text, max_tokens=64, service_tier="flex", timeout=3600)
        served.set()


def time_beside_flex(site, rounds):
    day, night = site.client(), site.client(site.new_key())
    first_token_seconds(day, 1)
    idle = statistics.median(first_token_seconds(day, rounds))
    stop, served = threading.Event(), threading.Event()
    for _ in range(FLEX_CLIENTS):
        threading.Thread(target=keep_busy, args=(night, stop, served), daemon=True).start()
    served.wait()
    busy = first_token_seconds(day, rounds)
    stop.set()
    threading.excepthook = lambda _: None  # The flex clients are about to lose their server.
    print(f"first token when idle: {1000 * idle:.0f} ms (median of {rounds})")
    median, worst = statistics.median(busy) / idle, max(busy) / idle
    print(f"beside {FLEX_CLIENTS} flex requests: {median:.2f}x at the median, {worst:.2f}x at worst")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["firehose", "smollm"], default="smollm")
    parser.add_argument("--fleet", action="store_true")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        checkpoints = Checkpoints(folder)
        for requests, choices in ((1, 32), (40, 1)):
            steps = steps_to_first_token(tiny.build(checkpoints, "attention"), requests, choices)
            print(f"steps to a first token beside {requests} requests with n={choices}: {steps}")
        redis_url = stack.enter_context(RedisServer()).url if options.fleet else None
        models = {"m": getattr(checkpoints, options.model)()}
        site = stack.enter_context(Deployment(folder, models, redis_url=redis_url, drain_seconds=0))
        time_beside_flex(site.start(), options.rounds)


if __name__ == "__main__":
    main()
