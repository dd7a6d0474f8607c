"""What a host refuses, and what it does before any runner has spoken."""

import os
import threading

import pytest

from inference.events import Lost
from inference.host import process
from inference.jobs import ModelSpec
from inference.problems import JobError
from tests.host.client import hosting, job, spec
from tests.support.waiting import eventually_async


def refusal(host, refused, **options):
    with pytest.raises(JobError) as caught:
        host.submit(refused, **options)
    return caught.value.problem


async def test_jobs_past_the_limit_are_refused_until_one_leaves(tmp_path):
    async with hosting(max_jobs=2) as client:
        tickets = [client.submit(spec(tmp_path, name)) for name in "ab"]
        assert refusal(client.host, job(spec(tmp_path))).code == "overloaded"
        client.host.cancel(tickets[0])
        assert client.host.submit(job(spec(tmp_path))) == "mac"


async def test_a_draining_host_takes_nothing_new(tmp_path):
    async with hosting() as client:
        client.host.drain()
        assert refusal(client.host, job(spec(tmp_path))).code == "unavailable"
        assert [status.takes_work for status in client.host.hosts()] == [False]


async def test_a_host_that_is_to_be_avoided_refuses(tmp_path):
    async with hosting() as client:
        assert refusal(client.host, job(spec(tmp_path)), avoid={"mac"}).code == "unavailable"


async def test_a_model_is_missing_until_its_folders_are_there(tmp_path):
    missing = tmp_path / "missing"
    catalog = [spec(missing, "a"), spec(tmp_path, "b", adapter=str(missing)), ModelSpec("c", "owner/name")]
    async with hosting() as client:
        client.desire(*catalog)
        await eventually_async(lambda: client.host.status().missing_models == ("a", "b"))
        assert "lacks the model's folder" in refusal(client.host, job(catalog[1])).message
        missing.mkdir()
        await eventually_async(lambda: client.host.status().missing_models == ())


async def test_a_job_that_is_the_first_to_name_a_missing_folder_is_declined(tmp_path):
    async with hosting() as client:
        ending = await client.ending(client.submit(spec(tmp_path / "missing")))
        assert "lacks the model's folder" in ending.problem.message
        assert client.state() is None


async def test_a_sleeping_volume_holds_up_no_other_model(tmp_path, monkeypatch):
    awake, looks, isdir = threading.Event(), [], os.path.isdir

    def sleepy_isdir(path):
        if "asleep" in str(path):
            looks.append(threading.current_thread())
            awake.wait(30)
        return isdir(path)

    monkeypatch.setattr(os.path, "isdir", sleepy_isdir)
    async with hosting() as client:
        client.desire(spec(tmp_path / "asleep", "a"), spec(tmp_path / "missing", "b"))
        await eventually_async(lambda: looks and client.host.status().missing_models == ("b",))
        assert len(looks) == 1
        assert looks != [threading.current_thread()]
        awake.set()
        await eventually_async(lambda: client.host.status().missing_models == ("a", "b"))


async def test_a_pinned_model_is_not_started_until_its_folder_is_there(tmp_path):
    async with hosting() as client:
        client.desire(spec(tmp_path / "later"), spec(tmp_path, "here"), residency="pinned")
        await client.reaches("failed", "here")
        assert client.state() is None
        (tmp_path / "later").mkdir()
        await client.reaches("failed")
        assert "has no config.json" in client.host.status().models[0].error


async def test_text_that_is_not_unicode_is_the_clients_fault(tmp_path):
    async with hosting() as client:
        assert refusal(client.host, job(spec(tmp_path), text="\ud800")).code == "invalid_request"
        assert client.host.status().jobs == 0


async def test_closing_ends_every_job(tmp_path):
    async with hosting() as client:
        ticket = client.submit(spec(tmp_path))
    assert client.events == [Lost(ticket, "dropped", "mac is stopping.")]
    assert client.host.hosts() == []


async def test_a_runner_that_cannot_be_started_is_tried_twice_and_then_is_a_failed_load(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(process, "COMMAND", (str(tmp_path / "no-python"),))
    async with hosting() as client:
        assert isinstance(await client.ending(client.submit(spec(tmp_path))), Lost)
        await client.reaches("failed")
        assert "could not be started" in refusal(client.host, job(spec(tmp_path))).message
