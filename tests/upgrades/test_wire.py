"""Today's code reads what the release wrote, and writes what the release can read."""

import base64
import json
import queue

import msgspec
import pytest

from inference.fleet.messages import decode_orders, decode_reports
from inference.fleet.registry import Member, tasks_key
from inference.fleet.tasks import TaskConsumer
from inference.settings import FleetSettings
from tests.support.services import RedisServer
from tests.upgrades import wire
from tests.upgrades.release import SAVED


def golden(name):
    return json.loads((SAVED / "wire" / f"{name}.json").read_bytes())


def as_seen_by(old, new):
    """`new` without what a reader of `old` ignores: further keys, and the further fields of an array."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_seen_by(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list):
        return list(map(as_seen_by, old, new))
    return new


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


async def test_what_is_written_only_adds_to_what_the_release_wrote(server):
    written = await wire.capture(server.url)
    for name in ("keys", "tasks", "heartbeat", "orders", "reports"):
        assert as_seen_by(golden(name), written[name]) == golden(name)
    # A job that uses nothing new has no new field.
    assert [task["body"] for task in written["tasks"]] == [task["body"] for task in golden("tasks")]


def test_the_releases_orders_and_reports_are_read():
    assert decode_orders(msgspec.json.encode(golden("orders"))) == ("gateway:0", wire.ORDERS)
    assert decode_reports(msgspec.json.encode(golden("reports"))) == ("studio:0", wire.REPORTS)


def test_the_releases_heartbeat_is_read_and_claims_no_capability():
    saved = golden("heartbeat")
    member = Member(
        "studio", saved["address"], int(saved["protocol"]), b"1", msgspec.json.encode(saved["body"])
    )
    assert member.heartbeat() == wire.HEARTBEAT
    assert member.heartbeat().status.capabilities == ()


def test_celery_takes_the_releases_tasks(server, monkeypatch):
    monkeypatch.setattr("celery.worker.state.should_stop", None)  # Which stopping a consumer sets for good.
    for task in golden("tasks"):
        body = base64.b64encode(msgspec.json.encode(task["body"])).decode()
        server.client.lpush(tasks_key("studio:0"), json.dumps(task | {"body": body}))
    taken = queue.Queue()
    consumer = TaskConsumer(FleetSettings(redis_url=server.url), "studio:0", lambda *task: taken.put(task))
    consumer.start()
    try:
        tasks = [taken.get(timeout=30) for _ in wire.JOBS]
    finally:
        consumer.stop()
    assert sorted(tasks, key=repr) == sorted((("gateway:0", job) for job in wire.JOBS), key=repr)


def test_an_unknown_order_costs_its_neighbours_nothing():
    sender, orders = golden("orders")
    strangers = [["Drain", 30], ["Load", 5], 7]
    entry = [sender, [orders[0], *strangers, *([*order, "a later field"] for order in orders[1:])]]
    assert decode_orders(msgspec.json.encode(entry)) == (sender, wire.ORDERS)
