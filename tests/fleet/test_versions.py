"""A gateway among workers of earlier and later releases."""

import asyncio

import msgspec
import pytest
from django.template.loader import render_to_string

from hosting.operations.doctor.fleet import check_fleet
from hosting.workers.roster import roster
from inference.capabilities import CAPABILITIES, ForJobs, ForModels
from inference.fleet.messages import (
    Catalog,
    HeldTickets,
    Load,
    Numbered,
    Unload,
)
from inference.host import Host
from inference.problems import JobError
from inference.settings import HostSettings
from inference.status import HostStatus
from tests.fleet.jobs import MODEL, job
from tests.fleet.puppet import ACCEPTED, DONE, STARTED, TICKET, Puppet, ending
from tests.support.waiting import eventually_async


async def test_messages_of_a_later_release_cost_their_neighbours_nothing(fleet, puppet, events):
    fleet.submit(job())
    unknown = ["n", 1, ["Paused", TICKET, 5]]
    longer = ["n", 2, ["Started", TICKET, 0, "a later field"]]
    puppet.say(Numbered(0, ACCEPTED), unknown, ["Weather", 1], unknown, longer, HeldTickets({TICKET: 3}))
    puppet.say(Numbered(3, DONE))
    await ending(events)
    assert events == [ACCEPTED, STARTED, DONE]


@pytest.fixture
def later_features(monkeypatch):
    """Treats two fields as if the first release had lacked them."""
    monkeypatch.setitem(CAPABILITIES, "stop", ForJobs(lambda job: bool(job.stop)))
    monkeypatch.setitem(CAPABILITIES, "adapter", ForModels(lambda model: bool(model.adapter)))


async def test_work_goes_only_to_a_worker_with_its_capabilities(
    fleet_settings, fleet, puppet, later_features
):
    tuned = msgspec.structs.replace(MODEL, name="tuned", adapter="org/lora")
    demanding = msgspec.structs.replace(job("2", model=tuned), stop=(".",))
    fleet.set_catalog([MODEL, tuned])
    fleet.load(tuned)
    assert fleet.submit(job("1")) == "puppet"
    with pytest.raises(JobError, match="puppet needs an upgrade for adapter, stop"):
        fleet.submit(demanding)

    newer = Puppet(fleet_settings, "newer", ("adapter", "stop", "later still"))
    await eventually_async(lambda: len(fleet.hosts()) == 2)
    assert fleet.submit(demanding) == "newer"
    fleet.load(tuned)
    fleet.unload("m")
    await eventually_async(lambda: Unload("m") in puppet.orders and Unload("m") in newer.orders)
    assert Catalog((MODEL, tuned)) in newer.orders
    assert Load(tuned) in newer.orders
    assert Catalog((MODEL,)) in puppet.orders
    assert "tuned" not in repr(puppet.orders)
    newer.beating.cancel()
    await newer.link.close()


async def test_the_doctor_says_which_worker_needs_an_upgrade(fleet_settings, puppet, later_features):
    models = [MODEL, msgspec.structs.replace(MODEL, name="tuned", adapter="org/lora")]
    findings = await asyncio.to_thread(list, check_fleet(fleet_settings, models, None))
    *_, worker, plain, tuned = map(str, findings)
    assert worker.startswith("warn worker puppet: It needs an upgrade for")
    assert plain == "ok   model m: can go to puppet"
    assert tuned == "FAIL model tuned: No worker can serve tuned now: puppet needs an upgrade for adapter."


def test_a_host_of_this_release_has_every_capability(later_features):
    status = Host("studio", HostSettings()).status()
    assert (status.unmet(), "stop" in status.capabilities) == ([], True)


@pytest.mark.parametrize(("capabilities", "is_warned"), [((), True), (("stop",), False)])
def test_the_dashboard_says_which_host_needs_an_upgrade(later_features, capabilities, is_warned):
    others = tuple(CAPABILITIES.keys() - {"stop"})
    workers = roster([HostStatus(name="mini", capabilities=others + capabilities)], rows=[])
    context = {"workers": workers, "protocol": 1}
    page = render_to_string("dashboard/overview/hosts.html", context)
    assert ("Needs an upgrade for stop." in page) == is_warned
