"""A Fleet on a real Redis. The test speaks for the worker, to lose and repeat exactly what it likes."""

import asyncio

import pytest
from msgspec.structs import replace

from inference.desired import DesiredModel, DesiredState
from inference.events import Lost
from inference.fleet.messages import (
    CancelJob,
    HeldTickets,
    Numbered,
    Shutdown,
)
from inference.fleet.registry import tasks_key
from inference.problems import JobError
from tests.fleet.jobs import DESIRED, MODEL, job
from tests.fleet.puppet import ACCEPTED, DONE, SILENCE, STARTED, TICKET, ending, new_fleet
from tests.support.waiting import eventually_async


async def test_an_entry_that_is_written_twice_is_delivered_once(fleet, puppet, events):
    fleet.submit(job())
    puppet.say(*[Numbered(0, ACCEPTED), Numbered(1, STARTED)] * 2, Numbered(2, DONE))
    await ending(events)
    assert events == [ACCEPTED, STARTED, DONE]


@pytest.mark.parametrize("next_report", [Numbered(2, DONE), HeldTickets({TICKET: 2})])
async def test_a_missing_event_loses_the_attempt_and_stops_it(fleet, puppet, events, next_report):
    fleet.submit(job())
    puppet.say(Numbered(0, ACCEPTED), next_report)
    await ending(events)
    assert events == [ACCEPTED, Lost(TICKET, "dropped", "Redis lost a part of the reply.")]
    await eventually_async(lambda: CancelJob(TICKET) in puppet.orders)


@pytest.mark.parametrize("heard", [[], [Numbered(0, ACCEPTED)]], ids=["its task", "its last event"])
async def test_an_attempt_ends_although_a_live_worker_lost(fleet, puppet, events, heard):
    fleet.submit(job())
    puppet.say(*heard)
    assert (await ending(events)).cause == "dropped"


async def test_a_job_may_wait_at_its_worker_for_longer_than_the_silence(fleet, puppet, events):
    fleet.submit(job())
    puppet.held = {TICKET: 0}
    await asyncio.sleep(2.5 * SILENCE)
    assert events == []


async def test_a_large_job_and_those_behind_it_get_time_to_arrive(fleet, puppet, events):
    fleet.submit(replace(job(), prediction="a" * 8 * 2**20))
    fleet.submit(job("2"))
    await asyncio.sleep(2.5 * SILENCE)
    assert events == []


async def test_a_worker_that_fell_silent_is_not_picked_again(fleet, puppet, events):
    fleet.submit(job())
    puppet.beating.cancel()
    assert "puppet stopped answering" in (await ending(events)).reason
    with pytest.raises(JobError, match=r"No worker"):
        fleet.submit(job("2"))


async def test_a_shutdown_hands_over_even_the_tasks_that_were_never_taken(fleet, puppet, events):
    fleet.submit(job())
    puppet.say(Shutdown())
    assert (await ending(events)).reason == "The worker puppet has shut down."
    assert fleet.hosts() == []


async def test_a_ticket_that_nobody_waits_for_is_cancelled(puppet):
    puppet.held = {"forgotten#1": 7}
    await eventually_async(lambda: CancelJob("forgotten#1") in puppet.orders)


async def test_jobs_count_against_a_worker_before_its_next_heartbeat(fleet, puppet):
    fleet.submit(job("1"))
    fleet.submit(job("2"))
    with pytest.raises(JobError, match="full"):
        fleet.submit(job("3"))
    fleet.cancel(job("1").ticket)
    assert fleet.submit(job("3")) == "puppet"


async def test_text_that_cannot_be_encoded_is_the_requests_fault(fleet, puppet):
    with pytest.raises(JobError) as raised:
        fleet.submit(job("1", "\ud800"))
    assert raised.value.problem.code == "invalid_request"


async def test_each_worker_gets_its_own_desired_state_when_that_changes(fleet, puppet):
    pinned = DesiredState((DesiredModel(MODEL, "pinned"),))
    fleet.set_placement(lambda host: DESIRED)
    fleet.set_placement(lambda host: DESIRED)
    fleet.set_placement(lambda host: pinned if host.name == "puppet" else DESIRED)
    await eventually_async(lambda: pinned in puppet.orders)
    assert puppet.orders[:2] == [DESIRED, pinned]


async def test_an_entry_that_cannot_be_read_counts_as_a_gap(fleet, puppet, events):
    fleet.submit(job())
    puppet.say(["n", 0, ["Song", TICKET]])
    puppet.held = {TICKET: 1}
    assert await ending(events) == Lost(TICKET, "dropped", "Redis lost a part of the reply.")


async def test_an_outage_longer_than_the_silence_costs_a_running_job_nothing(
    fleet, puppet, events, own_redis
):
    fleet.set_placement(lambda host: DESIRED)
    fleet.submit(job())
    puppet.say(Numbered(0, ACCEPTED))
    await eventually_async(lambda: events and puppet.orders)
    own_redis.stop()
    puppet.orders.clear()
    puppet.say(Numbered(1, STARTED), Numbered(2, DONE))
    await asyncio.sleep(2 * SILENCE)
    assert fleet.hosts() == []
    with pytest.raises(JobError, match="cannot reach Redis"):
        fleet.submit(job("2"))
    own_redis.start()
    await ending(events)
    assert events == [ACCEPTED, STARTED, DONE]
    await eventually_async(lambda: DESIRED in puppet.orders)


async def test_an_outage_without_end_does_not_hang_a_job(fleet, puppet, events, own_redis, monkeypatch):
    monkeypatch.setattr("inference.fleet.link.OUTAGE_SILENCES", 2)
    fleet.submit(job())
    await eventually_async(lambda: own_redis.client.exists(tasks_key(puppet.link.address)))
    own_redis.stop()
    assert (await ending(events)).cause == "dropped"


async def test_a_job_that_redis_refuses_is_lost_at_once_and_others_are_turned_away(
    fleet_settings, puppet, own_redis
):
    def resubmit(events):
        with pytest.raises(JobError, match="cannot reach Redis"):
            fleet.submit(job("2"))
        lost.extend(events)

    lost, fleet = [], new_fleet(fleet_settings, "other")
    await fleet.start(resubmit)
    own_redis.client.execute_command("ACL SETUSER default -lpush")
    fleet.submit(job())
    assert await ending(lost) == Lost(TICKET, "dropped", "Redis did not take the job.")
    await fleet.close()


async def test_every_key_expires(fleet, puppet, own_redis):
    fleet.submit(job())
    await eventually_async(lambda: own_redis.client.exists(tasks_key(puppet.link.address)))
    lifetimes = [own_redis.client.pttl(key) for key in own_redis.client.scan_iter()]
    assert len(lifetimes) == 7
    assert all(0 < lifetime <= 2000 * SILENCE for lifetime in lifetimes)


async def test_nothing_is_kept_for_a_worker_that_is_gone(fleet, puppet, events):
    publisher = fleet._publisher
    fleet.submit(job())
    await eventually_async(lambda: publisher._queues)
    expiries = publisher._producer.channel._expires
    assert expiries
    puppet.beating.cancel()
    await eventually_async(lambda: not (publisher._queues or expiries))
