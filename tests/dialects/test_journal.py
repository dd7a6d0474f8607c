"""Stored events, their endings and retention, straight on the database."""

import tracemalloc
from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.dialects.responses import conversation, inputs, journal, reader, store
from hosting.dialects.responses.models import EventBatch, Space, StoredInput, StoredResponse
from hosting.dialects.responses.shapes import Item
from hosting.records import leases, retention
from hosting.records.models import Request
from inference.events import CallArguments, CallStart, Content
from tests.dialects.support import as_sent, written

BACKGROUND = {"model": "m", "input": "Hi", "background": True}


@pytest.fixture
def caller(db):
    return Caller(User.objects.create(username="owner"))


@pytest.fixture
def writer(caller):
    """Of a background response that is in the middle of a call."""
    parts = [Content("Let me "), Content("look."), CallStart("a", "run"), CallArguments('{"cmd": "l')]
    writer, events = written(reader.ResponsesDialect().read(BACKGROUND, caller), parts, reason=None)
    assert journal.append(writer.reply.id, events)
    assert journal.append(writer.reply.id, events)  # As when a commit's answer is lost.
    return writer


def test_a_cancelled_response_keeps_what_was_streamed_and_takes_no_more(writer, caller):
    journal.cancel(writer.reply.id)
    assert not journal.append(writer.reply.id, writer.keep_alive())
    events, ended = journal.read(writer.reply.id, after=-1)
    assert ended
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    stored = store.body_of(store.find(writer.reply.id, caller))
    assert stored == events[-1]["response"]
    assert (stored["status"], stored["output"]) == ("cancelled", as_sent(writer.ended("cancelled").output))
    assert [item["status"] for item in stored["output"]] == ["completed", "incomplete"]


@pytest.mark.parametrize(
    ("record", "gateway_lives", "status"),
    [
        ({"status": "running"}, False, "in_progress"),
        ({"status": "interrupted"}, False, "failed"),
        ({"status": "completed", "duration_ms": 1}, False, "failed"),
        ({"status": "completed", "duration_ms": 1}, True, "failed"),
        ({"status": "completed", "duration_ms": 3_600_000}, True, "in_progress"),
    ],
)
def test_a_response_fails_only_once_nobody_will_finish_it(writer, caller, record, gateway_lives, status):
    an_hour_ago = timezone.now() - timedelta(hours=1)
    Request.objects.create(id=writer.reply.id, gateway="g", created_at=an_hour_ago, **record)
    if gateway_lives:
        leases.renew_lease("g")
    journal.fail_if_abandoned(writer.reply.id)
    assert store.find(writer.reply.id, caller).status == status


def test_a_response_whose_gateway_died_can_be_continued(writer, caller):
    Request.objects.create(id=writer.reply.id, gateway="dead", status="interrupted")
    items = conversation.stored_items(writer.reply.id, caller)
    assert [item.kind for item in items] == ["message", "message", "function_call"]


@pytest.fixture
def references(caller):
    """To the short first item of each of 20 conversations of 100 kB."""
    items = [Item("message", role="user", content=text) for text in ("Hi", "x" * 100_000)]
    for number in range(20):
        response = {"id": f"resp_{number:024}", "background": False, "status": "completed", "output": []}
        store.create(caller, response, inputs.pack(items, response["id"], caller.scope))
    return [Item("item_reference", id=f"msg_{number:024}i0") for number in range(20)]


def test_references_hold_only_the_items_that_they_name(references, caller):
    tracemalloc.start()
    try:
        items = conversation.resolved([], references, caller)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [item.content for item in items] == ["Hi"] * 20
    assert peak < 1_500_000


def test_references_may_read_only_so_much(references, caller, monkeypatch):
    monkeypatch.setattr(conversation, "MAX_REFERENCED_BYTES", 250_000)
    assert len(conversation.resolved([], references[:2] * 5, caller)) == 10
    with pytest.raises(ApiError, match="references lead to"):
        conversation.resolved([], references[:3], caller)


def test_a_response_is_gone_after_its_retention_time(writer, caller):
    retention.expire()
    assert store.find(writer.reply.id, caller)
    StoredResponse.objects.update(created_at=timezone.now() - timedelta(days=gateway_settings.response_days))
    assert store.find(writer.reply.id, caller) is None
    retention.expire()
    assert not any(model.objects.exists() for model in (StoredResponse, StoredInput, EventBatch))


def test_the_off_switch_stores_nothing_and_says_so(caller, monkeypatch):
    for module in (reader, store):
        monkeypatch.setattr(
            module, "gateway_settings", msgspec.structs.replace(gateway_settings, response_days=0)
        )
    ask = reader.ResponsesDialect().read({"model": "m", "input": "Hi", "store": True}, caller)
    writer, _ = written(ask, [Content("Hello.")])
    assert writer.whole().store is False
    assert not StoredResponse.objects.exists()
    with pytest.raises(ApiError, match="RUSSET_RESPONSE_DAYS"):
        reader.ResponsesDialect().read(BACKGROUND, caller)


def test_events_count_against_the_quota_once(writer):
    journal.cancel(writer.reply.id)
    columns = {EventBatch: "events", StoredInput: "items", StoredResponse: "body"}
    kept = [data for model, name in columns.items() for data in model.objects.values_list(name, flat=True)]
    assert Space.objects.get().size == sum(map(len, kept))
