"""Who may be a worker: invitations are made and changed here, and gateways read them at every beat."""

import secrets
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from hosting.audit.models import Entry
from hosting.core.database import record_thread
from hosting.core.editing import Values, edit
from hosting.core.environment import fleet_settings
from hosting.core.errors import DATABASE_AWAY, ApiError
from hosting.core.rows import lock_edits
from hosting.workers.models import Worker
from inference.environment import SettingError
from inference.fleet.tokens import Invitation, Token, worker_key

WORKER_FIELDS = ("allowed_models",)
DAYS_TO_JOIN = 7
MOST_DAYS_TO_JOIN = 365


class Invited(NamedTuple):
    worker: Worker
    token: str
    warnings: list[str]


def named(name: str) -> Worker:
    """Its row in any letter case, or a new one that is not yet saved."""
    name = name.strip()
    alike = [row for row in Worker.objects.all() if row.name.casefold() == name.casefold()]
    return next((row for row in alike if row.name == name), alike[0] if alike else Worker(name=name))


@transaction.atomic
def invite(name: str, values: Values, days: int = DAYS_TO_JOIN) -> Invited:
    """An earlier token of that name stops working. Its drain stays, and so do its models unless given."""
    redis_url, warnings = _redis_for_workers()
    lock_edits()
    worker = named(name)
    if worker.salt and not worker.revoked_at:
        warnings.append(f"The earlier token of {worker.name} no longer works.")
    edit(worker, values, WORKER_FIELDS)
    worker.salt, worker.is_embedded = secrets.token_hex(16), False
    worker.join_by = timezone.now() + timedelta(days=days)
    if worker.revoked_at:
        worker.revoked_at = worker.drained_at = None
    worker.save(update_fields=["salt", "is_embedded", "join_by", "revoked_at", "drained_at"])
    Entry.objects.record("invite", "worker", worker.name, note=f"It may serve {worker.models_in_words}.")
    key = worker_key(settings.SECRET_KEY, worker.name, worker.salt)
    token = Token(worker.name, worker.salt, key, redis_url, fleet_settings.silence_seconds)
    return Invited(worker, token.encode(), warnings)


@transaction.atomic
def edit_worker(worker: Worker, values: Values) -> None:
    before, existed = worker.allowed_models, worker.pk is not None
    edit(worker, values, WORKER_FIELDS)
    if worker.allowed_models != before or not existed:
        changes = {"allowed_models": (before, worker.allowed_models)}
        Entry.objects.record("update" if existed else "create", "worker", worker.name, changes=changes)


async def look_up(in_use: Mapping[str, str]) -> dict[str, Invitation] | None:
    """For a gateway's Fleet. The gateway's other chores already log that the database is away."""
    try:
        return await record_thread.run(_note_use, in_use)
    except DATABASE_AWAY:
        return None


def by_name(workers: Iterable[Worker]) -> dict[str, Invitation]:
    return {worker.name: worker.invitation for worker in workers}


def _note_use(in_use: Mapping[str, str]) -> dict[str, Invitation]:
    """A token that has been used in time no longer expires."""
    workers = list(Worker.objects.defer("last_status"))
    for worker in workers:
        if worker.join_by and in_use.get(worker.name) == worker.salt and not worker.invitation.refusal:
            with transaction.atomic():
                unused = Worker.objects.filter(pk=worker.pk, salt=worker.salt).exclude(join_by=None)
                if unused.update(join_by=None, last_seen_at=Now()):  # Another gateway may have been first.
                    Entry.objects.record("join", "worker", worker.name, note="Its token was first used.")
    return by_name(workers)


def _redis_for_workers() -> tuple[str, list[str]]:
    """The URL, and any warning about it."""
    from inference.fleet import connections  # A gateway without a fleet never imports Redis's client.

    url = fleet_settings.worker_redis_url or fleet_settings.redis_url
    theirs = msgspec.structs.replace(fleet_settings, redis_url=url)
    try:
        connections.location(fleet_settings)
        where = connections.location(theirs)
    except SettingError as error:
        message = f"Only a fleet has workers to invite. {error}"
        if fleet_settings.worker_redis_url:
            message += " The same goes for RUSSET_WORKER_REDIS_URL."
        raise ApiError(409, "no_fleet", message, headers={"x-should-retry": "false"}) from None
    if connections.is_loopback(theirs):
        return url, [
            f"The token names Redis at {where}, so it works only on this machine. For another, "
            "set RUSSET_WORKER_REDIS_URL to an address that it can reach, and invite it again."
        ]
    return url, []
