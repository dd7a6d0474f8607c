"""What clients see of a restart: `python -m tests.benchmarks.restart [--fleet]`.

One long stream is open, and a few clients of the OpenAI SDK, with its default retries, send short requests
one after another. The gateway gets SIGTERM, and `russet serve` is started again at once on the same port.
"""

import argparse
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import openai

from tests.fleet.streams import Stream
from tests.support.asking import prose
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import RedisServer
from tests.support.waiting import eventually

CLIENTS = 4
ANSWERS_AFTERWARDS = 20


def measure(site, choices=4):
    old, key, stop = site.gateways[-1], site.key, threading.Event()
    answers, failures = [], []

    def keep_asking():
        client = site.client(key, old).with_options(max_retries=openai.DEFAULT_MAX_RETRIES)
        while not stop.wait(0.05):
            began = time.monotonic()
            try:
                reply = client.chat.completions.with_raw_response.create(**prose(2))
                answers.append((time.monotonic() - began, reply.retries_taken))
            except openai.OpenAIError as error:
                failures.append(repr(error))

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(keep_asking) for _ in range(CLIENTS)]
        try:
            eventually(lambda: len(answers) >= CLIENTS)
            stream = Stream(old, key, prose(4000, n=choices)).begun()
            answers.clear()
            was_open = stream.is_alive()
            old.popen.terminate()
            new = site.start_gateway(port=old.port)
            eventually(lambda: new.log.count(" completed ") >= ANSWERS_AFTERWARDS)
            overlapped = stream.is_alive()
            stream.ended()
        finally:
            stop.set()
    for client in clients:
        client.result()
    return {
        "requests": len(answers) + len(failures),
        "failed": failures,
        "retried": sum(retries > 0 for _, retries in answers),
        "longest wait in seconds": round(max(seconds for seconds, _ in answers), 2),
        "the stream is whole": was_open and stream.is_done and stream.finish_reasons == ["length"] * choices,
        "it ran on beside the successor": overlapped,
        "the old gateway's exit status": old.popen.wait(60),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleet", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis_url = stack.enter_context(RedisServer()).url if options.fleet else None
        site = Deployment(folder, {"firehose": Checkpoints(folder).firehose()}, redis_url=redis_url)
        print(json.dumps(measure(stack.enter_context(site).start(), choices=8), indent=2))


if __name__ == "__main__":
    main()
