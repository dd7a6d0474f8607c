"""The rules for a model's files: where they are, at which commits, and what kind of model they hold."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from django.core.exceptions import ValidationError

from hosting.catalog.commits import commit_of, is_on_hub
from hosting.core.editing import values_of
from hosting.core.environment import fleet_settings
from hosting.core.rows import is_changed, saved_value
from inference import checkpoints, kinds
from inference.jobs import NO_DRAFT

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

SOURCE_FIELDS = ("source", "adapter", "draft")


def leaves_repository(old: str, new: str) -> bool:
    """Whether a change of source leads to other files than another revision of the same."""
    try:
        return checkpoints.normalise_source(new).partition("@")[0] != old.partition("@")[0]
    except checkpoints.SourceError:  # `resolve_sources` reports it.
        return False


def resolve_sources(model: "ServedModel") -> tuple[dict[str, str], dict[str, str]]:
    """The commits by source, and the errors by field. It also gives each new source its usual spelling."""
    errors = {}
    was_outside = bool(saved_value(model, "upstream"))
    commits = model.served.commits | model.commits  # A source keeps its commit until it is updated.
    for field in SOURCE_FIELDS:
        fetch = checkpoints.fetch_adapter if field == "adapter" else checkpoints.fetch_model
        try:
            source = getattr(model, field)
            is_new = was_outside or is_changed(model, field)
            if source and is_new and (field, source) != ("draft", NO_DRAFT):
                setattr(model, field, source := _checked_source(source, fetch))
                if is_on_hub(source) and source not in commits:
                    # A new model may be a private one, for which only the machines that run it have a token.
                    commits[source] = commit_of(source, must_exist=model.has_worked)
        except checkpoints.SourceError as error:
            errors[field] = str(error)
    return commits_in_use(model, commits), errors


def commits_in_use(model: "ServedModel", commits: dict[str, str]) -> dict[str, str]:
    sources = values_of(model, SOURCE_FIELDS).values()
    return {source: commit for source, commit in commits.items() if commit and source in sources}


def detect_kind(model: "ServedModel") -> None:
    """A fault in the files refuses only an edit of what they are, and never an edit of anything else."""
    if model.upstream:
        return
    if is_new := any(is_changed(model, field) for field in ("source", "stated_kind", "pooling")):
        model.kind, model.reported = model.stated_kind, None
    try:
        with suppress(OSError, ValueError):  # Its runner names the damaged file.
            if model.source and (folder := checkpoints.find_local(model.spec.source)):
                model.kind = kinds.kind_of(folder, model.spec)
                kinds.check_servable(folder, model.spec, here=not fleet_settings.redis_url)
    except checkpoints.SourceError as error:
        if is_new:
            raise ValidationError({"source": str(error)}) from None


def _checked_source(source: str, fetch: Callable[[str], object]) -> str:
    source = checkpoints.normalise_source(source)
    # In a fleet the folder need only exist on some worker.
    if checkpoints.is_folder(source) and not fleet_settings.redis_url:
        fetch(source)
    return source
