"""A Redis that is at, or near, its `maxmemory`."""

from hosting.operations.doctor.fleet import check_fleet
from inference.events import Failed
from inference.fleet.connections import FULL, MIB
from inference.fleet.messages import Numbered
from inference.fleet.registry import tasks_key
from tests.fleet import scripts
from tests.fleet.jobs import job
from tests.fleet.puppet import ACCEPTED, DONE, TICKET, ending
from tests.support.waiting import eventually, eventually_async


def leave(redis, size):
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + size)


async def test_a_request_too_large_for_what_is_left_fails_alone(fleet, puppet, events, own_redis):
    leave(own_redis, 8 * MIB)
    puppet.held = {TICKET: 0}
    fleet.submit(job())
    fleet.submit(large := job("2", "x" * 10 * MIB))
    await eventually_async(lambda: events)
    [failure] = events
    assert (type(failure), failure.ticket, failure.problem.code) == (Failed, large.ticket, "overloaded")
    assert "Redis is too full for this request" in failure.problem.message

    puppet.say(Numbered(0, ACCEPTED), Numbered(1, DONE))
    assert await ending(events) == DONE
    fleet.submit(job("3", "x" * (3 * MIB // 2)))
    await eventually_async(lambda: own_redis.client.llen(tasks_key(puppet.link.address)) == 2)
    assert "errorstat_OOM" not in own_redis.client.info("errorstats")  # Nobody's write was refused.


async def test_a_job_that_meets_a_full_redis_ends_at_once(fleet, puppet, events, own_redis):
    own_redis.client.config_set("maxmemory", 1)
    fleet.submit(job())  # Before a heartbeat has found out.
    await eventually_async(lambda: events)
    assert events[0].problem.message == FULL


def test_doctor_says_how_large_a_request_still_fits(own_redis, fleet_settings):
    leave(own_redis, 8 * MIB)
    assert any("nearly full" in str(finding) for finding in check_fleet(fleet_settings, [], None))


def test_a_full_redis_is_named_to_clients_probes_and_the_admin(cluster):
    cluster.redis.client.config_set("maxmemory", 1)
    try:
        eventually(lambda: not cluster.gateway.answers("/readyz"))
        assert cluster.http.get(f"{cluster.url}/readyz").json()["reason"] == FULL
        refused = cluster.stream(scripts.request("prose")).ended()
        assert (refused.status, refused.error["message"]) == (503, FULL)
        examined = cluster.run("doctor", check=False)
        assert examined.returncode == 1
        assert FULL in examined.stdout
    finally:
        cluster.redis.client.config_set("maxmemory", 0)
    cluster.heal()
    cluster.stream(scripts.request("prose", max_tokens=3)).whole()
