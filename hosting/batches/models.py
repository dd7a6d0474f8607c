"""Files and batches. Both are in the database whole, so that any gateway can serve or carry on with them."""

from django.conf import settings
from django.db import models
from django.utils import timezone

UNFINISHED = models.Q(ended_at=None)


class File(models.Model):
    class Purpose(models.TextChoices):
        BATCH = "batch"
        BATCH_OUTPUT = "batch_output"
        # These three are alike here: a message may name the file.
        USER_DATA = "user_data"
        ASSISTANTS = "assistants"
        VISION = "vision"

    id = models.CharField(primary_key=True, max_length=64)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    scope = models.CharField(max_length=100)
    name = models.CharField(max_length=255)
    purpose = models.CharField(max_length=12, choices=Purpose)
    size = models.PositiveBigIntegerField(default=0)
    is_whole = models.BooleanField(default=False)  # Until it is, nobody sees it.
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(db_index=True)

    user_id: int

    def __str__(self) -> str:
        return self.id


class Chunk(models.Model):
    """A piece of a file. In a batch's results it is one line, and has the number of its request's line."""

    file = models.ForeignKey(File, models.CASCADE, related_name="+", db_index=False)
    number = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file", "number"], name="chunk_once")]

    def __str__(self) -> str:
        return f"Chunk {self.number}"


class Batch(models.Model):
    class Status(models.TextChoices):
        VALIDATING = "validating"
        IN_PROGRESS = "in_progress"
        CANCELLING = "cancelling"
        COMPLETED = "completed"
        FAILED = "failed"  # Its file is not valid, and nothing ran.
        EXPIRED = "expired"
        CANCELLED = "cancelled"

    id = models.CharField(primary_key=True, max_length=64)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    # No relation: a batch whose key is deleted must not pass for one that was started from the dashboard.
    key_id = models.BigIntegerField(null=True, blank=True)
    # Which pays, if it has no key. No relation either: a batch must not outlive its team's limits.
    team_id = models.BigIntegerField(null=True, blank=True)
    scope = models.CharField(max_length=100)
    endpoint = models.CharField(max_length=40)
    metadata = models.JSONField(null=True, blank=True)
    # Nor are these, since a batch goes on naming files that are gone.
    input_file_id = models.CharField(max_length=64)
    output_file_id = models.CharField(max_length=64)
    error_file_id = models.CharField(max_length=64)
    input_name = models.CharField(max_length=255)
    results_kept_for = models.DurationField()

    status = models.CharField(max_length=12, choices=Status, default=Status.VALIDATING)
    errors = models.JSONField(default=list, blank=True)  # {"code", "message", "param", "line"}
    first_error = models.TextField(blank=True, default="", db_default="")  # Of a line that failed.
    obstacle = models.TextField(blank=True)  # What its next line is waiting for.
    gateway = models.CharField(max_length=100, blank=True)
    claim = models.CharField(max_length=32, blank=True)  # Only the run that has this may write.

    total = models.PositiveIntegerField(default=0)
    completed = models.PositiveIntegerField(default=0)
    failed = models.PositiveIntegerField(default=0)
    prompt_tokens = models.PositiveBigIntegerField(default=0)
    cached_tokens = models.PositiveBigIntegerField(default=0)
    completion_tokens = models.PositiveBigIntegerField(default=0)
    reasoning_tokens = models.PositiveBigIntegerField(default=0)

    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    in_progress_at = models.DateTimeField(null=True, blank=True)
    cancelling_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    user_id: int
    team_name: str | None  # Annotated by `oversight.overseen_by`.

    class Meta:
        verbose_name_plural = "batches"
        indexes = [models.Index(fields=["created_at"], name="batch_unfinished", condition=UNFINISHED)]

    def __str__(self) -> str:
        return self.id

    @property
    def answered(self) -> int:
        return self.completed + self.failed

    @property
    def outcome(self) -> str:
        """For people. In the API a batch is `completed` whatever became of its lines."""
        if self.status == self.Status.COMPLETED and self.failed:
            return "partly failed" if self.completed else "failed"
        return str(self.status).replace("_", " ")

    @property
    def result_file_ids(self) -> list[str]:
        return [self.output_file_id, self.error_file_id]
