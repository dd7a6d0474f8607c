"""A gateway and two workers on PostgreSQL and Redis, which tests break and `heal` puts together again."""

import contextlib
import json
import signal

import psutil

from inference.fleet.seals import Sealer, split_label
from tests.fleet import scripts
from tests.fleet.streams import Stream
from tests.support.deployment import TOKENS, Deployment
from tests.support.waiting import eventually

SILENCE = 2
DRAIN_SECONDS = {"left": 0.2, "right": 60}  # On SIGTERM, one hands its work over and the other finishes it.


def heartbeats(redis):
    """Each worker's status, by its name."""
    statuses = {}
    for key in redis.client.keys("russet:workers:*"):
        address, body = redis.client.hmget(key, "address", "body")
        if body:
            salt, sealed = split_label(body)
            opened = Sealer("test").open(TOKENS[salt].key, "heartbeat", address.decode(), sealed)
            statuses[TOKENS[salt].name] = json.loads(opened)["status"]
    return statuses


def is_serving(status, model=scripts.MODEL):
    states = {each["name"]: each["state"] for each in status.get("models", ())}
    return states.get(model) == "ready" and not status["draining"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Cluster(Deployment):
    def __init__(self, folder, models, redis, postgres, cables):
        urls = {"redis_url": redis.url, "database_url": postgres.new_database()}
        # A reply that was drafted from an earlier one would be over before a test could interrupt it.
        super().__init__(
            folder, models, silence_seconds=SILENCE, stalled_client_seconds=2, speculate=False, **urls
        )
        self.redis, self.postgres, self.cables = redis, postgres, cables
        self.named = {}

    def start(self):
        self.start_gateway(drain_seconds=0)  # It moves a drained worker's replies at once.
        self.pin(scripts.MODEL)
        return self

    def pin(self, model, pinned=True):
        self.sql("UPDATE catalog_servedmodel SET pinned = ? WHERE name = ?", pinned, model)

    def heal(self):
        for name, cable in self.cables.items():
            cable.plugged.set()
            if name in self.named and self.named[name].popen.poll() is None:
                self.named[name].popen.send_signal(signal.SIGCONT)
            else:
                settings = {"redis_url": cable.url, "drain_seconds": DRAIN_SECONDS[name]}
                self.named[name] = self.start_worker(name, **settings)
        self.await_model(scripts.MODEL)
        eventually(lambda: self.gateway.answers("/readyz"))

    def await_model(self, model):
        eventually(lambda: all(is_serving(self.status(name), model) for name in self.cables), 180)

    def status(self, name):
        return heartbeats(self.redis).get(name, {})

    def stream(self, body, gateway=None):
        return Stream(gateway or self.gateway, self.key, body)

    @contextlib.contextmanager
    def routed_to(self, name):
        """Drains the other worker meanwhile. Routing alone would depend on what earlier tests left cached."""
        self.sql("UPDATE workers_worker SET drained_at = now() WHERE name != ?", name)
        try:
            yield
        finally:
            self.sql("UPDATE workers_worker SET drained_at = NULL WHERE name != ?", name)

    def await_reply_from(self, name, body=scripts.SHORT):
        with self.routed_to(name):
            eventually(lambda: self.worker_of(body) == name)

    def worker_of(self, body):
        """Sends the request, and gives None if it is refused."""
        stream = self.stream(body).ended()
        return None if stream.error else self.record(stream.id)["worker"]

    @contextlib.contextmanager
    def midway(self, name, *bodies, gateway=None):
        """Starts replies on the worker, and holds its runners still once all have begun."""
        runners = self.named[name].runners()
        with self.routed_to(name):
            streams = [self.stream(body, gateway) for body in bodies]
            for stream in streams:
                stream.begun()
            for runner in runners:
                runner.suspend()
        try:
            yield streams
        finally:
            for runner in runners:
                with contextlib.suppress(psutil.NoSuchProcess):
                    runner.resume()
