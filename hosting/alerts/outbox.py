"""The notices that wait for each receiver. Any gateway may carry one, in the order that they were written.

A gateway claims a notice by putting off its due time. If it dies meanwhile, the notice falls due again.
"""

from datetime import timedelta

from django.conf import settings
from django.db.models import Case, When
from django.db.models.functions import Now
from django.utils import timezone

from hosting.alerts.models import Notice
from hosting.alerts.receivers import SEND_SECONDS, Receiver, receivers
from hosting.audit.models import Entry
from hosting.records.models import MESSAGE_LENGTH, storable

CLAIM = timedelta(seconds=SEND_SECONDS + 30)
FIRST_PAUSE_SECONDS = 2
LONGEST_PAUSE_SECONDS = 300
PATIENCE = timedelta(days=1)


def post(type: Notice.Type, title: str, body: str) -> None:
    body += f"\n{settings.PUBLIC_URL}/admin/" if settings.PUBLIC_URL else ""
    Notice.objects.bulk_create(
        Notice(receiver=each.id, type=type, title=f"Russet: {title}", body=body) for each in receivers()
    )


def post_test() -> None:
    post(Notice.Type.TEST, "A test alert", "An admin asked for this. Nothing is wrong.")
    Entry.objects.record("test", "alert")


def claim(receiver: Receiver) -> Notice | None:
    """Only the first in line, so that an alert's clearing never overtakes it. A test goes before all."""
    waiting = Notice.objects.filter(receiver=receiver.id).exclude(due_at=None)
    notice = waiting.order_by(Case(When(type=Notice.Type.TEST, then=0), default=1), "pk").first()
    if notice is None:
        return None
    unclaimed = Notice.objects.filter(pk=notice.pk, tries=notice.tries, due_at__lte=Now())
    notice.tries += 1
    return notice if unclaimed.update(tries=notice.tries, due_at=Now() + CLAIM) else None


def settle(notice: Notice, error: str) -> None:
    row = Notice.objects.filter(pk=notice.pk)
    if not error:
        row.update(due_at=None, sent_at=Now(), error="")
        return
    is_last = notice.type == Notice.Type.TEST or timezone.now() - notice.created_at > PATIENCE
    pause = timedelta(seconds=min(FIRST_PAUSE_SECONDS * 2 ** (notice.tries - 1), LONGEST_PAUSE_SECONDS))
    row.update(due_at=None if is_last else Now() + pause, error=storable(error)[:MESSAGE_LENGTH])


def latest(receiver: Receiver) -> Notice | None:
    """The notice that says most about the receiver: one that it is stuck on, or else the newest."""
    notices = Notice.objects.filter(receiver=receiver.id).order_by("pk")
    return notices.exclude(due_at=None).exclude(error="").first() or notices.last()
