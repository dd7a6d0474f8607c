"""Closing, interrupting and expiring records, and dropping clients that have stopped reading."""

import asyncio
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import OperationalError
from django.db.models import Sum
from django.utils import timezone

from hosting.accounts.models import User
from hosting.gateway import recorder
from hosting.operations import protocols
from hosting.records import leases, retention
from hosting.records.closing import Outcome, close_records
from hosting.records.models import Excerpt, GatewayLease, ParserFailure, Request, Usage

pytestmark = pytest.mark.django_db


def running(request_id, gateway="here", days_ago=0):
    user, _ = User.objects.get_or_create(username="agent")
    created_at = timezone.now() - timedelta(days=days_ago)
    return Request.objects.create(id=request_id, user=user, model="m", gateway=gateway, created_at=created_at)


def completed(record):
    record.status, record.duration_ms, record.completion_tokens = "completed", 5, 7
    failure = ParserFailure(request=record, kind="cut", position=0, created_at=record.created_at)
    return Outcome(record, [failure], [Excerpt(failure=failure, output="raw")])


def totals():
    return tuple(Usage.objects.aggregate(Sum("requests"), Sum("completion_tokens")).values())


def test_closing_twice_counts_once():
    record = running("a")
    close_records([completed(record)])
    close_records([completed(record)])
    assert totals() == (1, 7)
    assert ParserFailure.objects.count() == 1


def test_a_record_closes_although_its_user_was_deleted_meanwhile():
    record = running("a")
    User.objects.all().delete()
    close_records([completed(record)])
    assert Request.objects.get().status == "completed"
    assert Usage.objects.get().user is None


def test_only_records_that_no_live_gateway_holds_are_interrupted():
    leases.renew_lease("here")
    GatewayLease.objects.create(id="dead", renewed_at=timezone.now() - 2 * leases.LEASE)
    running("orphan", gateway="dead")
    running("stray", days_ago=1)
    running("long", days_ago=1)
    running("just-admitted")
    leases.interrupt_orphans("here", {"long"})
    assert set(Request.objects.filter(status="interrupted").values_list("id", flat=True)) == {
        "orphan",
        "stray",
    }


def test_a_gateway_whose_own_lease_has_lapsed_keeps_its_requests():
    GatewayLease.objects.create(id="here", renewed_at=timezone.now() - 2 * leases.LEASE)
    running("a")
    leases.interrupt_orphans("here", {"a"})
    assert Request.objects.get().status == "running"


def test_a_gateway_that_was_only_slow_corrects_its_interrupted_record():
    record = running("a", gateway="slow")
    leases.interrupt_orphans("here", ())
    close_records([completed(record)])
    assert Request.objects.values_list("status", "error_code").get() == ("completed", "")
    assert totals() == (1, 7)


def test_excerpts_and_then_records_expire_while_usage_stays():
    close_records([completed(running(f"{days} days", days_ago=days)) for days in (1, 30, 100)])
    retention.expire()
    assert [record.id for record in Request.objects.all()] == ["1 days", "30 days"]
    assert [excerpt.failure.request_id for excerpt in Excerpt.objects.all()] == ["1 days"]
    assert totals() == (3, 21)


async def test_after_an_outage_the_lease_is_renewed_before_a_record_is_closed(monkeypatch):
    database = Mock(**{"close.side_effect": [OperationalError, None]})
    monkeypatch.setattr(recorder, "close_records", database.close)
    monkeypatch.setattr(recorder, "renew_lease", database.renew)
    monkeypatch.setattr(recorder, "complete_record", Mock())
    monkeypatch.setattr(recorder, "outcomes_of", Mock())
    monkeypatch.setattr(recorder, "RETRY_SECONDS", 0)
    generation = Mock(record=Request(id="a", gateway="here", duration_ms=1), recorded=asyncio.Event())
    saver = recorder.Recorder()
    saver.add(generation)
    saving = asyncio.create_task(saver.run())
    await asyncio.wait_for(generation.recorded.wait(), 30)
    saving.cancel()
    assert [name for name, *_ in database.mock_calls] == ["close", "renew", "close"]
    database.renew.assert_called_once_with("here")


async def test_a_slow_reader_is_dropped_only_once_it_stalls(monkeypatch):
    monkeypatch.setattr(protocols, "gateway_settings", Mock(stalled_client_seconds=0))
    unsent, dropped = [300, 200, 100, 100], asyncio.Event()
    protocol = protocols._DropsStalledReaders()
    protocol.transport = Mock(get_write_buffer_size=lambda: unsent.pop(0), abort=dropped.set)
    protocol.pause_writing()
    await asyncio.wait_for(dropped.wait(), 30)
    assert unsent == []
