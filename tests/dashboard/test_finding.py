"""From what a client saw, or the day that it happened, to the request."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from hosting.dashboard.overview.periods import PERIODS
from hosting.dashboard.overview.summary import Summary
from hosting.records.models import Refusal
from hosting.records.refusals import Unsaved, save_refusals
from tests.dashboard.pages import REQUESTS, words
from tests.dashboard.test_requests import exported, listed

REFUSALS = "/admin/records/refusal/"


def refuse(**fields):
    defaults = {"id": "req_abc123", "status": 429, "code": "insufficient_quota", "message": "It is spent."}
    refusal = Refusal(**defaults | fields)
    save_refusals([Unsaved(refusal, "")], {(refusal.created_at, refusal.code): 1})
    return refusal


def charted(summary):
    return sum(sum(series["data"]) for series in summary.requests_chart()["series"])


def test_search_finds_part_of_an_id_a_user_a_key_a_code_or_a_message(as_admin, record, outsider, key):
    record()
    message = "It has 100% of 9_000 tokens. " + "More words. " * 50
    wanted = record(user=outsider, key=key, error_code="overloaded", error_message=message[:500])
    for text in (
        wanted.id[-8:].upper(),
        "OUTSID",
        key.prefix + "f" * 56,
        "overload",
        "100% of",
        "%",
        message,
    ):
        assert listed(as_admin, q=text) == [wanted], text
    assert listed(as_admin, q="1_0") == []


def test_a_search_of_the_requests_finds_refusals_under_the_same_filters(as_admin, member, outsider):
    refuse(user=member, key_prefix="rsk_12345678")
    for text in ("req_abc123", "abc1", "member", "rsk_1234", "quota", "is spent"):
        assert "429 insufficient_quota It is spent." in words(as_admin.get(REQUESTS, {"q": text})), text
    for filters in ({"user": outsider.pk}, {"to": "2020-01-01"}):
        assert "req_abc123" not in words(as_admin.get(REQUESTS, {"q": "quota"} | filters))


def test_a_refusals_text_stays_text(as_admin):
    refuse(message="<b>=1", model="=1", route="GET /<b>")
    for address in (REFUSALS, f"{REFUSALS}req_abc123/change/", f"{REQUESTS}?q=abc"):
        page = as_admin.get(address).text
        assert "&lt;b&gt;=1" in page
        assert "<b>" not in page
    heading, row = exported(as_admin, address=REFUSALS)
    assert dict(zip(heading, row, strict=True))["model"] == "'=1"


def test_the_overview_counts_refusals_apart(as_admin, record):
    refuse()
    assert "1 refused" in words(as_admin.get("/admin/"))
    record()
    page = words(as_admin.get("/admin/"))
    assert "Errors 0.0% 0 failed, 1 refused" in page
    assert "insufficient_quota 1" in page


@pytest.mark.parametrize("name", PERIODS)
def test_a_period_covers_all_its_length_in_the_list_and_the_overview(as_admin, record, monkeypatch, name):
    now, period = datetime(2026, 10, 25, 12, 1, 30, tzinfo=UTC), PERIODS[name]
    monkeypatch.setattr(timezone, "now", lambda: now)
    inside = [record(created_at=now), record(created_at=now - period.length)]
    record(created_at=now - period.length - timedelta(**{f"{period.edge}s": 1}))
    summary = Summary(period)
    assert listed(as_admin, period=name) == inside
    assert summary.total.requests == charted(summary) == 2


def test_a_range_of_days_follows_the_viewers_clock_across_its_change(as_admin, record):
    as_admin.cookies["russet_zone"] = "Europe/Berlin"
    midnight = datetime(2026, 10, 24, 22, tzinfo=UTC)  # The day that begins here has 25 hours.
    for minutes in (-1, 0, 150, 210, 25 * 60 - 1, 25 * 60):
        record(created_at=midnight + timedelta(minutes=minutes))
    day = {"from": "2026-10-25", "to": "2026-10-25"}
    assert [row[1][11:] for row in exported(as_admin, **day)[1:]] == [
        "23:59:00.000+01:00",
        "02:30:00.000+01:00",
        "02:30:00.000+02:00",
        "00:00:00.000+02:00",
    ]
    page = words(as_admin.get(REQUESTS, day))
    assert all(text in page for text in ("Times are in Europe/Berlin", " CET ", " CEST "))


@pytest.mark.parametrize("zone", ["Nowhere/Land", "../../etc", "Europe", ""])
def test_an_unknown_zone_leaves_the_services(as_admin, zone):
    as_admin.cookies["russet_zone"] = zone
    assert "Times are in UTC" in words(as_admin.get(REQUESTS))


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Los_Angeles", "Pacific/Auckland"])
def test_charts_agree_with_their_tiles_after_the_services_zone_changes(record, settings, zone):
    for days in (0, 3, 20):
        record(created_at=timezone.now() - timedelta(days=days))
    settings.TIME_ZONE = zone
    for name, count in (("24h", 1), ("7d", 2), ("30d", 3), ("90d", 3)):
        summary = Summary(PERIODS[name])
        assert summary.total.requests == charted(summary) == count


@pytest.mark.parametrize("name", ["user", "key", "from", "to", "user__id__exact", "prompt_tokens__in"])
@pytest.mark.parametrize("value", ["9" * 23, "0001-01-01"])
def test_no_filter_is_a_server_error(as_admin, record, name, value):
    record()
    as_admin.cookies["russet_zone"] = "Asia/Tokyo"
    assert as_admin.get(REQUESTS, {"p": value}, follow=True).status_code == 200
    page = words(as_admin.get(REQUESTS, {name: value}, follow=True))
    assert "Nothing matches" in page or "a filter that is not valid" in page


def test_a_token_count_is_no_completed_reply(as_admin, record):
    count, reply = record(api="count_tokens"), record(finish_reason="stop")
    assert (listed(as_admin, status="counted"), listed(as_admin, status="completed")) == ([count], [reply])
    assert "Requests 2 0 cancelled, 1 token count" in words(as_admin.get("/admin/"))
    assert "Completed" not in words(as_admin.get(f"{REQUESTS}{count.id}/change/"))
