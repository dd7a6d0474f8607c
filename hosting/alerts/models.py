"""Gateways agree through these rows on what is wrong, and on who says so. Times are the database's."""

from django.db import models
from django.db.models.functions import Now


class Alert(models.Model):
    class Kind(models.TextChoices):
        WORKER_DOWN = "worker_down"
        REDIS_AWAY = "redis_away"
        LOAD_FAILED = "load_failed"
        CHANGE_FAILED = "change_failed"
        TOO_FEW_COPIES = "too_few_copies"
        FILES_DIFFER = "files_differ"
        CRASHING = "crashing"
        ERRORS = "errors"
        PARSER_FAILURES = "parser_failures"
        BUDGET_LOW = "budget_low"
        BUDGET_SPENT = "budget_spent"
        DISK_FULL = "disk_full"

    kind = models.CharField(max_length=20)
    subject = models.TextField()  # Tells it from others of its kind.
    title = models.TextField()
    detail = models.TextField()
    opened_at = models.DateTimeField(db_default=Now())
    confirmed_at = models.DateTimeField(db_default=Now())  # When any gateway last found it to hold.
    cleared_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        ordering = ["-opened_at", "-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject"], condition=models.Q(cleared_at=None), name="one_open_alert"
            )
        ]

    def __str__(self) -> str:
        return self.title


class Notice(models.Model):
    """One message for one receiver, so that trying one again repeats nothing to the others."""

    class Type(models.TextChoices):  # Apprise's words.
        TEST = "info"
        OPENED = "warning"
        CLEARED = "success"

    receiver = models.CharField(max_length=64)  # A keyed digest, since the URL is a credential.
    type = models.CharField(max_length=10)
    title = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField(db_default=Now())
    due_at = models.DateTimeField(null=True, db_default=Now())  # None: sent, or given up.
    tries = models.PositiveIntegerField(default=0)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["receiver", "due_at"], name="notice_due")]

    def __str__(self) -> str:
        return self.title
