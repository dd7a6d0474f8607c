"""Registers a model, from what an admin typed."""

import re
from pathlib import PurePath
from typing import Any

from hosting.catalog.models import ServedModel
from hosting.core.commands import setup_lock
from hosting.core.environment import fleet_settings
from inference import checkpoints


def default_name(source: str) -> str:
    """A hub id as it is, or a folder's last part, with a dash for whatever a name may not hold."""
    return (
        re.sub(r"[^\w.:@+-]+", "-", PurePath(source).name).lstrip(".:@+-")
        if checkpoints.is_folder(source)
        else source
    )


def register(name: str | None, source: str, *, download: bool = True, **fields: Any) -> ServedModel:
    """Add the model, or change the one of this name. Nothing is saved unless its files are in order."""
    source = checkpoints.normalise_source(source)
    name = name or default_name(source)
    # In a fleet it is the workers that need the files.
    if download and not fleet_settings.redis_url:
        checkpoints.fetch_model(source, with_code=fields.get("trust_remote_code", False))
    with setup_lock():
        model = ServedModel.objects.filter(name=name).first() or ServedModel(name=name)
        if model.source != source:
            model.trust_remote_code = False  # It was given to other code.
        for field, value in (fields | {"source": source}).items():
            setattr(model, field, value)
        model.full_clean()
        model.save()
    return model
