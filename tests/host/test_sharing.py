"""Registrations with one base share a runner, and are still models of their own."""

import shutil

import mlx.core as mx
import pytest
from msgspec.structs import replace

from inference.events import Accepted, Declined, Done, Lost, Step
from inference.host.seat import Seat
from inference.pipe import RunnerHeartbeat
from inference.status import ModelStatus
from tests.host.client import hosting, spec
from tests.support import adapters, tiny
from tests.support.waiting import eventually_async


@pytest.fixture
def base(checkpoints):
    return tiny.build(checkpoints, "attention")


def adapted(base, tmp_path, name, seed, **options):
    return spec(base, name, adapter=str(adapters.lora(base, tmp_path / name, seed=seed, **options)))


async def tokens_of(client, *models):
    tickets = [client.submit(model, 6) for model in models]
    assert [await client.ending(ticket) for ticket in tickets] == list(map(Done, tickets))
    return [tuple(step.token for step in client.of(ticket, Step)) for ticket in tickets]


async def test_models_come_fail_and_go_alone_while_their_base_stays_loaded(base, tmp_path):
    plain, one = spec(base, "plain"), adapted(base, tmp_path, "one", 1)
    two = replace(adapted(base, tmp_path, "two", 2), context_limit=500)
    broken = adapted(base, tmp_path, "broken", 3)
    (tmp_path / "broken/adapters.safetensors").write_bytes(b"rubbish")
    async with hosting() as client:
        client.desire(broken, one, two, plain)
        doomed = client.submit(broken)  # It is the one that starts the runner.
        replies = await tokens_of(client, one, two, plain)
        runner = await client.runner()
        assert len(set(replies)) == 3
        assert "adapters.safetensors is damaged" in (await client.ending(doomed)).problem.message
        status = client.host.status()
        copies = [status.copy_of(each) for each in (plain, one, two)]
        assert (client.state("broken"), [each.error for each in copies]) == ("failed", [""] * 3)
        assert [each.context_length for each in copies] == [4096, 4096, 500]
        assert [each.shared_with for each in copies] == ["", "plain", "plain"]
        assert len({each.revision for each in copies}) == 3
        assert 0 < copies[1].weights_bytes < copies[0].weights_bytes < copies[1].all_weights_bytes * 1.1
        assert status.memory_used < 2 * copies[0].weights_bytes + copies[0].cache_bytes + copies[0].kv_bytes

        client.desire(two)
        await eventually_async(lambda: [each.name for each in client.host.status().models] == ["two"])
        assert await tokens_of(client, two) == replies[1:2]
        assert client.runners() == {runner}

        client.desire(one, two)
        await tokens_of(client, one)
        tickets = [client.submit_endless(each) for each in (one, two)]
        await client.sees(tickets[1], Accepted)
        runner.kill()
        assert [type(await client.ending(ticket)) for ticket in tickets] == [Lost, Lost]
        assert await tokens_of(client, one, two) == replies[:2]
        assert len(client.runners()) == 1
        client.desire()
        await eventually_async(lambda: not client.runners())


async def test_what_cannot_share_gets_a_runner_of_its_own(base, tmp_path):
    plain, dora = spec(base, "plain"), adapted(base, tmp_path, "dora", 1, kind="dora")
    mute = spec(base, "mute", chat_template="{% if")
    async with hosting() as client:
        doomed = client.submit(mute)  # The runner that it starts fails, with the others seated in it.
        assert len(set(await tokens_of(client, plain, dora))) == 2
        assert isinstance(await client.ending(doomed), Declined)
        assert len(client.runners()) == 2
        assert not any(each.shared_with for each in client.host.status().models)


async def test_a_base_whose_files_have_changed_is_not_joined(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "base")
    old = spec(folder)
    async with hosting() as client:
        before = await tokens_of(client, old)
        weights = mx.load(str(base / "model.safetensors"))
        weights["lm_head.weight"] *= -1
        mx.save_safetensors(str(folder / "model.safetensors"), weights)
        assert await tokens_of(client, replace(old, edition=1)) != before


async def test_models_that_share_give_way_together(tmp_path, checkpoints, monkeypatch):
    monkeypatch.setattr("inference.host.runner.TIME_SLICE_SECONDS", 0)
    monkeypatch.setattr("inference.host.runner.TIME_SLICE_PER_LOAD_SECOND", 0)
    base = checkpoints.firehose()
    sharing = [adapted(base, tmp_path, name, 1, size=0, rank=1) for name in "ab"]
    other = spec(shutil.copytree(base, tmp_path / "other"), "other")
    budget = 1.9 * (base / "model.safetensors").stat().st_size
    async with hosting(memory_gb=budget / 2**30) as client:
        await tokens_of(client, *sharing)
        await tokens_of(client, other)
        assert [each.name for each in client.host.status().models] == ["other"]
        await tokens_of(client, *sharing)
        assert client.host.status().memory_used <= budget


def test_a_seat_whose_files_never_come_fails_alone(monkeypatch):
    seat = Seat(spec("/base", adapter="/asleep"), list, print)
    seat.has_joined = True
    heartbeat = RunnerHeartbeat(ModelStatus(name="base", state="ready"), 0, 0, 0)
    assert (seat.note(heartbeat), seat.status(heartbeat).state) == (False, "starting")
    monkeypatch.setattr("inference.host.seat.LOAD_SECONDS", -1)
    assert seat.status(heartbeat).error.startswith("It stalled: starting")
