"""Load, unload, update and revert a model, for the command, the dashboard and the admin API alike.

Each returns what the admin should know. Gateways carry it out, once they see it in the database.
"""

from collections.abc import Sequence

from django.db import transaction

from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.catalog.models.changes import retry_change
from hosting.catalog.placement import request_load, request_unload
from hosting.catalog.versions import move_to_newest, return_to_served
from hosting.core.errors import ApiError
from hosting.core.rows import lock_edits
from inference.checkpoints import SourceError
from inference.problems import JobError
from inference.status import HostStatus

NO_RETRY = {"x-should-retry": "false"}


@transaction.atomic
def load(model: ServedModel, hosts: Sequence[HostStatus]) -> str:
    _refuse_outside(model)
    lock_edits()
    try:
        request_load(model, hosts)
    except JobError as error:
        raise ApiError(409, "cannot_load", str(error), headers=NO_RETRY) from None
    retry_change(model)
    Entry.objects.record("load", "model", model)
    return f"Loading {model}."


@transaction.atomic
def unload(model: ServedModel) -> str:
    _refuse_outside(model)
    request_unload(model)
    Entry.objects.record("unload", "model", model)
    why = "It has replicas" if model.replicas else "It is pinned" if model.pinned else ""
    return f"{model} unloads once its requests are done.{why and f' {why}, so it then loads again.'}"


def update(model: ServedModel, *, trust_remote_code: bool = False) -> str:
    _refuse_outside(model)
    before, was_trusted = model.spec, model.trust_remote_code
    try:
        move_to_newest(model, trust_remote_code=trust_remote_code)
    except SourceError as error:
        raise ApiError(409, "cannot_update", str(error), headers=NO_RETRY) from None
    if model.spec == before and not model.plan.change:
        return f"{model} is at the newest commit already, {model.commit or 'of its adapter or draft'}."
    text = f"{model} moves to {f'commit {model.commit}' if model.commit else 'the files now in its folder'}."
    if was_trusted and not model.trust_remote_code:
        text += " Its remote code is new, and is not trusted until you say so again."
    return f"{text} {model.change_note}".strip()


def revert(model: ServedModel) -> str:
    if not return_to_served(model):
        message = f"{model} has no change under way, and none that has failed."
        raise ApiError(409, "nothing_to_revert", message, headers=NO_RETRY)
    return f"{model} stays as it is served, {model.origin}."


def _refuse_outside(model: ServedModel) -> None:
    if model.upstream:
        message = f"{model} is an outside model, so Russet has no files of it to load or update."
        raise ApiError(409, "outside_model", message, headers=NO_RETRY)
