"""A seeded soak of a fleet under random faults: `python -m tests.fleet.soak`.

Two gateways and three workers serve scripted replies through all four APIs, while workers, runners and
gateways are killed or frozen, workers are revoked, gateways and Redis are restarted, and the model moves to
new versions. The seed fixes the requests and the order of the faults, but not their timing.
"""

import argparse
import itertools
import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from inference.settings import FleetSettings
from tests.fleet import scripts
from tests.fleet.apis import STREAMS
from tests.fleet.cluster import heartbeats, is_gone, is_serving
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer, RedisServer
from tests.support.waiting import eventually

SILENCE = FleetSettings().silence_seconds
WORKERS = ("one", "two", "three")
REPLIES = scripts.replies(50)
TRIES = 120


class Chaos:
    """One fault at a time, each mended before the next."""

    def __init__(self, site, redis, seed):
        self.site, self.redis, self.random = site, redis, random.Random(seed)
        self.gateways = [site.start_gateway(), site.start_gateway()]
        site.sql("UPDATE catalog_servedmodel SET pinned = true")
        self.workers = {name: site.start_worker(name) for name in WORKERS}
        self.done = Counter()
        self.has_tried_all = False
        self.processes = set()
        self.await_health()

    def await_health(self):
        eventually(lambda: sum(map(is_serving, heartbeats(self.redis).values())) == len(WORKERS), 180)
        eventually(lambda: all(gateway.answers("/readyz") for gateway in self.gateways))
        for process in (*self.gateways, *self.workers.values()):
            self.processes |= {psutil.Process(process.pid), *process.runners()}

    def run(self, stop):
        faults = [self.kill_worker, self.freeze_worker, self.kill_runner, self.restart_redis]
        faults += [self.revoke_worker, self.change_version]
        faults += [self.kill_gateway, self.freeze_gateway, self.restart_gateway]
        rounds = (self.random.sample(faults, len(faults)) for _ in itertools.count())
        for fault in itertools.chain.from_iterable(rounds):
            if stop.wait(self.random.uniform(0.5, 2)):
                return
            fault()
            self.done[fault.__name__] += 1
            self.has_tried_all = len(self.done) == len(faults)
            self.await_health()

    def kill_worker(self):
        name = self.random.choice(WORKERS)
        self.workers[name].kill()
        eventually(lambda: name not in heartbeats(self.redis))
        self.workers[name] = self.site.start_worker(name)

    def revoke_worker(self):
        name = self.random.choice(WORKERS)
        self.site.run("workers", "revoke", name)
        assert self.workers[name].popen.wait(120) == 1
        self.site.use_token(self.site.run("workers", "invite", name).stdout)
        self.workers[name] = self.site.start_worker(name)

    def change_version(self):
        """Another context limit makes another version, which says the same."""
        limit = 8000 + self.done["change_version"]
        source = str(self.site.models[scripts.MODEL])
        self.site.run("models", "add", scripts.MODEL, source, "--context-limit", str(limit))

        def has_switched():
            (model,) = self.site.sql("SELECT stored_plan FROM catalog_servedmodel")
            assert not model["stored_plan"].get("change", {}).get("failed"), model
            copies = [each for status in heartbeats(self.redis).values() for each in status["models"]]
            versions = {each["version"] for each in copies}
            return "change" not in model["stored_plan"] and versions == {model["stored_plan"]["version"]}

        eventually(has_switched, 300)

    def kill_runner(self):
        for runner in self.workers[self.random.choice(WORKERS)].runners():
            runner.kill()
        time.sleep(1)  # Until its worker's heartbeat says so.

    def kill_gateway(self):
        index = self.random.randrange(len(self.gateways))
        self.gateways[index].was_killed = True
        self.gateways[index].kill()
        self.gateways[index] = self.site.start_gateway()

    def restart_gateway(self):
        index = self.random.randrange(len(self.gateways))
        old = self.gateways[index]
        old.was_restarted = True
        old.popen.terminate()
        new = self.site.start_gateway(port=old.port)
        eventually(lambda: "Russet is serving" in new.log)  # The old one may have answered the health check.
        self.gateways[index] = new
        assert old.popen.wait(120) == 0

    def freeze_worker(self):
        self._freeze(self.workers[self.random.choice(WORKERS)])

    def freeze_gateway(self):
        self._freeze(self.random.choice(self.gateways))

    def restart_redis(self):
        self.redis.stop()
        time.sleep(self.random.uniform(0, 1.5 * SILENCE))
        self.redis.start()

    def _freeze(self, process):
        process.popen.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0.5 * SILENCE, 2.5 * SILENCE))
        process.popen.send_signal(signal.SIGCONT)


def ask(chaos, key, seed):
    """One request, tried again as an SDK would. Returns each try's verdict and stream."""
    choose = random.Random(seed)
    stream_type = choose.choice(STREAMS)
    script = choose.choice(stream_type.cues or list(REPLIES))
    tokens = choose.randint(1, 100) if script == "prose" else None
    body = scripts.request(script, f"Hello {choose.randrange(50)}.", max_tokens=tokens)
    tries = []
    for _ in range(TRIES):
        gateway = choose.choice(chaos.gateways)
        stream = stream_type(gateway, key, body)
        stream.join()
        tries.append((judge(stream, REPLIES[script], gateway), stream))
        if tries[-1][0] not in ("refused", "lost its gateway"):
            return tries
        time.sleep(0.5)
    return [*tries, ("never served", stream)]


def judge(stream, expected, gateway):
    if not expected.startswith(stream.text) or len(stream.call_ids) > 1:
        return "wrong text"
    if stream.error is None and stream.is_done and len(stream.finish_reasons) == 1:
        was_cut = stream.finish_reasons == ["length"]
        is_whole = (
            stream.usage["completion_tokens"] == stream.body["max_tokens"]
            if was_cut
            else stream.text == expected
        )
        return "whole" if is_whole else "wrong text"
    if stream.error and stream.error.get("code") == "ReadTimeout":
        return "hung"
    # A restart may turn a request away, which an SDK sends again, but it may cut no reply.
    if stream.status == 503 or (stream.status is None and getattr(gateway, "was_restarted", False)):
        return "refused"
    return "lost its gateway" if getattr(gateway, "was_killed", False) else "broken"


def audit(site, tries):
    """Compares the records with what the clients saw."""
    eventually(lambda: not site.sql("SELECT id FROM records_request WHERE status = 'running'"))
    records = {row["id"]: row for row in site.sql("SELECT * FROM records_request")}

    def is_recorded(verdict, stream):
        record = records.get(stream.id)
        # A gateway may be killed between a reply's end and the saving of its record.
        if record is None or record["status"] == "interrupted":
            return record is not None
        if record["api"] != stream.api:
            return False
        return verdict != "whole" or record["completion_tokens"] == stream.usage["completion_tokens"]

    # Only a try that was cut off from its gateway, or refused, may have a record whose id it never learnt.
    unnamed = len(records.keys() - {stream.id for _, stream in tries if stream.ids})
    surplus = max(0, unnamed - sum(not stream.ids for _, stream in tries))
    moved = {id for id, record in records.items() if len(record["attempts"]) > 1}
    pauses = sorted(
        stream.longest_pause for verdict, stream in tries if verdict == "whole" and stream.id in moved
    )
    return {
        "records": Counter(record["status"] for record in records.values()),
        "wrong records": surplus + sum(not is_recorded(*each) for each in tries if each[1].ids),
        "replies that failed over": len(pauses),
        "their longest pause in seconds, median and most": [
            round(pause, 1) for pause in pauses[len(pauses) // 2 :][:1] + pauses[-1:]
        ],
    }


def soak(folder, options):
    models = {scripts.MODEL: scripts.build(Checkpoints(folder), REPLIES)}
    with RedisServer() as redis, PostgresServer() as postgres:
        with Deployment(folder, models, redis_url=redis.url, database_url=postgres.new_database()) as site:
            chaos, key, stop = Chaos(site, redis, options.seed), site.key, threading.Event()
            began, numbers, requests = time.monotonic(), itertools.count(), []
            with ThreadPoolExecutor(options.clients + 1) as threads:
                faults = threads.submit(chaos.run, stop)

                def keep_asking(_):
                    while (number := next(numbers)) < options.requests or not chaos.has_tried_all:
                        if faults.done():
                            return
                        requests.append(ask(chaos, key, f"{options.seed}:{number}"))

                try:
                    list(threads.map(keep_asking, range(options.clients)))
                finally:
                    stop.set()
                faults.result()
            tries, seconds = list(itertools.chain(*requests)), round(time.monotonic() - began)
            figures = {"requests": len(requests), "seconds": seconds, "faults": chaos.done}
            figures |= {"tries": Counter(verdict for verdict, _ in tries)} | audit(site, tries)
            figures["whole, by API"] = Counter(stream.api for verdict, stream in tries if verdict == "whole")
            figures["errors"] = Counter(str(stream.error) for verdict, stream in tries if verdict == "broken")
        time.sleep(2 * SILENCE + 1)  # The keys of killed processes expire in this time.
        figures["leftover keys"] = redis.client.dbsize()
    figures["leftover processes"] = sum(not is_gone(process) for process in chaos.processes)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=2000, help="and more, until every fault has come")
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = soak(options.folder or Path(scratch), options)
    print(json.dumps(figures, indent=2))
    faults = ("wrong records", "leftover keys", "leftover processes")
    return int(figures["tries"]["whole"] != figures["requests"] or any(figures[name] for name in faults))


if __name__ == "__main__":
    sys.exit(main())
