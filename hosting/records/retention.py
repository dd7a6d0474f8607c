"""Deletes what has outlived its retention. Usage totals are kept for good."""

from datetime import timedelta
from typing import Any

from django.core.management import call_command
from django.db.models import QuerySet
from django.utils import timezone

from hosting.core.database_space import deleting
from hosting.core.environment import gateway_settings
from hosting.records.models import Excerpt, Refusal, Request
from hosting.records.signals import expiry_due

BATCH = 500


@deleting()
def expire() -> None:
    now = timezone.now()
    excerpts_since = now - timedelta(days=gateway_settings.excerpt_days)
    records_since = now - timedelta(days=gateway_settings.record_days)
    delete_in_batches(Excerpt.objects.filter(failure__created_at__lt=excerpts_since))
    delete_in_batches(
        Request.objects.filter(created_at__lt=records_since).exclude(status=Request.Status.RUNNING)
    )
    delete_in_batches(Refusal.objects.filter(created_at__lt=records_since))
    call_command("clearsessions")
    expiry_due.send_robust(Request)


def delete_in_batches(rows: QuerySet[Any]) -> None:
    """In short transactions, since on SQLite admission waits for each."""
    while keys := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        rows.model.objects.filter(pk__in=keys).delete()
