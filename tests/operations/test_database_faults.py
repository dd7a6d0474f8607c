"""A locked database, a full disk, a flood and a broken receiver cost no more than they must."""

import asyncio
import logging
import resource
import sqlite3
import threading
from contextlib import closing

import psutil
import pytest
from django.db import OperationalError, connection
from prometheus_client import generate_latest

from hosting.accounts.callers import Caller, unauthenticated
from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.core import database_faults
from hosting.core.database import DatabaseThreads
from hosting.core.errors import as_api_error, invalid
from hosting.dashboard.models import Tally
from hosting.dialects.chat.reader import ChatDialect
from hosting.gateway import refusals as noting
from hosting.gateway.service import gateway
from hosting.operations import metrics
from hosting.operations.doctor.database import check_database
from hosting.records import refusals as saving
from hosting.records.closing import Outcome, close_records
from hosting.records.models import Refusal, Request, Usage
from hosting.records.signals import requests_closed
from inference.host import Host
from tests.support.asking import prose
from tests.support.deployment import Deployment, host_settings
from tests.support.waiting import eventually, eventually_async


@pytest.fixture
def ada(transactional_db):
    return Caller(User.objects.create(username="ada", concurrent_requests=1, requests_per_minute=1))


async def test_an_admission_that_outlasts_its_client_leaves_no_record(ada, monkeypatch):
    monkeypatch.setattr(gateway, "started", True)
    monkeypatch.setattr(gateway, "_backend", Host("idle", host_settings()), raising=False)
    await ServedModel.objects.abulk_create([ServedModel(name="firehose", source="example/firehose")])
    threads, unlocked = DatabaseThreads("locked", 1, patience=0.05), threading.Event()

    def admit():
        unlocked.wait()
        return gateway.admit(ChatDialect(), prose(10**9), ada)

    with pytest.raises(OperationalError):
        await threads.run(admit)
    unlocked.set()
    threads._patience = None
    admitted = await threads.run(admit)
    assert [record.pk async for record in Request.objects.all()] == [admitted.record.pk]


async def test_a_flood_is_counted_whole_but_kept_and_logged_in_part(ada, monkeypatch, caplog):
    monkeypatch.setattr(noting, "LOG_LINES", 5)
    monkeypatch.setattr(noting, "MAX_UNSAVED", 40)
    monkeypatch.setattr(saving, "KEPT_PER_ADDRESS", 10)
    monkeypatch.setattr(saving, "KEPT_WITHOUT_USER", 25)
    monkeypatch.setattr(gateway, "refusals", refusals := noting.Refusals())
    caplog.set_level(logging.INFO, noting.__name__)
    saver = asyncio.create_task(refusals.run())

    async def refuse(error, address, times=1, caller=None):
        for _ in range(times):
            refusals.note({"path": "/v1/models", "headers": [], "client": (address, 1)}, error(), caller)
        await eventually_async(lambda: refusals.all_saved)

    await refuse(lambda: invalid(None, "Bad."), "192.0.2.1", caller=ada)
    await refuse(lambda: unauthenticated("No key."), "192.0.2.2")
    await refuse(lambda: unauthenticated("No key."), "192.0.2.1", 100)
    assert await Refusal.objects.acount() == 1 + 1 + 10
    for address in ("192.0.2.3", "192.0.2.4"):
        await refuse(lambda: unauthenticated("No key."), address, 100)
    saver.cancel()
    assert [await Refusal.objects.filter(user=user).acount() for user in (ada.user, None)] == [1, 25]
    assert len(caplog.records) == 1 + 5 + 1
    assert b'russet_refusals_total{code="invalid_api_key",status="401"} 301.0' in generate_latest(
        metrics.registry
    )


@pytest.mark.parametrize(
    "fault", [lambda: 1 / 0, lambda: connection.cursor().execute("SELECT * FROM absent")]
)
def test_a_receiver_that_fails_does_not_keep_a_record_open(db, fault, caplog):
    def receiver(**_):
        fault()

    record = Request.objects.create(id="chatcmpl-1", model="small")
    record.status, record.duration_ms = "completed", 1
    requests_closed.connect(receiver)
    try:
        close_records([Outcome(record)])
    finally:
        requests_closed.disconnect(receiver)
    assert (Request.objects.get().status, Usage.objects.get().requests) == ("completed", 1)
    assert Tally.objects.exists()
    assert "receiver" in caplog.text


def test_sqlites_own_word_for_a_full_disk_is_passed_on(monkeypatch):
    monkeypatch.setattr(database_faults, "_last_seen", {})
    with closing(sqlite3.connect(":memory:")) as small, pytest.raises(OperationalError) as full:  # noqa: SIM117
        with connection.wrap_database_errors:
            small.executescript("PRAGMA max_page_count = 1; CREATE TABLE more (text)")
    assert "is full" in as_api_error(full.value).message
    assert database_faults.write_fault() == database_faults.Fault.FULL


def test_doctor_fails_on_a_disk_without_room(db, monkeypatch):
    monkeypatch.setattr(database_faults, "LEAST_FREE_BYTES", 2**62)
    (finding,), _ = check_database()
    assert finding.level == "FAIL"
    assert "disk is full" in str(finding)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Only Linux can limit a running process.")
def test_a_gateway_that_cannot_write_says_so_until_it_can(tmp_path, checkpoints):
    with Deployment(tmp_path, {"firehose": checkpoints.firehose()}) as site:
        http, process = site.start().http, psutil.Process(site.gateway.pid)
        before = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (0, before[1]))
        refused, readiness = http.post("chat/completions", json=prose()), http.get(f"{site.url}/readyz")
        assert (refused.status_code, readiness.status_code) == (503, 503)
        assert "disk is full" in refused.json()["error"]["message"] == readiness.json()["reason"]

        process.rlimit(resource.RLIMIT_FSIZE, before)
        eventually(
            lambda: site.sql("SELECT * FROM records_refusal WHERE id = ?", refused.headers["x-request-id"])
        )
