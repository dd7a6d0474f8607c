"""Drain, resume, revoke and forget, for the command, the dashboard and the admin API alike.

A drain is a mark in the database, which gateways obey. The worker is never told, and neither its restart
nor Redis's undoes the drain. Each of these is safe to repeat.
"""

from collections.abc import Sequence

from django.db import transaction
from django.db.models.functions import Now

from hosting.audit.models import Entry
from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError, quoted
from hosting.workers.models import Worker
from hosting.workers.roster import ListedWorker, remember, roster
from inference.status import HostStatus

Live = Sequence[HostStatus] | None


def find(name: str, live: Live) -> ListedWorker:
    """By its exact name, or else in another letter case if only one is so named."""
    workers = roster(live)
    alike = [each for each in workers if each.name.casefold() == name.strip().casefold()]
    found = [each for each in alike if each.name == name] or alike
    if len(found) != 1:
        names = ", ".join(each.name for each in workers[:20])
        hint = f"The workers are {names}." if names else "None has been invited yet."
        raise ApiError(404, "not_found", f"There is no worker {quoted(name)}. {hint}")
    return found[0]


@transaction.atomic
def drain(name: str, live: Live) -> ListedWorker:
    worker = find(name, live)
    if worker.status and not worker.last_seen_at:  # It has only just joined.
        remember([worker.status])
    if Worker.objects.filter(name=worker.name, drained_at=None).update(drained_at=Now()):
        Entry.objects.record("drain", "worker", worker.name)
    return find(worker.name, live)


@transaction.atomic
def resume(name: str, live: Live) -> ListedWorker:
    worker = find(name, live)
    if worker.revoked_at:
        raise _conflict("worker_revoked", f"The worker {worker.name} is revoked. Invite it again.")
    if (
        Worker.objects.filter(name=worker.name, revoked_at=None)
        .exclude(drained_at=None)
        .update(drained_at=None)
    ):
        Entry.objects.record("resume", "worker", worker.name)
    return next((each for each in roster(live) if each.name == worker.name), worker._replace(drained_at=None))


@transaction.atomic
def revoke(name: str, live: Live) -> ListedWorker:
    """It is drained too, since gateways see a drain with the very next request."""
    worker = find(name, live)
    if worker.status and not fleet_settings.redis_url:
        raise _conflict(
            "no_fleet", f"{worker.name} is this server itself, and has no token. Drain it instead."
        )
    if Worker.objects.filter(name=worker.name, revoked_at=None).update(revoked_at=Now(), drained_at=Now()):
        Entry.objects.record("revoke", "worker", worker.name)
    return find(worker.name, live)


@transaction.atomic
def forget(name: str, live: Live) -> ListedWorker:
    worker = find(name, live)
    if worker.status:
        raise _conflict(
            "worker_connected", f"The worker {worker.name} is connected. Stop it first, or revoke it."
        )
    if Worker.objects.filter(name=worker.name).delete()[0]:
        Entry.objects.record("forget", "worker", worker.name)
    return worker


def _conflict(code: str, message: str) -> ApiError:
    return ApiError(409, code, message, headers={"x-should-retry": "false"})


ACTIONS = {"drain": drain, "resume": resume, "revoke": revoke, "forget": forget}


def outcome(action: str, worker: ListedWorker, live: Live) -> str:
    """What an admin should know after the action."""
    if action == "forget":
        return f"{worker.name} is forgotten{', and its token no longer works' * worker.has_token}."
    if action == "revoke":
        return f"{worker.name} is revoked. Its token no longer works, and its replies carry on elsewhere."
    if action == "resume":
        return f"{worker.name} takes requests again{'' if worker.status else ', once it is connected'}."
    text = f"{worker.name} takes no new requests until it is resumed."
    if worker.status and worker.status.jobs:
        text += f" It still has {worker.status.jobs}, which will finish or move."
    if live is not None and not any(each.state == "serving" for each in roster(live)):
        text += " No other worker is serving, so requests get a 503."
    return text
