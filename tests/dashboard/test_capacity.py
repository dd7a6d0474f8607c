"""The history of load, and its page."""

from datetime import timedelta

import pytest
from django.utils import timezone

from hosting.catalog.models import ServedModel
from hosting.dashboard.capacity import sampling
from hosting.dashboard.capacity.sampling import Sampler
from hosting.dashboard.models import Load
from hosting.records.models import Request
from inference.status import HostStatus, ModelStatus
from tests.dashboard.pages import words

CAPACITY = "/admin/capacity/"
GIB = 2**30


def mac(name, running=0, flex_jobs=0, model="small"):
    sizes = {"weights_bytes": 10 * GIB, "kv_bytes": running * 4 * GIB, "cache_bytes": 20 * GIB}
    copy = ModelStatus(name=model, state="ready", running=running, **sizes)
    return HostStatus(name=name, memory_budget=64 * GIB, jobs=running, flex_jobs=flex_jobs, models=(copy,))


@pytest.fixture(autouse=True)
def small(db):
    ServedModel.objects.create(name="small", source="some/small")


def totals(chart):
    return {series["label"]: sum(series["data"]) for series in chart["series"]}


@pytest.mark.parametrize("gateways", [1, 2])
def test_weeks_of_busy_share_waits_and_memory_are_shown(as_admin, gateways):
    then = timezone.now() - timedelta(days=20)
    for _ in range(gateways):
        sampler = Sampler()
        for studio in (mac("studio", 2), mac("studio", 1, flex_jobs=1), mac("studio"), mac("studio")):
            sampler.add_sample([studio, HostStatus(name="mini", memory_budget=16 * GIB)], then)
        sampler.save()
    waits = [{"slot": 9000, "loading": 3000, "writing": 500}, {"writing": 500}, {"flex": 10**6}]
    sampler.add_requests(
        [Request(created_at=then, model="small", worker="studio", phases_ms=x) for x in waits]
    )
    sampler.save()

    page = words(as_admin.get(CAPACITY, {"period": "30d"}))
    assert "mini 0.0% – 0 – – 0 bytes 0 bytes of 16.0 GB" in page
    assert "studio 25.0% – 2 6.0 s 12.0 s 13.0 GB 18.0 GB of 64.0 GB" in page
    assert "small 25.0% – 2 6.0 s 12.0 s 13.0 GB 18.0 GB" in page
    fleet = as_admin.get(CAPACITY, {"period": "30d"}).context["charts"]
    assert totals(fleet["Busy, % of the time"]) == {"Busy": 12.5, "Only flex work": 12.5}
    studio = as_admin.get(CAPACITY, {"period": "30d", "worker": "studio"}).context["charts"]
    assert totals(studio["Mean wait, seconds"]) == {"A slot": 4.5, "Memory": 0, "Loading": 1.5}
    assert list(totals(studio["Mean memory, GiB"]).values()) == [10, 3, 20, 31]
    assert "No worker was seen" in words(as_admin.get(CAPACITY, {"period": "7d"}))


def test_a_model_is_idle_while_it_is_not_loaded_and_its_busiest_hour_is_named(as_admin):
    sampler = Sampler()
    for hours, host in ((2, mac("studio", 1)), (3, HostStatus(name="studio"))):
        moment = timezone.now() - timedelta(hours=hours)
        for _ in range(1800):
            sampler.add_sample([host], moment)
    sampler.save()
    assert "small 50.0% 100.0%" in words(as_admin.get(CAPACITY))


def test_storage_is_bounded():
    sampler = Sampler()
    for back in (timedelta(), timedelta(hours=2), timedelta(days=92)):
        sampler.add_sample([mac("studio", model="unregistered")], timezone.now() - back)
    sampler.save()
    sampling.expire()
    assert sorted(Load.objects.filter(kind="worker").values_list("grain", flat=True)) == [
        "hour",
        "hour",
        "minute",
    ]
    assert not Load.objects.filter(name="unregistered").exists()
