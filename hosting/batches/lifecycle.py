"""A batch's changes of state, each one transaction.

    validating ─→ in_progress ─→ completed, expired
        ├─→ failed     │
        └──────────────┴─→ cancelling ─→ cancelled

A gateway claims a batch, and keeps it for as long as its lease lasts. Each claim has a token, which every
write checks under a lock on the batch. That fences off a gateway that was given up for dead and comes back.
"""

import secrets
from collections.abc import Collection
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from msgspec import to_builtins

from hosting.accounts.callers import Caller
from hosting.batches import files
from hosting.batches.lines import Check
from hosting.batches.models import UNFINISHED, Batch, File
from hosting.core.errors import ApiError, invalid
from hosting.records.leases import live_leases
from hosting.records.models import storable

Status = Batch.Status

WINDOW = timedelta(hours=24)
MAX_UNFINISHED = 100  # Of one user.


@transaction.atomic
def create(
    caller: Caller,
    file: File,
    endpoint: str,
    metadata: dict[str, str] | None = None,
    results_kept_for: timedelta = files.KEPT_FOR,
) -> Batch:
    if file.purpose != File.Purpose.BATCH:
        raise invalid("input_file_id", f"That file is for `{file.purpose}`. Upload requests, for `batch`.")
    # Locked, so that a deletion comes either before this or after the batch is there to see.
    if not files.visible().select_for_update().filter(pk=file.pk):
        raise files.not_found(file.pk, "input_file_id")
    if Batch.objects.filter(UNFINISHED, user=caller.user).count() >= MAX_UNFINISHED:
        message = f"You may have {MAX_UNFINISHED} unfinished batches. Wait for one to end, or cancel it."
        raise ApiError(429, "rate_limit_exceeded", message, retry_after=60)
    files.check_quota(caller.user.pk)
    batch_id, now = files.new_id("batch_"), timezone.now()
    output, errors = (
        files.begin(caller, File.Purpose.BATCH_OUTPUT, f"{batch_id}_{kind}.jsonl")
        for kind in ("output", "error")
    )
    return Batch.objects.create(
        id=batch_id,
        user=caller.user,
        key_id=caller.key.pk if caller.key else None,
        team_id=caller.team.pk if caller.team and not caller.key else None,
        scope=caller.scope,
        endpoint=endpoint,
        metadata=metadata and {storable(name): storable(value) for name, value in metadata.items()},
        input_file_id=file.pk,
        input_name=file.name,
        output_file_id=output.pk,
        error_file_id=errors.pk,
        results_kept_for=results_kept_for,
        created_at=now,
        expires_at=now + WINDOW,
    )


def cancel(batch: Batch) -> bool:
    """Asks whichever gateway has it to stop. Returns False if it has ended, or was asked before."""
    stoppable = Batch.objects.filter(pk=batch.pk, status__in=[Status.VALIDATING, Status.IN_PROGRESS])
    changed = stoppable.update(status=Status.CANCELLING, cancelling_at=timezone.now())
    batch.refresh_from_db()
    return bool(changed)


def claim_free(gateway_id: str, running: Collection[str], reaches_workers: bool) -> list[Batch]:
    """Takes the batches that no living gateway is running, oldest first."""
    others = live_leases().exclude(pk=gateway_id).values("pk")
    free = Batch.objects.filter(UNFINISHED).exclude(gateway__in=others).exclude(pk__in=running)
    if not reaches_workers:  # It can still check them, and end them.
        free = free.filter(~Q(status=Status.IN_PROGRESS) | Q(expires_at__lte=timezone.now()))
    if not free.exists():  # As nearly always. On SQLite a transaction would take the writers' lock.
        return []
    with transaction.atomic():
        # A gateway that froze within a transaction has the lock until the database drops its connection.
        claimed = list(free.select_for_update(skip_locked=True).order_by("created_at"))
        for batch in claimed:
            batch.gateway, batch.claim = gateway_id, secrets.token_hex(16)
            batch.save(update_fields=["gateway", "claim"])
    return claimed


def held(batch: Batch) -> QuerySet[Batch]:
    """The batch's row, unless it has ended or been claimed anew since this copy was read."""
    return Batch.objects.filter(UNFINISHED, pk=batch.pk, claim=batch.claim)


def release(batch: Batch) -> None:
    held(batch).update(gateway="")


@transaction.atomic
def conclude_check(batch: Batch, check: Check) -> None:
    if check.errors:
        held(batch).update(errors=to_builtins(check.errors))
        end(batch, Status.FAILED)
    else:
        held(batch).update(total=check.total, in_progress_at=timezone.now())
        held(batch).filter(status=Status.VALIDATING).update(status=Status.IN_PROGRESS)


@transaction.atomic
def end(batch: Batch, status: Status) -> None:
    """Shows its owner the files that have any results."""
    if not (current := held(batch).select_for_update().first()):
        return
    now = timezone.now()
    status = Status.CANCELLED if current.status == Status.CANCELLING else status
    held(batch).update(status=status, ended_at=now, obstacle="")
    results = File.objects.filter(pk__in=batch.result_file_ids)
    results.filter(size=0).delete()
    results.update(is_whole=True, created_at=now, expires_at=now + batch.results_kept_for)
