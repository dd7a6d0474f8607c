import math
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.db import connection
from django.db.models import Sum
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting.alerts import ledger
from hosting.alerts.conditions import workers_down
from hosting.dashboard import formats
from hosting.dashboard.models import Tally
from hosting.dashboard.overview import histogram, tallies
from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.overview.summary import Summary
from hosting.records.models import Request
from hosting.records.signals import expiry_due
from hosting.workers.models import Worker
from inference.capabilities import CAPABILITIES
from inference.status import HostStatus, ModelStatus
from inference.version import PROTOCOL_VERSION, VERSION
from tests.dashboard import traffic
from tests.dashboard.pages import words


def test_an_empty_install_says_what_to_do_next(as_admin):
    page = words(as_admin.get("/admin/"))
    assert "Add a model" in page
    assert "No host is connected" in page


def test_the_figures_add_up(as_admin, record):
    record(
        prompt_tokens=100, completion_tokens=33, first_token_ms=256, duration_ms=1256, finish_reason="stop"
    )
    record(failure={}, finish_reason="tool_calls")
    record(model="large", status="failed", error_code="overloaded")
    record(model="large", status="cancelled")
    page = words(as_admin.get("/admin/"))
    assert "Requests 4 1 cancelled Tokens 133" in page
    assert "small 2 133 256 ms / 256 ms 32 / 32 0.0% 50.0%" in page
    assert "large 2 0 – / – – / – 50.0% 0.0%" in page
    assert "member 133" in page
    assert "overloaded 1" in page


def test_every_period_agrees_with_the_records(db):
    traffic.fill(600, days=10)
    for period in PERIODS.values():
        summary = Summary(period)
        records = Request.objects.filter(created_at__gte=summary.starts[0])
        assert summary.total.requests == records.count()
        assert sum(sum(series["data"]) for series in summary.requests_chart()["series"]) == records.count()
        tokens = records.aggregate(sum=Sum("prompt_tokens", default=0) + Sum("completion_tokens", default=0))
        assert sum(sum(series["data"]) for series in summary.tokens_chart()["series"]) == tokens["sum"]


def test_the_overview_never_reads_the_records(as_admin, record):
    record()
    with CaptureQueriesContext(connection) as queries:
        as_admin.get("/admin/?period=90d")
    assert not [query for query in queries if "records_request" in query["sql"]]


def test_a_batch_is_tallied_with_one_query(record, django_assert_num_queries):
    batch = [record(first_token_ms=number + 1) for number in range(20)]
    with django_assert_num_queries(1):
        tallies.add_requests(batch)


def test_an_unknown_period_shows_the_default(as_admin, record):
    record(created_at=timezone.now() - timedelta(days=3))
    assert "No request has ended in the last 24 hours" in words(as_admin.get("/admin/?period=junk"))


def test_tallies_expire_once_no_period_shows_them(record):
    record(created_at=timezone.now() - timedelta(days=20))
    expiry_due.send(None)
    assert set(Tally.objects.values_list("grain", flat=True)) == {"day"}


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "America/Santiago"])
def test_steps_follow_the_local_clock_across_its_changes(zone, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: datetime(2026, 10, 26, 12, 10, tzinfo=UTC))
    with timezone.override(zone):
        days = [timezone.localdate(start) for start in PERIODS["90d"].starts()]
        hours = PERIODS["7d"].starts()
        assert {timezone.localtime(start).minute for start in hours} == {0}
    assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}
    assert {later - earlier for earlier, later in pairwise(hours)} == {timedelta(hours=1)}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0.01, 1e7), min_size=1), st.sampled_from([50, 95]))
def test_percentiles_are_within_five_per_cent(samples, rank):
    buckets = [histogram.bucket_of(sample) for sample in samples]
    estimate = histogram.percentile({bucket: buckets.count(bucket) for bucket in buckets}, rank)
    assert estimate == pytest.approx(sorted(samples)[math.ceil(len(samples) * rank / 100) - 1], rel=0.05)


@pytest.mark.parametrize(
    ("value", "text"), [(9_999, "9,999"), (12_345, "12.3k"), (999_999, "1M"), (2_500_000_000, "2.5B")]
)
def test_large_numbers_are_short(value, text):
    assert formats.compact(value) == text


def test_hosts_show_their_models_queues_and_memory(as_admin, hosts):
    model = ModelStatus(name="small", state="ready", running=3, waiting=7)
    hosts.append(
        HostStatus(
            name="mini",
            memory_used=2**30,
            memory_budget=2**33,
            jobs=10,
            version="0.2.1",
            models=(model,),
            capabilities=tuple(CAPABILITIES),
        )
    )
    page = words(as_admin.get("/admin/hosts/"))
    assert (
        page == "mini serving 1.0 GB of 8.0 GB 10 requests small ready 3 running, 7 queued Russet 0.2.1 Drain"
    )
    assert f"This gateway runs Russet {VERSION}." in words(as_admin.get("/admin/"))


def test_a_worker_of_another_protocol_version_is_shown_as_such(as_admin, hosts):
    hosts.append(HostStatus(name="newer", protocol=PROTOCOL_VERSION + 1))
    assert f"newer incompatible It speaks protocol {PROTOCOL_VERSION + 1}" in words(as_admin.get("/admin/"))


def test_a_workers_alert_has_its_times_in_the_viewers_zone(as_admin, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    seen = datetime(2020, 10, 25, 1, 30, tzinfo=UTC)  # The second 02:30 of that night in Berlin.
    Worker.objects.create(name="left", last_seen_at=seen)
    ledger.confirm(workers_down([], can_judge=True))
    as_admin.cookies["russet_zone"] = "Asia/Tokyo"
    alerts = words(as_admin.get("/admin/alerts/"))
    assert "last seen at 25 Oct 2020, 10:30 JST" in alerts
    assert alerts.count("JST") == 2
