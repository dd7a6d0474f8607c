"""A host with one healthy runner, shared by all these tests."""

import pytest
import pytest_asyncio
from msgspec.structs import replace

from inference.events import Done, Step
from inference.host.suspects import TRIAL_TOKENS
from tests.host.client import hosting, spec
from tests.support.waiting import eventually_async

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def model(checkpoints):
    return spec(checkpoints.firehose())


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUSSET_REDIS_URL", "redis://:secret@localhost")
        patch.setenv("HF_TOKEN", "hub-token")
        async with hosting() as client:
            yield client


async def test_many_jobs_share_one_load(client, model):
    tickets = [client.submit(model) for _ in range(20)]
    assert [await client.ending(ticket) for ticket in tickets] == [Done(ticket) for ticket in tickets]
    assert [step.position for step in client.of(tickets[0], Step)] == [0, 1, 2]
    assert len(client.runners()) == 1
    await client.reaches("ready")
    status = client.host.status()
    assert status.jobs == 0
    assert 0 < status.memory_used < status.memory_budget


async def test_a_runner_gets_the_hubs_token_and_no_other_secret(client, model):
    await client.ending(client.submit(model))
    environment = (await client.runner()).environ()
    assert environment["HF_TOKEN"] == "hub-token"
    assert "RUSSET_REDIS_URL" not in environment


async def test_a_cancelled_job_falls_silent_and_stops_generating(client, model):
    ticket = client.submit_endless(model)
    await client.sees(ticket)
    client.host.cancel(ticket)
    seen = client.of(ticket)
    await client.ending(client.submit(model))
    await eventually_async(lambda: client.host.status().models[0].running == 0)
    assert client.of(ticket) == seen


async def test_suspects_of_a_crash_begin_one_at_a_time_and_then_run_together(client, model):
    first, second = (client.submit(model, 4000, crashes=2, choices=2) for _ in range(2))
    await client.sees(second)
    before = client.events[: client.events.index(client.of(second)[0])]
    assert sum(event.ticket == first and isinstance(event, Step) for event in before) >= 2 * TRIAL_TOKENS
    assert client.of(first, Done) == []
    for ticket in (first, second):
        client.host.cancel(ticket)


async def test_a_job_on_its_last_chance_keeps_out_other_suspects_and_nobody_else(client, model):
    last_chance = client.submit(model, 4000, crashes=3, choices=4)
    await client.sees(last_chance)
    suspect, newcomer = client.submit(model, crashes=1), client.submit(model)
    assert await client.ending(newcomer) == Done(newcomer)
    assert client.of(suspect) == client.of(last_chance, Done) == []
    client.host.cancel(last_chance)
    assert await client.ending(suspect) == Done(suspect)


async def test_pinning_needs_no_reload(client, model):
    await client.ending(client.submit(model))
    runner = await client.runner()
    client.desire(model, residency="pinned")
    await client.ending(client.submit(model))
    assert client.runners() == {runner}


async def test_a_load_calls_off_an_unload(client, model):
    ticket = client.submit_endless(model)
    await client.sees(ticket)
    runner = await client.runner()
    client.unload(model)
    assert client.host.status().models[0].unloading
    client.load(model)
    client.host.cancel(ticket)
    await eventually_async(lambda: client.host.status().models[0].running == 0)
    assert (client.runners(), client.host.status().models[0].unloading) == ({runner}, False)


async def test_unloading_a_pinned_model_restarts_it_once_however_often_that_is_said(client, model):
    await client.ending(client.submit(model))
    before, unloaded = await client.runner(), {"generation": 10**6, "unload_older": True}
    client.desire(model, residency="pinned", **unloaded)
    after = await client.runner(besides=before)
    client.desire(model, residency="pinned", **unloaded)
    await client.ending(client.submit(model))
    assert client.runners() == {after}


async def test_unloading_waits_for_running_jobs(client, model):
    client.desire(model)
    ticket = client.submit(model, 500)
    await client.sees(ticket)
    client.desire(model, generation=10**7, unload_older=True)
    assert await client.ending(ticket) == Done(ticket)
    await eventually_async(lambda: not client.runners())


async def test_an_earlier_unload_spares_a_version_that_a_job_brings_before_its_desired_state(client, model):
    unloaded, edited = {"generation": 10**8, "unload_older": True}, replace(model, context_limit=2000)
    client.desire(model, **unloaded)
    await client.ending(client.submit(edited))
    client.desire(edited, **unloaded)
    assert not client.host.status().copy_of(edited).unloading
