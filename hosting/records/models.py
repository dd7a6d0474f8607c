"""One row for each admitted request. Prompts and replies are not among its columns."""

from collections.abc import Sequence

from django.conf import settings
from django.db import models
from django.utils import timezone

from hosting.accounts.authentication import CLIENT_LENGTH
from hosting.accounts.models import DISPLAY_LENGTH, ApiKey, Team
from hosting.catalog.models import NAME_LENGTH

# Carried by the indexes, so that a filter of the dashboard's that matches little need not read the table.
FILTER_COLUMNS = ["model", "worker", "finish_reason", "error_code", "parser_failure_count"]

RUNNING = models.Q(status="running")
# Indexes by team hold only these rows, so they cost an installation without teams nothing.
IN_TEAM = models.Q(team__isnull=False)
IN_CONVERSATION = models.Q(conversation__isnull=False)
HAS_ERROR = models.Q(error_code__gt="")
HAS_SUBJECT = models.Q(subject__gt="")
MISSED = models.Q(missed_tokens__gt=0)
TOKEN_COUNT = models.Q(status="completed", api="count_tokens", finish_reason="")
COUNTED = "counted"
BATCH_TRANSPORT = "batch"
MESSAGE_LENGTH = 500
SUBJECT_LENGTH = 200
REVISION_LENGTH = 64
# Where a request's time can go, in the usual order. hosting/gateway/stopwatch.py tells them apart.
PHASES = {
    "preparing": "Preparing the prompt",
    "download": "Downloading the model",
    "loading": "Loading the model",
    "slot": "Waiting for a slot",
    "memory": "Waiting for memory",
    "flex": "Giving way to other work",
    "budget": "Waiting for its budget",
    "reading": "Reading the prompt",
    "paused": "Paused",
    "failover": "Failing over",
    "writing": "Writing",
}


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and no database takes half a surrogate pair. Stand-ins keep every position."""
    return text.replace("\0", "␀").encode(errors="replace").decode()


class Miss(models.TextChoices):
    """Why a prompt was not all cached. A record goes on to say at which message its history changed."""

    NEW = "new", "No earlier turn was found"
    SYSTEM = "system prompt changed", "Or a variable of the template, such as the reasoning effort"
    TOOLS = "tools changed", "One was added, removed or rewritten"
    HISTORY = "history changed", "The client edited a message, or the template dropped its reasoning"
    EVICTED = "evicted", "Its worker no longer had it"
    ELSEWHERE = "on another worker", "That worker was gone, or fetching would have been no sooner"
    MODEL = "model changed", "Another model, or another version of it"


class Request(models.Model):
    class Status(models.TextChoices):
        RUNNING = "running"
        COMPLETED = "completed"
        CANCELLED = "cancelled"  # By the client.
        FAILED = "failed"
        INTERRUPTED = "interrupted"  # Its gateway went away.

    id = models.CharField(primary_key=True, max_length=64)
    created_at = models.DateTimeField(default=timezone.now)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, db_index=False)
    key = models.ForeignKey(ApiKey, models.SET_NULL, null=True, blank=True, db_index=False)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, blank=True, db_index=False)
    subject = models.CharField(max_length=SUBJECT_LENGTH, blank=True, help_text="A web app's own user.")
    model = models.CharField(max_length=NAME_LENGTH)
    alias = models.CharField(max_length=NAME_LENGTH, blank=True, default="", db_default="")  # That led to it.
    # The model that was asked for, if `model` is a fallback, and why it did not answer.
    fallback_from = models.CharField(max_length=NAME_LENGTH, blank=True, default="", db_default="")
    fallback_reason = models.CharField(max_length=12, blank=True, default="", db_default="")
    # A keyed digest that the turns of one conversation share, so that an alias can keep them on one model.
    conversation = models.CharField(max_length=32, null=True, editable=False)  # noqa: DJ001
    # The commit of a hub model, or a digest of a folder's files. An adapter's digest follows a plus sign.
    revision = models.CharField(max_length=REVISION_LENGTH, blank=True, default="", db_default="")
    api = models.CharField("API", max_length=20)
    transport = models.CharField(max_length=20)
    client = models.CharField(max_length=CLIENT_LENGTH, blank=True, default="", db_default="")
    gateway = models.CharField(max_length=100)
    worker = models.CharField(max_length=100, blank=True)

    status = models.CharField(max_length=12, choices=Status, default=Status.RUNNING)
    finish_reason = models.CharField(max_length=12, blank=True)
    error_code = models.CharField(max_length=40, blank=True)
    error_message = models.CharField(max_length=MESSAGE_LENGTH, blank=True)
    notes = models.JSONField(default=list, blank=True)  # Sentences, such as which tools were left out.
    # One {"worker", "at_ms", "from_token", "ended"} for each dispatch; "ended" says why one was lost.
    attempts = models.JSONField(default=list, blank=True)
    parser_failure_count = models.PositiveIntegerField(default=0)

    prompt_tokens = models.PositiveIntegerField(default=0)
    cached_tokens = models.PositiveIntegerField(default=0)
    completion_tokens = models.PositiveIntegerField(default=0)
    accepted_draft_tokens = models.PositiveIntegerField(default=0, db_default=0)  # Among those.
    reserved_tokens = models.PositiveBigIntegerField(default=0)  # Held against budgets while it runs.
    reserved_cost = models.FloatField(default=0, db_default=0)
    cost = models.FloatField(default=0, db_default=0)  # At its model's prices when it was admitted.

    # By these the next turn finds the date that this one's template had. See gateway/conversations.py.
    turn = models.BigIntegerField(null=True, blank=True, editable=False)
    template_date = models.DateField(null=True, blank=True, editable=False)

    # Why the prompt was not all cached, and what reading that part cost. See gateway/misses.py.
    cache_miss = models.CharField(max_length=40, blank=True, default="", db_default="")
    missed_tokens = models.PositiveIntegerField(default=0, db_default=0)
    missed_ms = models.FloatField(default=0, db_default=0)
    outline = models.BinaryField(max_length=20_000, null=True)

    # All three count from admission.
    queue_ms = models.FloatField("queue time", null=True, blank=True)
    first_token_ms = models.FloatField("time to first token", null=True, blank=True)
    duration_ms = models.FloatField("duration", null=True, blank=True)
    # The milliseconds that it spent in each of the PHASES. Null until its own gateway has closed it.
    phases_ms = models.JSONField(null=True, blank=True)

    user_id: int | None
    key_id: int | None
    team_id: int | None
    parser_failures: "models.Manager[ParserFailure]"

    class Meta:
        ordering = ["-created_at"]
        indexes = [
            models.Index(fields=["created_at", *FILTER_COLUMNS], name="request_created"),
            # With the transport, so that counting a minute's requests, less a batch's, reads no rows.
            models.Index(fields=["user", "created_at", "transport"], name="request_user_created"),
            models.Index(fields=["key", "created_at", "transport"], name="request_key_created"),
            models.Index(
                fields=["team", "created_at", "transport"], name="request_team_created", condition=IN_TEAM
            ),
            # So that counting what somebody has running never reads all that they ever ran.
            models.Index(fields=["user", "status"], name="request_user_running", condition=RUNNING),
            models.Index(fields=["key", "status"], name="request_key_running", condition=RUNNING),
            models.Index(fields=["team", "status"], name="request_team_running", condition=RUNNING & IN_TEAM),
            models.Index(
                fields=["conversation", "created_at"], name="request_conversation", condition=IN_CONVERSATION
            ),
            # So that a search reads only the records that have a message or a subject.
            models.Index(fields=["created_at"], name="request_error_created", condition=HAS_ERROR),
            models.Index(fields=["subject"], name="request_subject", condition=HAS_SUBJECT),
            models.Index(fields=["status", "created_at", *FILTER_COLUMNS], name="request_status_created"),
            models.Index(
                fields=["turn", "created_at"], name="request_turn", condition=models.Q(turn__isnull=False)
            ),
            models.Index(
                fields=["user", "created_at"],
                name="request_outline",
                condition=models.Q(outline__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return self.id

    def add_notes(self, notes: Sequence[str]) -> None:
        if notes:
            self.notes = list(dict.fromkeys([*self.notes, *map(storable, notes)]))

    @property
    def in_batch(self) -> bool:
        return self.transport == BATCH_TRANSPORT

    @property
    def outcome(self) -> str:
        """The status, but for a count of tokens, which completes no reply."""
        return COUNTED if (self.status, self.api) == ("completed", "count_tokens") else str(self.status)

    @property
    def longest_phase(self) -> str:
        phases: dict[str, float] = self.phases_ms or {}
        return max(phases, key=phases.__getitem__, default="")

    @property
    def tokens_per_second(self) -> float | None:
        """The pace after the first token."""
        if self.first_token_ms is None or self.duration_ms is None or self.completion_tokens < 2:
            return None
        elapsed_ms = self.duration_ms - self.first_token_ms
        return 1000 * (self.completion_tokens - 1) / elapsed_ms if elapsed_ms > 0 else None


class Refusal(models.Model):
    """A request that got an error without being admitted. No limit counts these."""

    id = models.CharField(primary_key=True, max_length=64)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, db_index=False)
    key_prefix = models.CharField(max_length=DISPLAY_LENGTH, blank=True)  # Of a key that may not exist.
    subject = models.CharField(max_length=SUBJECT_LENGTH, blank=True, help_text="A web app's own user.")
    address = models.CharField(max_length=64, blank=True)
    route = models.CharField(max_length=200)
    model = models.CharField(max_length=NAME_LENGTH, blank=True)  # As the client wrote it.
    status = models.PositiveSmallIntegerField()
    code = models.CharField(max_length=40)
    message = models.CharField(max_length=MESSAGE_LENGTH)
    # What the message keeps from the caller, such as whose list of models lacks the one that they asked for.
    cause = models.CharField(max_length=500, blank=True, db_default="", default="")

    user_id: int | None

    class Meta:
        ordering = ["-created_at"]
        indexes = [
            models.Index(fields=["user", "created_at"], name="refusal_user_created"),
            models.Index(fields=["user", "address", "created_at"], name="refusal_address_created"),
        ]

    def __str__(self) -> str:
        return self.id


class ParserFailure(models.Model):
    request = models.ForeignKey(Request, models.CASCADE, related_name="parser_failures")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    model = models.CharField(max_length=NAME_LENGTH)
    format = models.CharField(max_length=40)
    kind = models.CharField(max_length=40)
    choice = models.PositiveSmallIntegerField(default=0)
    position = models.PositiveIntegerField(help_text="Characters into the model's raw output.")

    class Meta:
        ordering = ["-created_at", "position"]

    def __str__(self) -> str:
        return f"{self.kind} at {self.position}"


class Excerpt(models.Model):
    """The model's own words around a failure. For admins alone, and the first thing to expire."""

    failure = models.OneToOneField(ParserFailure, models.CASCADE, primary_key=True, related_name="excerpt")
    detail = models.TextField(blank=True)
    tool = models.TextField(
        blank=True, default="", db_default=""
    )  # Of the call that failed, if it has a name.
    output = models.TextField(blank=True)  # At most 16 kB. NUL, which PostgreSQL refuses, is stored as ␀.
    start = models.PositiveIntegerField(default=0)  # Where `output` begins in the raw output.
    is_whole = models.BooleanField(default=True)
    prompt_suffix = models.CharField(max_length=100, blank=True)
    # What the client got for `output`: {"content", "reasoning", "tool_calls": [{"name", "arguments"}],
    # "finish_reason"}.
    delivered = models.JSONField(default=dict)
    schemas = models.TextField(blank=True)  # JSON by tool name; text, because jsonb reorders keys.

    def __str__(self) -> str:
        return f"Output around {self.failure}"


class Usage(models.Model):
    """A day's totals. They outlive the records, and budgets are checked against them."""

    class Origin(models.TextChoices):
        """The labels name usage that has no key."""

        KEY = "key", "A deleted key"
        PLAYGROUND = "playground", "Playground"
        BATCHES = "batches", "Dashboard batches"
        UNKNOWN = "unknown", "Playground, dashboard batches or a deleted key"  # From an older release.

    day = models.DateField()
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, db_index=False)
    key = models.ForeignKey(ApiKey, models.SET_NULL, null=True, blank=True)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, blank=True, db_index=False)
    model = models.CharField(max_length=NAME_LENGTH)
    origin = models.CharField(max_length=10, choices=Origin, default="key", db_default="key")
    requests = models.PositiveBigIntegerField(default=0)
    prompt_tokens = models.PositiveBigIntegerField(default=0)
    completion_tokens = models.PositiveBigIntegerField(default=0)
    cached_tokens = models.PositiveBigIntegerField(default=0, db_default=0)  # Among the prompt's.
    cost = models.FloatField(default=0, db_default=0)

    class Meta:
        verbose_name_plural = "usage"
        # Not unique: gateways may race to start a day's row, and readers sum the rows anyway.
        indexes = [
            models.Index(fields=["user", "day"], name="usage_user_day"),
            models.Index(fields=["team", "day"], name="usage_team_day", condition=IN_TEAM),
        ]

    def __str__(self) -> str:
        return f"{self.day} {self.model}"


class GatewayLease(models.Model):
    """Renewed while a gateway lives. The running requests of one without a lease are interrupted."""

    id = models.CharField(primary_key=True, max_length=100)
    renewed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.id
