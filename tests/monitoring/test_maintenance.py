"""Remembered workers and their drains, without a real worker."""

import asyncio
from datetime import UTC, datetime

import msgspec
import pytest
from django.core.management import CommandError

from hosting.audit.models import Entry
from hosting.gateway.service import gateway
from hosting.workers.models import Worker
from hosting.workers.roster import drained_names, remember
from inference.events import Lost
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus
from inference.version import VERSION
from tests.dashboard.pages import signed_in, words
from tests.dashboard.test_metrics import scrape
from tests.fleet.jobs import job
from tests.fleet.puppet import TICKET, Puppet, ending, new_fleet
from tests.support.waiting import eventually_async

LAST_SEEN = datetime(2020, 3, 4, 5, 6, 7, tzinfo=UTC)


@pytest.fixture
def workers(db, hosts):
    Worker.objects.create(name="mini", last_seen_at=LAST_SEEN, last_status={"version": "0.2.1"})
    hosts.append(HostStatus(name="Studio", jobs=2, version="0.2.2"))


def test_the_api_drains_resumes_and_forgets(api, workers):
    def states():
        return {each["name"]: each["state"] for each in api("GET", "workers")[1]["data"]}

    assert states() == {"Studio": "serving", "mini": "down"}
    versions = [(each["version"], each["gateway_version"]) for each in api("GET", "workers")[1]["data"]]
    assert versions == [("0.2.2", VERSION), ("0.2.1", VERSION)]
    assert api("GET", "workers/mini")[1]["last_seen_at"] == "2020-03-04T05:06:07Z"
    assert api("GET", "workers/mini")[1]["lacking"] == []
    assert [api("POST", "workers/studio/drain")[1]["state"] for _ in range(2)] == ["draining"] * 2
    assert drained_names() == {"Studio"}
    assert api("POST", "workers/Studio/resume")[1]["state"] == "serving"
    assert [api("DELETE", f"workers/{name}")[0] for name in ("Studio", "mini", "mini", "\0")] == [
        409,
        200,
        404,
        404,
    ]
    assert states() == {"Studio": "serving"}
    logged = Entry.objects.filter(kind="worker").order_by("pk").values_list("action", "target", "actor")
    assert [*logged] == [
        ("drain", "Studio", "admin"),
        ("resume", "Studio", "admin"),
        ("forget", "mini", "admin"),
    ]


def test_the_overviews_buttons(cast, workers):
    admin = signed_in(cast.admin)

    def press(button, name):
        return words(admin.post(f"/admin/{button}/", {"target": name}, follow=True))

    assert "mini down Last seen 4 Mar 2020, 05:06 UTC. Russet 0.2.1 Drain Forget" in words(
        admin.get("/admin/hosts/")
    )
    assert "It still has 2, which will finish or move. No other worker is serving" in press("drain", "Studio")
    assert "Studio serving" in press("resume", "Studio")
    assert "Stop it first" in press("forget", "Studio")
    assert "mini down" not in press("forget", "mini")


def test_a_worker_that_is_down_keeps_its_metrics(cast, workers, monkeypatch):
    monkeypatch.setattr(gateway, "remembered_workers", Worker.objects.all)
    admin = signed_in(cast.admin)
    assert 'russet_host_up{host="mini"} 0.0' in admin.get("/metrics").text
    assert scrape(admin, "host_up", host="Studio") == 1
    assert scrape(admin, "host_info", host="mini", version="0.2.1") == 1
    assert scrape(admin, "build_info", version=VERSION) == 1
    assert scrape(admin, "host_last_seen_timestamp_seconds", host="mini") == LAST_SEEN.timestamp()
    monkeypatch.setattr(gateway, "trouble", lambda: "Redis is away.")
    assert "russet_host_up{" not in admin.get("/metrics").text


def test_the_command_lists_a_gateways_own_host_only_while_it_runs(russet):
    remember(
        [
            HostStatus(
                name="laptop", version="0.2.2", models=(ModelStatus(name="m", state="ready", error="\0"),)
            )
        ]
    )
    assert russet("workers", "list").split()[-7:] == ["laptop", "serving", "0", "m", "now", "0.2.2", "all"]
    with pytest.raises(CommandError, match=r"no worker 'lapto'\. The workers are laptop"):
        russet("workers", "drain", "lapto")
    russet("workers", "drain", "laptop")
    assert drained_names() == {"laptop"}
    russet("workers", "resume", "laptop")
    Worker.objects.update(last_seen_at=LAST_SEEN)
    assert "laptop" not in russet("workers", "list")


async def test_a_reply_moves_only_if_it_can_and_comes_back_if_it_is_declined(fleet_settings, events):
    fleet = new_fleet(msgspec.structs.replace(fleet_settings, drain_seconds=0))
    await fleet.start(events.extend)
    puppets = [Puppet(fleet_settings, "first")]
    try:
        await eventually_async(fleet.hosts)
        fleet.submit(job())
        puppets[0].held = {TICKET: 0}
        fleet.set_drained(frozenset(["first"]))
        with pytest.raises(JobError, match="first is drained"):
            fleet.submit(job("2"))
        await asyncio.sleep(0.3)
        assert events == []

        puppets.append(Puppet(fleet_settings, "second"))
        assert await ending(events) == Lost(TICKET, "dropped", "The worker first was drained.")
        second, third = (msgspec.structs.replace(job(), attempt=number) for number in (2, 3))
        assert fleet.submit(second) == "second"
        fleet.cancel(second.ticket)
        assert fleet.submit(third, avoid=["second"]) == "first"
        puppets[0].held = {third.ticket: 0}
        await asyncio.sleep(0.3)
        assert len(events) == 1
    finally:
        for puppet in puppets:
            puppet.beating.cancel()
            await puppet.link.close()
        await fleet.close()
