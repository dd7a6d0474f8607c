"""What the dashboard keeps for itself."""

from django.db import models
from django.utils import timezone

from hosting.catalog.models import NAME_LENGTH


class Tally(models.Model):
    """One counter for one stretch of time, such as a model's cancelled requests in an hour.

    The overview reads these in place of the records, so its cost does not grow with the traffic.
    """

    class Grain(models.TextChoices):
        MINUTE = "minute"
        HOUR = "hour"
        DAY = "day"

    class Measure(models.TextChoices):
        """Each counts requests by its label, except the two that count tokens."""

        STATUS = "status"
        FINISH_REASON = "finish_reason"
        ERROR = "error"
        WORKER = "worker"
        PARSER_FAILURE = "parser_failure"  # No label.
        TOKENS = "tokens"  # Labelled prompt, cached or completion.
        FIRST_TOKEN = "first_token"  # Labelled with a histogram's bucket, as is the next.
        SPEED = "speed"
        USER_REQUESTS = "user_requests"  # Labelled with a user's id, as is the next. Neither has a model.
        USER_TOKENS = "user_tokens"
        REFUSAL = "refusal"  # Labelled with its code. No model, since clients can make up any number.

    pk = models.CompositePrimaryKey("grain", "measure", "start", "model", "label")
    grain = models.CharField(max_length=6, choices=Grain)
    measure = models.CharField(max_length=16, choices=Measure)
    start = models.DateTimeField()
    model = models.CharField(max_length=NAME_LENGTH, blank=True)
    label = models.CharField(max_length=100, blank=True)
    amount = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.start} {self.model} {self.measure} {self.label}"


class Load(models.Model):
    """What a worker, a model or the whole fleet did in a minute or an hour.

    Gateways look at the hosts every second, and add what they see. So each column of a sample is a sum, to be
    divided by `samples`, and the result is the same however many gateways there are.
    """

    class Kind(models.TextChoices):
        FLEET = "fleet"
        WORKER = "worker"
        MODEL = "model"

    pk = models.CompositePrimaryKey("grain", "kind", "name", "start")
    grain = models.CharField(max_length=6, choices=Tally.Grain)
    kind = models.CharField(max_length=6, choices=Kind)
    name = models.CharField(max_length=NAME_LENGTH, blank=True)
    start = models.DateTimeField()

    samples = models.FloatField()
    busy = models.FloatField()  # It was running a request. For the fleet, the share of its workers that were.
    flex_only = models.FloatField()  # It was running only work that would have given way.
    weights_bytes = models.FloatField()
    kv_bytes = models.FloatField()
    cache_bytes = models.FloatField()
    budget_bytes = models.FloatField()
    peak_bytes = models.FloatField()  # The most that weights and KV took at once. It is no sum.

    # These come from the records of requests, but for flex ones, which wait by design.
    requests = models.FloatField()
    loading_ms = models.FloatField()
    slot_ms = models.FloatField()
    memory_ms = models.FloatField()
    longest_wait_ms = models.FloatField()  # No sum either.

    def __str__(self) -> str:
        return f"{self.start} {self.kind} {self.name}"


class SignInAttempt(models.Model):
    """A password that was wrong, or is being checked."""

    source = models.CharField(max_length=64, db_index=True)
    account = models.CharField(max_length=64)  # A digest, since people type passwords into the name's box.
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.source} at {self.created_at}"
