"""What admins and managers may do with other people's batches: see how far they are, and cancel them.

A batch's files, their names, its metadata and its errors stay private to its owner.
"""

from datetime import datetime

from django.db import transaction
from django.db.models import BigIntegerField, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from msgspec import Struct

from hosting.accounts.models import ApiKey, Team, User
from hosting.audit.models import Entry
from hosting.batches import lifecycle
from hosting.batches.models import Batch
from hosting.batches.shapes import RequestCounts


class BatchSummary(Struct):
    id: str
    user: str
    team: str | None
    endpoint: str
    status: str
    created_at: datetime
    request_counts: RequestCounts
    total_tokens: int


def overseen_by(user: User | None = None) -> QuerySet[Batch]:
    """All batches, or for a manager those that are charged to their teams. Each has its `team_name`."""
    team_of_key = Subquery(ApiKey.objects.filter(pk=OuterRef("key_id")).values("team"))
    charged = Batch.objects.annotate(
        charged_to=Coalesce(team_of_key, "team_id", output_field=BigIntegerField())
    )
    batches = (
        charged if user is None or user.is_admin else charged.filter(charged_to__in=Team.managed_by(user))
    )
    team_name = Subquery(Team.objects.filter(pk=OuterRef("charged_to")).values("name"))
    return batches.annotate(team_name=team_name).select_related("user").order_by("-pk")


def summary(batch: Batch) -> BatchSummary:
    return BatchSummary(
        batch.pk,
        batch.user.username,
        batch.team_name,
        batch.endpoint,
        batch.status,
        batch.created_at,
        RequestCounts(batch.total, batch.completed, batch.failed),
        batch.prompt_tokens + batch.completion_tokens,
    )


@transaction.atomic
def cancel(batch: Batch) -> None:
    if lifecycle.cancel(batch):
        Entry.objects.record("cancel", "batch", batch.pk)
