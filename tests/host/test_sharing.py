"""Registrations with one base share a runner, and are still models of their own."""

import shutil

import mlx.core as mx
import pytest
from msgspec.structs import replace

from inference.desired import DesiredModel, DesiredState
from inference.events import Accepted, Declined, Done, Lost, Step
from inference.host.adapters import AdapterUsage, plan_adapters
from inference.host.seat import Seat
from inference.pipe import RunnerHeartbeat
from inference.status import ModelStatus
from tests.host.client import hosting, spec
from tests.support import adapters, tiny
from tests.support.hub import Hub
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


async def test_dora_starts_one_runner(base, tmp_path, caplog):
    caplog.set_level("INFO")
    async with hosting() as client:
        ticket = client.submit(adapted(base, tmp_path, "dora", 1, kind="dora"))
        first = await client.runner()
        assert (await client.ending(ticket), client.runners()) == (Done(ticket), {first})
    assert "dora gets a runner of its own. It rescales" in caplog.text


async def test_adapters_that_do_not_fit_together_take_turns(base, tmp_path, monkeypatch):
    def loaded():
        return sorted(each.name for each in client.host.status().models if each.state == "ready")

    one, two, three = (
        adapted(base, tmp_path, name, seed, rank=512, size=0.02) for seed, name in enumerate("abc")
    )
    size = (tmp_path / "a/adapters.safetensors").stat().st_size
    budget = (base / "model.safetensors").stat().st_size + 1.9 * size
    with Hub({each.name: each.read_bytes() for each in (tmp_path / "c").iterdir()}) as hub:
        hub.stand_in(monkeypatch, tmp_path / "hub")
        three = replace(three, adapter="team/model")
        async with hosting(memory_gb=budget / 2**30) as client:
            client.desire(one, two, three)
            replies = await tokens_of(client, one, two, three)
            runner = await client.runner()
            assert (len(set(replies)), len(loaded())) == (3, 1)
            for model, reply in zip((one, two), replies, strict=False):
                assert (await tokens_of(client, model), loaded()) == ([reply], [model.name])
            assert client.runners() == {runner}
            client.host.set_desired(DesiredState((DesiredModel(one), DesiredModel(two, residency="pinned"))))
            assert "than the pinned ones leave" in (await client.ending(client.submit(one))).problem.message
            assert loaded() == ["b"]


def adapter(name, size=10, **fields):
    return AdapterUsage(name=name, bytes=size, base_bytes=1000, used_at=ord(name), **fields)


@pytest.mark.parametrize(
    ("adapters", "evicted", "held_back"),
    [
        ([adapter("a", 25), adapter("b", 25)], "", ""),
        ([adapter("c", 25), adapter("a", 25), adapter("b")], "a", ""),
        ([adapter("a", 90)], "", ""),
        ([adapter("a", 30, pinned=True), adapter("b", 30, running=True), adapter("c")], "c", ""),
        ([adapter("a", 45, running=True), adapter("b", 45, running=True)], "", ""),
        (
            [adapter("a", 45, running=True), adapter("b", 45, running=True), adapter("c", ready=False)],
            "",
            "a",
        ),
        ([adapter("a", 90, wanted=True), adapter("b", ready=False)], "a", ""),
        ([adapter("a", 90, wanted=True, ever_used=False), adapter("b", ready=False)], "", ""),
    ],
)
def test_idle_adapters_leave_half_the_room_and_busy_ones_only_to_one_that_waits(adapters, evicted, held_back):
    plan = plan_adapters(1100, adapters)
    assert ["".join(x.name for x in each) for each in (plan.evict, plan.hold_back)] == [evicted, held_back]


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
