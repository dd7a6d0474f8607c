import csv
import io
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from hosting.dashboard.records import export
from hosting.records.models import Request
from tests.dashboard.pages import REQUESTS, words


def listed(client, **filters):
    return list(client.get(REQUESTS, filters).context["cl"].result_list)


def exported(client, delimiter=",", address=REQUESTS, **filters):
    async def read(response):
        return b"".join([chunk async for chunk in response.streaming_content])

    text = async_to_sync(read)(client.get(f"{address}export/", filters)).decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


def test_each_filter_finds_its_request(as_admin, record, outsider, key):
    record(created_at=timezone.now() - timedelta(days=2))
    wanted = {
        ("user", outsider.pk): record(user=outsider),
        ("key", key.pk): record(key=key),
        ("model", "large"): record(model="large"),
        ("worker", "mini"): record(worker="mini"),
        ("status", "cancelled"): record(status="cancelled"),
        ("finish_reason", "length"): record(finish_reason="length"),
        ("error_code", "internal"): record(error_code="internal"),
        ("parser_failure", "yes"): record(failure={}),
    }
    for (name, value), request in wanted.items():
        assert listed(as_admin, **{name: value}) == [request], name
        assert listed(as_admin, q=f" {request.id} ") == [request]
    assert set(listed(as_admin, period="24h")) == set(wanted.values())


def test_filters_offer_the_models_and_workers_seen(as_admin, record):
    record(model="large", worker="mini")
    assert "Model large Worker mini" in words(as_admin.get(REQUESTS))


def test_a_filter_applies_though_it_has_no_options(as_admin, record):
    record()
    assert listed(as_admin, worker="never-seen") == []


@pytest.mark.parametrize("query", ["user=x", "period=x", "parser_failure=x", "nonsense=1"])
def test_a_bad_filter_is_no_server_error(as_admin, query):
    assert as_admin.get(f"{REQUESTS}?{query}").status_code == 302
    assert as_admin.get(f"{REQUESTS}export/?{query}").status_code == 400


def test_the_list_reads_one_page_of_records_and_counts_nothing(as_admin, record):
    for _ in range(3):
        record()
    with CaptureQueriesContext(connection) as queries:
        as_admin.get(REQUESTS)
    (query,) = [query["sql"] for query in queries if "records_request" in query["sql"]]
    assert query.endswith("LIMIT 50")


def test_the_timeline_shows_a_failover(as_admin, record):
    attempts = [
        {"worker": "one", "at_ms": 1, "from_token": 0, "ended": "It fell silent."},
        {"worker": "two", "at_ms": 700, "from_token": 31, "ended": ""},
    ]
    request = record(attempts=attempts, queue_ms=20, first_token_ms=120, finish_reason="stop")
    page = words(as_admin.get(f"{REQUESTS}{request.id}/change/"))
    assert "Queued, 20 ms Reading the prompt, 100 ms Generating, 880 ms" in page
    assert (
        "0 ms Admitted 1 ms Sent to one 20 ms Left the queue 120 ms First token "
        "700 ms Lost on one: It fell silent. Sent to two, carrying on from token 31 1.0 s Completed (stop)"
    ) in page


def test_a_running_request_has_a_page(as_admin):
    Request.objects.create(id="resp_1", model="small")
    changelist = as_admin.get(REQUESTS).context["cl"]
    address = changelist.url_for_result(changelist.result_list[0])
    assert "Timeline 0 ms Admitted Details" in words(as_admin.get(address))


def test_the_export_follows_the_filters(as_admin, record):
    record()
    wanted = record(model="large", subject='é, "quoted"\nline', prompt_tokens=12)
    heading, row = exported(as_admin, model="large")
    cells = dict(zip(heading, row, strict=True))
    assert (cells["id"], cells["user"], cells["prompt_tokens"]) == (wanted.id, "member", "12")
    assert cells["subject"] == wanted.subject


def test_the_export_has_each_record_once_across_batches(as_admin, record, monkeypatch):
    monkeypatch.setattr(export, "BATCH_SIZE", 2)
    moment = timezone.now()
    ids = [record(created_at=moment - timedelta(seconds=number // 3)).id for number in range(7)]
    assert sorted(row[0] for row in exported(as_admin)[1:]) == sorted(ids)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_exported_cell_is_a_formula(as_admin, record, delimiter):
    for text in [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        "\t=1",
        "\r=1",
        " =1",
        "＝1",
        "a;=1",
        'a;"=1',
        "a\n=1",
        "a,=1",
    ]:
        record(subject=text, error_message=text, worker=text)
    cells = [cell for row in exported(as_admin, delimiter) for cell in row]
    assert sum("=1" in cell for cell in cells) > 5
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))]


def test_the_page_the_list_and_the_export_say_where_the_time_went(as_admin, record):
    request = record(phases_ms={"writing": 80, "slot": 0.2, "loading": 2400, "download": 7000})
    page = words(as_admin.get(f"{REQUESTS}{request.id}/change/"))
    assert "Timeline Downloading the model, 7.0 s Loading the model, 2.4 s Writing, 80 ms" in page
    assert "1.0 s download" in words(as_admin.get(REQUESTS))
    cells = dict(zip(*exported(as_admin), strict=True))
    assert (cells["phases_ms_download"], cells["phases_ms_paused"]) == ("7000", "")
