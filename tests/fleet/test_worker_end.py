"""A Relay and its Host on a real Redis. The model's folder is missing, so a job that runs is declined."""

import pytest

from inference.desired import DesiredModel, DesiredState
from inference.events import Waiting
from inference.fleet.link import Link
from inference.fleet.messages import CancelJob, Numbered, decode_reports
from inference.fleet.relay import Relay
from inference.host import Host
from inference.settings import FleetSettings
from tests.fleet.jobs import DESIRED, job
from tests.fleet.puppet import token_of
from tests.support.deployment import host_settings
from tests.support.waiting import eventually_async


class Pair:
    def __init__(self, settings):
        self.reports = []
        token = token_of("mini")
        self.host = Host("mini", host_settings())
        self.relay = Relay(token, settings, self.host)
        self.gateway = Link(
            "gateways",
            "g",
            settings,
            lambda _, entry: self.reports.extend(decode_reports(entry)),
            lambda _: token.key,
        )

    async def run(self, *jobs):
        """The events that follow from these tasks, of which the last must be answered."""
        for each in jobs:
            self.relay.take(self.gateway.address, each)
        await eventually_async(lambda: jobs[-1].ticket in [event.ticket for event in self.events()])
        return self.events()

    def events(self):
        events = (report.event for report in self.reports if isinstance(report, Numbered))
        return [event for event in events if not isinstance(event, Waiting)]


@pytest.fixture
async def pair(own_redis):
    pair = Pair(FleetSettings(redis_url=own_redis.url, silence_seconds=60))
    await pair.host.start(pair.relay.forward)
    for link in (pair.gateway, pair.relay.link):
        await link.beat()
        link.start()
    yield pair
    for part in (pair.gateway, pair.relay.link, pair.host):
        await part.close()


async def test_a_job_that_the_host_refuses_is_declined_with_the_reason(pair):
    pair.host.set_desired(DesiredState((DesiredModel(job().model),)))
    await eventually_async(lambda: pair.host.status().missing_models)
    [declined] = await pair.run(job())
    assert ("mini lacks" in declined.problem.message, declined.temporary) == (True, False)


async def test_a_worker_that_is_stopping_may_be_asked_again(pair):
    pair.host.drain()
    [declined] = await pair.run(job())
    assert declined.temporary


async def test_a_task_that_comes_again_after_its_job_ended_does_not_run(pair):
    events = await pair.run(job("1"), job("1"), job("2"))
    assert [event.ticket for event in events] == ["1#1", "2#1"]


async def test_a_cancellation_may_overtake_its_task(pair):
    for order in (CancelJob("1#1"), DESIRED):
        pair.gateway.send(pair.relay.link.address, order)
    await eventually_async(lambda: pair.host.status().missing_models)
    assert [event.ticket for event in await pair.run(job("1"), job("2"))] == ["2#1"]


async def test_an_entry_that_makes_no_sense_is_skipped(pair, own_redis):
    own_redis.client.xadd(f"russet:inbox:{pair.relay.link.address}", {"m": "nonsense"})
    pair.gateway.send(pair.relay.link.address, DESIRED)
    await eventually_async(lambda: pair.host.status().missing_models == ("m",))


async def test_an_inbox_keeps_nothing_that_was_read(pair, own_redis):
    for number in range(20):
        await pair.run(job(str(number)))
    await pair.gateway.beat()
    assert own_redis.client.xlen(f"russet:inbox:{pair.gateway.address}") <= 1
