"""When models are loaded and unloaded."""

import asyncio

from msgspec.structs import replace

from inference.desired import DesiredModel, DesiredState
from inference.events import LAST_EVENTS, Done, Started
from tests.host.client import hosting, spec
from tests.support.waiting import eventually_async


def twin(checkpoints):
    """The firehose in another folder, so that the two share no runner."""
    return checkpoints.variant("twin", checkpoints.firehose())


async def test_a_changed_model_is_replaced_once_its_jobs_are_done(checkpoints):
    old = spec(checkpoints.firehose())
    new = replace(old, context_limit=2000)
    async with hosting() as client:
        before = client.submit(old, 200)
        await client.sees(before)
        client.desire(new)
        after = client.submit(new)
        assert [await client.ending(ticket) for ticket in (before, after)] == [Done(before), Done(after)]
        await eventually_async(lambda: [x.context_length for x in client.host.status().models] == [2000])

        client.desire()
        await eventually_async(lambda: not client.runners())
        assert client.host.status().models == ()


async def test_a_pinned_model_loads_by_itself_and_outlasts_a_warm_one_which_loads_only_once(checkpoints):
    pinned = spec(checkpoints.firehose(), "pinned")
    async with hosting(idle_unload_seconds=1) as client:
        client.desire(pinned, residency="pinned")
        await client.reaches("ready", "pinned")
        runner = await client.runner()
        warm = DesiredModel(spec(twin(checkpoints)), "warm")
        desired = DesiredState((DesiredModel(pinned, "pinned"), warm))
        client.host.set_desired(desired)
        await client.reaches("ready")
        await eventually_async(lambda: client.runners() == {runner})
        client.host.set_desired(desired)
        await asyncio.sleep(0)
        assert (client.state("pinned"), client.state()) == ("ready", None)


async def test_models_that_do_not_fit_together_take_turns(checkpoints, monkeypatch):
    monkeypatch.setattr("inference.host.runner.TIME_SLICE_SECONDS", 0.5)
    folder = checkpoints.firehose()
    first, second = spec(folder, "first"), spec(twin(checkpoints), "second")
    budget = 1.9 * (folder / "model.safetensors").stat().st_size
    async with hosting(memory_gb=budget / 2**30) as client:
        stream = [client.submit(first)]
        await client.sees(stream[0], Started)
        waiter = client.submit(second)

        def keep_the_first_busy():
            assert client.host.status().memory_used <= budget
            if client.host.status().jobs < 4:
                stream.append(client.submit(first, 50))
            return client.of(waiter, LAST_EVENTS)

        assert await eventually_async(keep_the_first_busy) == [Done(waiter)]
        assert client.state("first") != "ready"
        assert [await client.ending(ticket) for ticket in stream] == [Done(ticket) for ticket in stream]


async def test_a_version_whose_context_is_too_small_for_a_chat_is_tried_with_a_bare_prompt(checkpoints):
    async with hosting() as client:
        client.desire(model := spec(checkpoints.firehose(), context_limit=8), residency="trial")
        copy = await eventually_async(
            lambda: (each := client.host.status().copy_of(model)) and (each.answered or each.error) and each
        )
        assert (copy.answered, copy.error) == (True, "")


async def test_where_two_versions_do_not_fit_the_old_gives_way_only_to_one_that_answers(
    checkpoints, monkeypatch
):
    monkeypatch.setattr("inference.host.runner.TIME_SLICE_SECONDS", 0)
    monkeypatch.setattr("inference.host.runner.TIME_SLICE_PER_LOAD_SECOND", 0)
    old = spec(folder := checkpoints.firehose())
    incomplete = spec(folder.parent)
    mute = spec(twin(checkpoints), chat_template="{{ raise_exception('No.') }}")
    good = spec(twin(checkpoints))

    async def tried(new):
        client.host.set_desired(DesiredState((DesiredModel(old, "pinned"), DesiredModel(new, "trial"))))
        tickets = []

        def keep_asking():
            assert client.host.status().memory_used <= budget
            if all(client.of(ticket, LAST_EVENTS) for ticket in tickets):
                tickets.append(client.submit(old))
            copy = client.host.status().copy_of(new)
            return copy and (copy.answered or copy.error) and copy

        copy = await eventually_async(keep_asking)
        assert [await client.ending(ticket) for ticket in tickets] == [Done(ticket) for ticket in tickets]
        return copy

    budget = 1.9 * (folder / "model.safetensors").stat().st_size
    async with hosting(memory_gb=budget / 2**30) as client:
        client.desire(old, residency="pinned")
        await client.reaches("ready")
        runner = await client.runner()
        assert "has no config.json" in (await tried(incomplete)).error
        assert runner in client.runners()
        assert "No." in (await tried(mute)).error
        assert (await tried(good)).answered
        # The job that was waiting has gone to the new version, so the old one did not load again for it.
        assert client.host.status().copy_of(old) is None
        desired = (DesiredModel(old, "pinned", is_elsewhere=True), DesiredModel(good, "trial"))
        client.host.set_desired(DesiredState(desired))
        assert (await client.ending(client.submit(old))).temporary
        assert not any(event.ticket.startswith("trial") for event in client.events)
