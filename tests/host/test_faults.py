"""Runners that die, freeze, stall or cannot load."""

import pytest
import uvloop

from inference.events import Accepted, Declined, Done, Lost
from inference.host import backoff, process, watchdog
from inference.host.suspects import TRIAL_TOKENS, Suspects
from inference.problems import JobError
from tests.host.client import hosting, job, spec
from tests.support.waiting import eventually_async


def test_a_killed_runner_blames_only_its_running_job_and_comes_back_even_if_killed_again(checkpoints):
    async def scenario(model):
        async with hosting(batch_size=1) as client:
            running = client.submit_endless(model)
            await client.sees(running)
            queued = client.submit(model)
            await client.sees(queued, Accepted)
            first = await client.runner()
            first.kill()
            assert [(await client.ending(ticket)).cause for ticket in (running, queued)] == [
                "crashed",
                "dropped",
            ]
            assert "signal 9" in (await client.ending(running)).reason

            replayed = client.submit(model)
            (await client.runner(besides=first)).kill()
            assert await client.ending(replayed) == Done(replayed)

    uvloop.run(scenario(spec(checkpoints.firehose())))


def test_a_suspect_that_has_passed_its_trial_is_blamed_only_if_nobody_is_on_trial():
    model, suspects = spec("/model"), Suspects()
    passed, on_trial, newcomer = jobs = [job(model, crashes=crashes) for crashes in (1, 1, 0)]
    for each in jobs:
        suspects.add(each)
    for each in (passed, newcomer):
        suspects.count(each.ticket, TRIAL_TOKENS)
    assert suspects.blame([each.ticket for each in jobs]) == {on_trial.ticket, newcomer.ticket}
    assert suspects.blame([passed.ticket]) == {passed.ticket}


async def test_a_frozen_runner_is_killed(checkpoints, monkeypatch):
    async with hosting() as client:
        ticket = client.submit_endless(spec(checkpoints.firehose()))
        await client.sees(ticket)
        runner = await client.runner()
        runner.suspend()
        monkeypatch.setattr(watchdog, "FREEZE_SECONDS", 1)
        ending = await client.ending(ticket)
        assert ending.cause == "crashed"
        assert "froze" in ending.reason
        await client.runner(besides=runner)
        assert not runner.is_running()


async def test_a_frozen_runner_gets_no_time_to_save(checkpoints, monkeypatch):
    monkeypatch.setattr(process, "SAVE_SECONDS", 3600)
    monkeypatch.setattr(process, "FREEZE_SECONDS", 1)
    model = spec(checkpoints.firehose())
    async with hosting(disk_cache_gb=1) as client:
        await client.ending(client.submit(model))
        runner = await client.runner()
        runner.suspend()
        client.unload(model)
        await eventually_async(lambda: not runner.is_running())


async def test_a_runner_whose_step_takes_too_long_is_killed(checkpoints):
    async with hosting(stall_seconds=1e-6) as client:
        ending = await client.ending(client.submit_endless(spec(checkpoints.firehose())))
        assert isinstance(ending, Lost)
        assert "stalled" in ending.reason


async def test_a_failed_load_is_reported_and_not_retried_until_it_is_asked_for(checkpoints):
    model = spec(checkpoints.variant("unknown-type", checkpoints.firehose(), model_type="no_such_type"))
    async with hosting() as client:
        tickets = client.submit(model), client.submit(model, crashes=1)
        for ending in [await client.ending(ticket) for ticket in tickets]:
            assert isinstance(ending, Declined)
            assert ending.problem.code == "unavailable"
            assert "no_such_type" in ending.problem.message
        await client.reaches("failed")
        assert "no_such_type" in client.host.status().models[0].error
        with pytest.raises(JobError, match="no_such_type"):
            client.submit(model)
        await eventually_async(lambda: not client.runners())

        client.load(model)
        client.submit(model)
        assert client.state() == "starting"


@pytest.mark.parametrize(("revision", "is_refused"), [("", True), ("@main", True), ("@" + "1" * 40, False)])
async def test_a_worker_runs_remote_code_only_from_a_named_commit(monkeypatch, revision, is_refused):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    async with hosting(in_worker=True) as client:
        ending = await client.ending(client.submit(spec(f"owner/private{revision}", trust_remote_code=True)))
        assert ("SOURCE@COMMIT" if is_refused else "Cannot download") in ending.problem.message


async def test_a_pinned_model_that_fails_is_retried_ever_more_slowly(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backoff, "FIRST_RETRY_SECONDS", 1)
    async with hosting() as client:
        client.desire(spec(tmp_path), residency="pinned")
        await eventually_async(lambda: "will not try again for 2 s" in caplog.text)
        first, second = (record for record in caplog.records if record.levelname == "ERROR")
        assert second.created - first.created >= 1


async def test_a_changed_registration_clears_a_failed_load(tmp_path):
    async with hosting() as client:
        await client.ending(client.submit(spec(tmp_path)))
        client.desire(spec(tmp_path))
        assert client.state() == "failed"
        client.desire(spec(tmp_path, trust_remote_code=True))
        assert client.state() is None
