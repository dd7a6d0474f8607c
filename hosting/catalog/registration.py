"""Registers a model, from what an admin typed."""

import re
import shlex
from pathlib import PurePath
from typing import Any

from django.db import transaction

from hosting.catalog.commits import asked_ahead, commit_of, is_on_hub
from hosting.catalog.editing import edit_model, new_sources
from hosting.catalog.models import ServedModel
from hosting.catalog.models.changes import retry_change, switch_now
from hosting.catalog.models.sources import detect_kind
from hosting.core.environment import fleet_settings
from hosting.core.rows import lock_edits
from inference import checkpoints
from inference.jobs import NO_DRAFT


def default_name(source: str) -> str:
    """A hub id without its revision, or a folder's last part with a dash for what a name may not hold."""
    return (
        re.sub(r"[^\w.:@+-]+", "-", PurePath(source).name).lstrip(".:@+-")
        if checkpoints.is_folder(source)
        else checkpoints.split_revision(source)[0]
    )


def register(name: str | None, source: str, *, download: bool = True, **fields: Any) -> ServedModel:
    """Add the model, or change the one of this name. Nothing is saved unless its files are in order."""
    name = name or default_name(checkpoints.normalise_source(source))
    old = ServedModel.objects.filter(name=name).first()
    is_outside = fields.get("upstream", old and old.upstream)
    fields["source"] = source = source if is_outside else checkpoints.normalise_source(source)
    with asked_ahead(new_sources(old, fields)):
        # In a fleet it is the workers that need the files.
        if download and not (is_outside or fleet_settings.redis_url):
            checkpoints.fetch_model(_at_commit(source, old), with_code=fields.get("trust_remote_code", False))
            if (draft := fields.get("draft")) and draft != NO_DRAFT:
                checkpoints.fetch_model(_at_commit(checkpoints.normalise_source(draft), old))
        with transaction.atomic():
            lock_edits()
            model = ServedModel.objects.filter(name=name).first() or ServedModel(name=name)
            edit_model(model, fields)
            detect_kind(model)  # The files may have been replaced, although no field has changed.
            model.save(update_fields=["kind"])
            retry_change(model)
    return model


def _at_commit(source: str, old: ServedModel | None) -> str:
    """As the model will have it. A source that it has already is not looked up again."""
    if old and source in (old.source, old.draft):
        return old.spec.source if source == old.source else str(old.spec.draft)
    return checkpoints.at_commit(source, commit_of(source) if is_on_hub(source) else None)


def register_flag(name: str | None, source: str) -> tuple[ServedModel, str]:
    """For `serve --model`, which is repeated at every start: the later of the flag and an edit wins.

    Also returns what to tell the admin, if the two differ.
    """
    source = checkpoints.normalise_source(source)
    served_as = name or default_name(source)
    if aliased := ServedModel.objects.filter(aliases__name=served_as).first():
        return aliased, (
            f"{served_as} is now an alias of {aliased}, so --model does not register {source} under that "
            "name. Remove the flag, or the alias."
        )
    old = ServedModel.objects.filter(name=served_as).first()
    if old and old.upstream:
        return old, f"{old} is now an outside model, so --model does not register {source} under that name."
    if old is None or old.source == source:
        return _register_from_flag(name, source), ""
    if old.flag_source == source:
        return old, (
            f"{old} keeps its edited source, {old.source}, although --model says {source}. "
            f"To undo the edit, run `russet models add {old} {shlex.quote(source)}`."
        )
    note = f"--model changed the source of {old} from {old.source} to {source}."
    if old.trust_remote_code:
        note += " Its remote code is not trusted until you say so again."
    return _register_from_flag(name, source), note


def _register_from_flag(name: str | None, source: str) -> ServedModel:
    model = register(name, source)
    with transaction.atomic():
        model.flag_source = source
        model.save(update_fields=["flag_source"])
        # A starting gateway has nothing loaded, and its first answers must come from the flag's model.
        if not fleet_settings.redis_url:
            switch_now(model)
    return model
