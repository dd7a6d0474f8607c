"""Closes the records that a dead gateway left running, and charges the tokens that it last noted.

Times are the database's, so clocks may differ.
"""

from collections.abc import Container
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from hosting.records.closing import Outcome, Used, close_records
from hosting.records.models import GatewayLease, Request

LEASE = timedelta(seconds=10)
# Longer than any wait between saving a record and starting its generation.
STRAY_AFTER = timedelta(minutes=2)
BATCH = 500


def renew_lease(gateway_id: str) -> None:
    if not GatewayLease.objects.filter(pk=gateway_id).update(renewed_at=Now()):
        GatewayLease.objects.create(pk=gateway_id, renewed_at=Now())


def give_up_lease(gateway_id: str) -> None:
    GatewayLease.objects.filter(pk=gateway_id).delete()


def live_leases() -> QuerySet[GatewayLease]:
    return GatewayLease.objects.filter(renewed_at__gt=Now() - LEASE)


def interrupt_orphans(gateway_id: str, own_open_ids: Container[str]) -> None:
    running = Request.objects.filter(status=Request.Status.RUNNING)
    live = live_leases()
    # This gateway is alive, even if a stall has let its lease lapse.
    orphans = list(running.exclude(gateway=gateway_id).exclude(gateway__in=live.values("pk"))[:BATCH])
    # Admission failed for these, and yet the database saved them: its answer was lost.
    old = running.filter(gateway=gateway_id, created_at__lt=timezone.now() - STRAY_AFTER)
    orphans += [record for record in old if record.pk not in own_open_ids]
    if not orphans:
        return
    for record in orphans:
        record.status = Request.Status.INTERRUPTED
        record.error_code = "interrupted"
        record.error_message = "Its gateway went away before the reply was recorded."
        if record.in_batch:  # The line runs again, and is charged then.
            record.prompt_tokens, record.completion_tokens, record.cached_tokens, record.cost = Used()
    with transaction.atomic():
        close_records([Outcome(record) for record in orphans])
        GatewayLease.objects.exclude(pk__in=live.values("pk")).delete()
