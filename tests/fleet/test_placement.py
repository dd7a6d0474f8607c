"""The desired state that gateways derive from the catalog."""

import pytest

from hosting.catalog.models import ServedModel
from hosting.catalog.placement import placement_of, request_load, request_unload
from inference.status import HostStatus

IDLE, BUSY = HostStatus(name="mini", instance="a"), HostStatus(name="studio", instance="b", jobs=3)


@pytest.fixture
def model(db):
    return ServedModel.objects.create(name="small", source="owner/small")


def desired_on(host):
    (desired,) = placement_of(ServedModel.objects.all())(host).models
    return desired


def test_a_load_is_for_one_host_and_not_for_its_successor(model):
    request_load(model, [BUSY, IDLE])
    hosts = IDLE, BUSY, HostStatus(name="mini", instance="c")
    assert [desired_on(host).residency for host in hosts] == ["warm", "on_demand", "on_demand"]


def test_each_request_begins_a_later_generation_and_the_latest_one_holds(model):
    ServedModel.objects.update(pinned=True)
    request_unload(model)
    unloaded = desired_on(BUSY)
    request_load(model, [IDLE])
    loaded = desired_on(BUSY)
    assert (unloaded.unload_older, loaded.unload_older) == (True, False)
    assert 0 < unloaded.generation < loaded.generation
    assert (unloaded.residency, desired_on(IDLE).residency) == ("pinned", "pinned")
