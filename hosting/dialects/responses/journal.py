"""The stored events of background responses, and the endings that need no help from the owning gateway.

Whoever writes holds the response's row and checks that it is unfinished, so one ending wins and is the last.
What is stored is read as plain JSON, not as the writer's Structs: a response repeats its request's tools as
they were sent, with fields that no Struct knows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from hosting.accounts.callers import Caller
from hosting.dialects.responses import store
from hosting.dialects.responses.models import UNFINISHED, EventBatch, StoredResponse
from hosting.gateway.dialect import Json
from hosting.records.leases import live_leases
from hosting.records.models import Request

BATCHES_PER_READ = 200
# A live gateway that has not stored an ending for this long has lost it.
OVERDUE = timedelta(minutes=2)

_ABANDONED = {"code": "server_error", "message": "Its gateway went away before it was finished. Ask again."}


@transaction.atomic
def append(response_id: str, events: list[msgspec.Struct]) -> bool:
    """False if the response has been ended or deleted by someone else. Safe to repeat."""
    if not _unfinished().select_for_update().filter(pk=response_id).values_list("pk"):
        return False
    _write(response_id, msgspec.to_builtins(events))
    return True


def read(response_id: str, after: int) -> tuple[list[Json], bool]:
    """The next events, and whether they are the last."""
    # Before the events are read, or an ending stored between the two queries would be missed.
    status = StoredResponse.objects.filter(pk=response_id).values_list("status", flat=True).first()
    if status is None:
        raise store.not_found(response_id)
    batches = _batches(response_id, after)[:BATCHES_PER_READ]
    events = [event for event in _events(batches) if event["sequence_number"] > after]
    return events, status not in UNFINISHED and len(batches) < BATCHES_PER_READ


def still_wanted(response_ids: Collection[str]) -> set[str]:
    return set(_unfinished().filter(pk__in=response_ids).values_list("pk", flat=True))


def cancel(response_id: str) -> None:
    # The API has no event for this, and a stream must not just stop.
    _break_off(response_id, "response.incomplete", {"status": "cancelled"})


def find_current(response_id: str, caller: Caller) -> StoredResponse | None:
    """As `store.find`, but a response that nobody will finish is failed first."""
    stored = store.find(response_id, caller)
    if stored and stored.status in UNFINISHED:
        fail_if_abandoned(response_id)
        return store.find(response_id, caller)
    return stored


def fail_if_abandoned(response_id: str) -> None:
    """Called by whoever looks at an unfinished response, so that no chore has to find it first."""
    record = Request.objects.filter(pk=response_id).first()
    if record and record.status == Request.Status.RUNNING:
        return
    if record and live_leases().filter(pk=record.gateway).exists():
        ended_at = record.created_at + timedelta(milliseconds=record.duration_ms or 0)
        if record.duration_ms is None or timezone.now() < ended_at + OVERDUE:
            return
    _break_off(response_id, "response.failed", {"status": "failed", "error": _ABANDONED})


@transaction.atomic
def _break_off(response_id: str, event_type: str, ending: Json) -> None:
    if not (stored := _unfinished().select_for_update().filter(pk=response_id).first()):
        return
    events = _events(_batches(response_id, after=-1))
    response = store.body_of(stored) | {"output": _output_so_far(events)} | ending
    if stored.background:
        _write(response_id, [{"type": event_type, "response": response, "sequence_number": len(events)}])
    else:
        store.update(response)


def _write(response_id: str, events: list[Json]) -> None:
    batch = EventBatch(
        response_id=response_id, last_number=events[-1]["sequence_number"], events=msgspec.json.encode(events)
    )
    EventBatch.objects.bulk_create([batch], ignore_conflicts=True)
    if announced := [event["response"] for event in events if "response" in event]:
        store.update(announced[-1])


def _unfinished() -> QuerySet[StoredResponse]:
    return StoredResponse.objects.filter(status__in=UNFINISHED)


def _batches(response_id: str, after: int) -> QuerySet[EventBatch]:
    return EventBatch.objects.filter(response=response_id, last_number__gt=after).order_by("last_number")


def _events(batches: Iterable[EventBatch]) -> list[Json]:
    return [event for batch in batches for event in msgspec.json.decode(batch.events)]


def _output_so_far(events: list[Json]) -> list[Json]:
    items: dict[int, Json] = {}
    deltas: defaultdict[int, list[str]] = defaultdict(list)
    for event in events:
        if "item" in event:
            items[event["output_index"]] = event["item"]
        elif event["type"] == "response.content_part.added":
            items[event["output_index"]]["content"] = [event["part"]]
        elif "delta" in event:
            deltas[event["output_index"]].append(event["delta"])
    for index, item in items.items():
        holder = item["content"][0] if "content" in item else item
        field = next(name for name in ("text", "arguments", "input") if name in holder)
        holder[field] = "".join(deltas[index])
        if item["status"] == "in_progress":
            item["status"] = "incomplete"
    return list(items.values())
