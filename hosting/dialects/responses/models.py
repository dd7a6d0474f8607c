"""Stored responses: the one place where Russet keeps whole conversations.

JSON is kept as bytes, because PostgreSQL's own type refuses NUL and reorders keys.
"""

from django.conf import settings
from django.db import models
from django.utils import timezone

UNFINISHED = ("queued", "in_progress")


class StoredResponse(models.Model):
    id = models.CharField(primary_key=True, max_length=64)  # Its record's too.
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    scope = models.CharField(max_length=240)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    background = models.BooleanField()
    status = models.CharField(max_length=12)
    body = models.BinaryField()  # The response as last announced.
    size = models.PositiveBigIntegerField(default=0, db_default=0)  # With its events, as its Space counts it.

    user_id: int

    def __str__(self) -> str:
        return self.id


class StoredInput(models.Model):
    """The items that led to a response, less those of the input that it continues.

    It outlives its response for as long as another continues it, so `store` deletes it, and no cascade.
    """

    response = models.OneToOneField(
        StoredResponse, models.DO_NOTHING, primary_key=True, related_name="input", db_constraint=False
    )
    parent = models.ForeignKey("self", models.DO_NOTHING, null=True, related_name="continuations")
    is_resent = models.BooleanField(default=False, db_default=False)  # Its parent's items were sent again.
    items = models.BinaryField()  # Compressed.
    digest = models.CharField(max_length=64, blank=True, default="", db_default="", db_index=True)
    # In items, inherited ones too. None in rows that were migrated.
    length = models.PositiveIntegerField(null=True)
    size = models.PositiveIntegerField(default=0, db_default=0)  # As its Space counts it.

    parent_id: str | None

    def __str__(self) -> str:
        return f"Input of {self.pk}"


class Space(models.Model):
    """The bytes that one scope has stored. See quota.py."""

    scope = models.CharField(primary_key=True, max_length=240)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    size = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.size} bytes"


class EventBatch(models.Model):
    """Events of a background response that came together."""

    response = models.ForeignKey(StoredResponse, models.CASCADE, related_name="batches", db_index=False)
    last_number = models.PositiveIntegerField()
    events = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["response", "last_number"], name="batch_order")]

    def __str__(self) -> str:
        return f"Events up to {self.last_number}"
