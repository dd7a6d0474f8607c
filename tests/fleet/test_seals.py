"""What somebody can do who has Redis, or another worker's token: nothing that either end believes."""

import asyncio
import base64
import json
import pickle
import queue
from functools import partial

import msgspec
import pytest
from celery.worker import state
from django.conf import settings

from inference.environment import SettingError
from inference.events import Lost
from inference.fleet.messages import HeldTickets, Numbered
from inference.fleet.registry import inbox_key, tasks_key
from inference.fleet.relay import RefusedError, Relay
from inference.fleet.seals import ReplayError, Sealer, SealError
from inference.fleet.tasks import TASK, TaskConsumer, TaskPublisher
from inference.fleet.tokens import Invitation, Token, worker_key
from inference.fleet.visit import Visit
from inference.host import Host
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus
from inference.version import PROTOCOL_VERSION
from tests.fleet.jobs import DESIRED, job
from tests.fleet.puppet import ACCEPTED, DONE, SILENCE, TICKET, Puppet, ending, new_fleet, token_of
from tests.support.deployment import host_settings
from tests.support.waiting import eventually_async

KEY = bytes(32)


@pytest.fixture
async def join(fleet, fleet_settings):
    """Starts further puppets."""
    puppets = []

    def join(name):
        puppets.append(Puppet(fleet_settings, name))
        return puppets[-1]

    yield join
    for puppet in puppets:
        puppet.beating.cancel()
        await puppet.link.close()


def new_relay(fleet_settings, **token):
    return Relay(token_of("mini", **token), fleet_settings, Host("mini", host_settings()))


async def beat_until(relay, condition):
    while not condition():
        await relay.beat()
        await asyncio.sleep(0.05)


def test_a_message_opens_once_and_only_as_it_was_meant():
    sender, receiver = Sealer("a:1"), Sealer("b:1")
    first, second, order = (sender.seal(KEY, kind, "b:1", b"text") for kind in ("task", "task", "inbox"))
    flipped = [first[:at] + bytes([first[at] ^ 1]) + first[at + 1 :] for at in range(len(first))]
    attempts = [(receiver, KEY, "task", "a:1", altered) for altered in (*flipped, first[:-1], b"")]
    attempts += [
        (receiver, b"\1" * 32, "task", "a:1", first),
        (receiver, KEY, "inbox", "a:1", first),
        (receiver, KEY, "task", "a:2", first),
        (Sealer("b:2"), KEY, "task", "a:1", first),  # After a restart.
        (sender, KEY, "task", "b:1", first),  # Sent back.
    ]
    for sealer, *arguments in attempts:
        with pytest.raises(SealError):
            sealer.open(*arguments)
    assert receiver.open(KEY, "inbox", "a:1", order) == receiver.open(KEY, "task", "a:1", second) == b"text"
    for replayed in (first, second):
        with pytest.raises(ReplayError):
            receiver.open(KEY, "task", "a:1", replayed)


def test_a_token_survives_pasting_and_no_damage():
    token = Token("mini", "salt", KEY, "redis://:hunter2@host/0", 5.0)
    text = token.encode()
    for pasted in (f"\ufeff{text}\r\n", f' "{text}" ', f"{text[:80]}\n  {text[80:]}", text.upper()):
        assert Token.decode(pasted) == token
    typos = [text[:at] + "ab"[text[at] == "a"] + text[at + 1 :] for at in range(len(text))]
    for damaged in (*typos, *(text[:at] for at in range(len(text))), f"{text}é", "rsk_1234"):
        with pytest.raises(SettingError, match="token"):
            Token.decode(damaged)
    assert "hunter2" not in repr(token)


async def test_a_worker_cannot_speak_for_anothers_ticket(fleet, puppet, join, events):
    other = join("other")
    await eventually_async(lambda: len(fleet.hosts()) == 2)
    puppet.held = {TICKET: 0}
    fleet.submit(job(), avoid=["other"])
    other.say(Numbered(0, DONE), Numbered(5, DONE), HeldTickets({TICKET: 9}))
    await eventually_async(lambda: other.orders)
    puppet.say(Numbered(0, ACCEPTED), Numbered(1, DONE))
    await ending(events)
    assert events == [ACCEPTED, DONE]


async def test_the_invitation_says_who_a_worker_is_and_what_it_serves(fleet, join, invitations):
    invitations["other"] = Invitation("salt", ("small",))
    await asyncio.sleep(0.3)
    other = join("other")
    other.status = HostStatus(name="puppet", max_jobs=9, models=(ModelStatus(name="m", state="ready"),))
    fleet.set_placement(lambda host: DESIRED)
    [listed] = await eventually_async(fleet.hosts)
    assert (listed.name, listed.only_models, listed.models) == ("other", ("small",), ())
    assert [each.models for each in await eventually_async(lambda: other.orders)][:1] == [()]
    with pytest.raises(JobError, match="other serves other models"):
        fleet.submit(job())


async def test_anothers_token_or_none_gives_no_place_in_the_fleet(fleet, join, own_redis):
    join("first").token = token_of("second")
    join("stranger")
    own_redis.client.hset("russet:workers:old", mapping={"address": "old:1", "protocol": 1})
    own_redis.client.set("russet:workers:odd", "no hash")
    own_redis.client.sadd("russet:workers", "old", "odd")
    join("other")
    await eventually_async(fleet.hosts)
    await asyncio.sleep(SILENCE / 2)
    assert [each.name for each in fleet.hosts()] == ["other"]


@pytest.mark.parametrize(
    ("status", "protocol"),
    [
        (b'{"name": "", "instance": "\\u0000"}', PROTOCOL_VERSION),
        (b'{"name": "\xff"}', 0),
        (b'{"x": ' + b"[" * 99_999, 0),
    ],
    ids=["a NUL", "no UTF-8", "too deep"],
)
async def test_one_workers_rubbish_costs_the_others_nothing(fleet, join, status, protocol):
    join("first").status = msgspec.Raw(status)
    join("second")
    await eventually_async(lambda: len(fleet.hosts()) == 2)
    listed = {each.name: (each.protocol, "\0" in each.instance) for each in fleet.hosts()}
    assert listed == {"first": (protocol, False), "second": (PROTOCOL_VERSION, False)}


async def test_recorded_heartbeats_revive_nobody(fleet, puppet, fleet_settings, own_redis, invitations):
    recording = []
    for _ in range(5):
        recording.append(own_redis.client.hgetall("russet:workers:puppet"))
        await asyncio.sleep(puppet.link.beat_seconds)
    puppet.beating.cancel()

    async def replay():
        for beat in range(1000):
            own_redis.client.hset("russet:workers:puppet", mapping=recording[beat % 5] | {b"beat": beat})
            own_redis.client.sadd("russet:workers", "puppet")
            await asyncio.sleep(0.03)

    replaying, newer = asyncio.create_task(replay()), new_fleet(fleet_settings, "newer")
    await newer.start(list)
    await eventually_async(lambda: not fleet.hosts())
    async with Visit(fleet_settings, partial(worker_key, settings.SECRET_KEY), invitations) as command:
        assert (command.workers(), fleet.hosts(), newer.hosts(), replaying.done()) == ([], [], [], False)
    replaying.cancel()
    await newer.close()


async def test_a_gateway_knows_the_workers_once_it_has_started(puppet, fleet_settings):
    newer = new_fleet(fleet_settings, "newer")
    await newer.start(list)
    assert [each.name for each in newer.hosts()] == ["puppet"]
    await newer.close()


async def test_a_revoked_worker_that_will_not_leave_is_neither_heard_nor_told(
    fleet, puppet, invitations, events
):
    fleet.submit(job())
    puppet.held = {TICKET: 0}
    invitations["puppet"] = Invitation("salt", refusal="Revoked.")
    assert await ending(events) == Lost(TICKET, "dropped", "The worker puppet was revoked.")
    fleet.set_placement(lambda host: DESIRED)
    await asyncio.sleep(SILENCE / 2)
    assert (fleet.hosts(), puppet.orders) == ([], [])


@pytest.mark.parametrize(
    ("token", "told"), [({"salt": "older"}, "replaced by a newer one"), ({"secret_key": "x"}, "secret key")]
)
async def test_a_worker_learns_why_it_is_refused(fleet, fleet_settings, token, told):
    relay = new_relay(fleet_settings, **token)
    with pytest.raises(RefusedError, match=f"{told}.* `russet workers invite mini`"):
        await beat_until(relay, fleet.hosts)
    await relay.link.close()


async def test_a_worker_obeys_no_replayed_order_and_keeps_its_name(fleet, fleet_settings, own_redis, caplog):
    relay = new_relay(fleet_settings)
    await beat_until(relay, lambda: relay.accepted_by)
    inbox = inbox_key(relay.link.address)
    for desired in (DESIRED, type(DESIRED)()):
        fleet.set_placement(lambda host, desired=desired: desired)
        await asyncio.sleep(0.05)
    (_, first), _ = own_redis.client.xrange(inbox)
    own_redis.client.xadd(inbox, {"m": "", "a second": "field"})
    own_redis.client.xadd(inbox, first)
    own_redis.client.hset("russet:workers:mini", "address", "mini:squatter")
    relay.link.start()
    await asyncio.sleep(0.1)
    await relay.beat()
    assert (relay._desired.models, "forged, altered or replayed" in caplog.text) == ((), True)
    assert own_redis.client.hget("russet:workers:mini", "address").decode() == relay.link.address
    await relay.link.close()


def test_celery_obeys_no_envelope_from_redis(fleet_settings, own_redis, tmp_path, monkeypatch):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    def envelope(body, headers, content_type="application/json"):
        properties = {"body_encoding": "base64", "delivery_tag": "1", "delivery_info": {}, "reply_to": "out"}
        headers = {"task": TASK, "id": "1"} | headers
        fields = {"headers": headers, "content-type": content_type, "content-encoding": "binary"}
        return json.dumps({"body": base64.b64encode(body).decode(), "properties": properties} | fields)

    bodies = [pickle.dumps(Touch()), b"[[], {}, {}]", b"later", b"packed"]
    items = [
        b"\xff",
        "[]",
        "{}",
        '{"body": ""}',
        '{"body": {"__type__": "x", "__value__": 1}}',
        "[" * 100_000,
    ]
    items += [
        envelope(bodies[0], {}, "application/x-python-serialize"),
        envelope(bodies[1], {"task": "celery.backend_cleanup"}),
        envelope(bodies[2], {"eta": "2999-01-01T00:00:00Z"}),
        envelope(bodies[3], {"compression": "application/x-gzip"}),
    ]
    own_redis.client.lpush(tasks_key("mini:1"), *items)
    publisher = TaskPublisher(fleet_settings)
    publisher.publish("mini:1", TICKET, b"sealed")
    publisher.close()

    monkeypatch.setattr(state, "should_stop", None)
    taken = queue.Queue()
    consumer = TaskConsumer(fleet_settings, "mini:1", taken.put)
    consumer.start()
    try:  # Each reaches the one task as bytes, at once, and there fails to open.
        assert [taken.get(timeout=30) for _ in range(5)] == [*bodies, b"sealed"]
        assert own_redis.client.pubsub_channels() == [] == own_redis.client.keys()
        assert own_redis.client.pubsub_numpat() == 0
    finally:
        consumer.stop()
    assert not (tmp_path / "ran").exists()
