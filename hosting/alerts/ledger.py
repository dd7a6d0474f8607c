"""Opens and clears alerts, once however many gateways are looking.

Gateways see different things: each has its own disk, and its own link to Redis. So an alert is open
while any of them confirms it, and clears once none has for a while. The database picks the one gateway that
opens or clears it, and the notices are written in that same transaction.
"""

import logging
from collections.abc import Iterable
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from hosting.alerts import outbox
from hosting.alerts.conditions import Condition
from hosting.alerts.models import Alert, Notice
from hosting.core.environment import gateway_settings
from hosting.records.retention import delete_in_batches

logger = logging.getLogger(__name__)

LONGEST_TEXT = 1000


def open_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(cleared_at=None)


def confirm(conditions: Iterable[Condition]) -> None:
    known = {(alert.kind, alert.subject): alert for alert in open_alerts()}
    confirmed = set()
    for condition in conditions:
        if alert := known.get((condition.kind, condition.subject)):
            confirmed.add(alert.pk)
            if condition.raises and alert.detail != (detail := _one_line(condition.detail)):
                Alert.objects.filter(pk=alert.pk).update(detail=detail)
        elif condition.raises:
            _open(condition)
    Alert.objects.filter(pk__in=confirmed).update(confirmed_at=Now())


def clear_unconfirmed() -> None:
    stale = open_alerts().filter(confirmed_at__lt=Now() - timedelta(seconds=gateway_settings.alert_seconds))
    for alert in stale.order_by("pk"):
        with transaction.atomic():
            if stale.filter(pk=alert.pk).update(cleared_at=Now()):
                body = f"It began at {timezone.localtime(alert.opened_at):%Y-%m-%d %H:%M %Z}, and is over."
                outbox.post(Notice.Type.CLEARED, f"Cleared: {alert.title}", body)
                logger.info("Alert cleared: %s.", _for_the_log(alert))


def expire(**_: object) -> None:
    before = timezone.now() - timedelta(days=gateway_settings.record_days)
    delete_in_batches(Alert.objects.filter(cleared_at__lt=before))
    delete_in_batches(Notice.objects.filter(created_at__lt=before))


def _open(condition: Condition) -> None:
    title, detail = _one_line(condition.title), _one_line(condition.detail)
    try:
        with transaction.atomic():
            alert = Alert.objects.create(
                kind=condition.kind, subject=condition.subject, title=title, detail=detail
            )
            outbox.post(Notice.Type.OPENED, title, detail or title)
    except IntegrityError:
        return  # Another gateway was first.
    logger.warning("Alert: %s. %s", _for_the_log(alert), detail)


def _for_the_log(alert: Alert) -> str:
    """A budget's title names a person, who could never be erased from a log. Its subject has their id."""
    is_personal = alert.kind in (Alert.Kind.BUDGET_LOW, Alert.Kind.BUDGET_SPENT)
    return f"{alert.kind} of {alert.subject}" if is_personal else alert.title


def _one_line(text: str) -> str:
    """Keys' names and loaders' errors end up in mail headers and in the log."""
    return " ".join("".join(each if each.isprintable() else " " for each in text[:LONGEST_TEXT]).split())
