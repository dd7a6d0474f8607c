"""Times as people type them, in the lists' filters and in `russet requests`."""

import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.utils import timezone

from hosting.records.times import parse_range
from tests.dashboard.pages import REQUESTS, words
from tests.dashboard.test_requests import listed

NOW = datetime(2027, 3, 25, 13, 30, tzinfo=UTC)  # A Thursday, and 14:30 in Berlin.


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch, settings):
    monkeypatch.setattr(timezone, "now", lambda: NOW)
    settings.TIME_ZONE = "Europe/Berlin"


def local(moment):
    return f"{timezone.localtime(moment):%d %H:%M:%S}"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "14:05",
            " 2:05 PM\r\n",
            "2:05pm",
            "today 14:05",
            "14:05 Today",
            "thu 14:05",
            "25m",
            "25 minutes ago",
        ),
        *("2027-03-25 14:05", "2027-03-25T14:05:00", "2027-03-25T13:05:00Z", "2027-03-25t15:05:00.000+02:00"),
        *("25 Mar, 14:05:00 CET", "March 25th at 2:05 pm", "25.03.2027 14:05", "3/25/2027, 2:05:00\u202fPM"),
        *("Thu, 25 Mar 2027 13:05:00 GMT", "13:05 UTC", "08:05 -0500", "14:05 Europe/Berlin", "1805979900"),
    ],
)
def test_every_spelling_gives_the_same_start(text):
    assert parse_range(text, "")[0] == NOW - timedelta(minutes=25)


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("14:05", "14:05", ["25 14:05:00", "25 14:05:59"]),
        ("14:00", "3pm", ["25 14:00:00", "25 15:00:59"]),
        ("23:50", "00:10", ["24 23:50:00", "25 00:10:59"]),
        ("monday 9:00", "10:00:30", ["22 09:00:00", "22 10:00:30"]),
        ("yesterday", "yesterday", ["24 00:00:00", "24 23:59:59"]),
        ("1d2h", "an hour ago", ["24 12:30:00", "25 13:30:00"]),
        ("last week", "now", ["18 14:30:00", "25 14:30:00"]),
    ],
)
def test_a_range_covers_all_of_both_ends(since, until, expected):
    assert [*map(local, parse_range(since, until))] == expected


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("3/4/2027", "", "ambiguous"),
        ("today", "yesterday", "before the start"),
        *(
            (text, "", "is not a time")
            for text in ("soon", "25:61", "14:05 PST", "9" * 40 + "d", "14", ",", "a/b")
        ),
    ],
)
def test_a_mistake_is_named(since, until, cause):
    with pytest.raises(ValidationError, match=cause):
        parse_range(since, until)


def test_the_list_and_the_command_find_a_minute(as_admin, record):
    _, wanted, _ = (record(created_at=NOW - timedelta(seconds=back)) for back in (1501, 1441, 1440))
    assert listed(as_admin, **{"from": "14:05", "to": "14:05"}) == [wanted]
    call_command("requests", "--json", "--since", "14:05", "--until", "14:05", stdout=(out := io.StringIO()))
    assert json.loads(out.getvalue())["id"] == wanted.id

    assert "'soon' is not a time" in words(as_admin.get(REQUESTS, {"to": "soon"}))
    assert as_admin.get(f"{REQUESTS}export/", {"to": "soon"}).status_code == 400
    with pytest.raises(CommandError, match="'soon' is not a time"):
        call_command("requests", "--since", "soon")
