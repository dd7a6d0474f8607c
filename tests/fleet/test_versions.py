"""A gateway and a worker of different protocols both say so, and send each other nothing."""

import asyncio
import zlib

import pytest

from hosting.operations.doctor.fleet import check_fleet
from inference import desired, events, jobs, problems, status
from inference.fleet import messages
from inference.fleet.connections import Connection
from inference.fleet.registry import inbox_key, list_members
from inference.fleet.relay import Relay
from inference.host import Host
from inference.problems import JobError
from inference.status import HostStatus
from inference.version import PROTOCOL_VERSION, VERSION
from tests.fleet.jobs import DESIRED, job
from tests.fleet.puppet import Puppet, token_of
from tests.support.deployment import host_settings
from tests.support.waiting import eventually_async

OURS = f"but this Russet ({VERSION}) speaks protocol {PROTOCOL_VERSION}"


def announce(redis, group, **fields):
    """A member named "other", with an inbox that would take whatever is sent."""
    redis.client.xadd(inbox_key("other:1"), {"m": ""}, maxlen=0, approximate=False)
    redis.client.hset(f"russet:{group}:other", mapping={"address": "other:1", "beat": 1} | fields)
    redis.client.sadd(f"russet:{group}", "other")


async def examine(settings):
    return [str(finding) for finding in await asyncio.to_thread(list, check_fleet(settings, [], None))]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"protocol": 1, "body": '{"status": {"name": "other", "max_jobs": 9}}'}, "protocol 1"),
        ({"protocol": 99, "version": "9.0.0", "body": b"\xc1 not JSON"}, "protocol 99 (Russet 9.0.0)"),
        ({}, "an unknown protocol"),
    ],
)
async def test_a_gateway_says_so(fleet, fleet_settings, own_redis, caplog, fields, told):
    fleet.set_placement(lambda host: DESIRED)
    announce(own_redis, "workers", **fields)
    listed = HostStatus(name="other", protocol=fields.get("protocol", 0), version=fields.get("version", ""))
    assert await eventually_async(fleet.hosts) == [listed]
    with pytest.raises(JobError) as refusal:
        fleet.submit(job())
    assert f"other speaks {told}, {OURS}. Run the same release" in str(refusal.value)
    findings = await examine(fleet_settings)
    assert f"ok   gateway gateway: Russet {VERSION}" in findings
    assert findings[-1].startswith(f"warn worker other: It speaks {told}, {OURS}")
    assert caplog.text.count(f"The worker other speaks {told}, {OURS}, so they cannot work together") == 1
    assert own_redis.client.xlen(inbox_key("other:1")) == 0


async def test_a_worker_says_so_once(fleet_settings, own_redis, caplog):
    announce(own_redis, "gateways", protocol=1)
    relay = Relay(token_of("mini"), fleet_settings, Host("mini", host_settings()))
    for _ in range(3):
        await relay.beat()
    redis = Connection(fleet_settings)
    assert [each.version for each in await list_members(redis, "workers")] == [VERSION]
    await redis.close()
    assert any(
        each.startswith("FAIL gateway other: It speaks protocol 1") for each in await examine(fleet_settings)
    )
    relay.hand_over()
    await relay.link.close()
    assert (
        caplog.text.count(f"The gateway other speaks protocol 1, {OURS}, so they cannot work together") == 1
    )
    assert own_redis.client.xlen(inbox_key("other:1")) == 0


async def test_a_heartbeat_that_cannot_be_read_is_of_an_unknown_protocol(fleet, fleet_settings):
    puppet = Puppet(fleet_settings, "other")
    puppet.status = 5
    assert await eventually_async(fleet.hosts) == [HostStatus(name="other", version=VERSION, protocol=0)]
    puppet.beating.cancel()
    await puppet.link.close()


def test_the_messages_are_those_of_this_protocol():
    """A worker ignores the fields that it does not know, so a change without a new number fails silently."""
    modules = desired, events, jobs, messages, problems, status
    structs = {
        each for module in modules for each in vars(module).values() if hasattr(each, "__struct_fields__")
    }
    fields = sorted((each.__name__, each.__struct_encode_fields__) for each in structs)
    advice = "Raise PROTOCOL_VERSION, unless this release already has. Then put both numbers here."
    assert (PROTOCOL_VERSION, zlib.crc32(repr(fields).encode())) == (3, 1931647098), advice
