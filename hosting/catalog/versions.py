"""Moves a model to the newest files of its sources, or back to the version that is served."""

from django.db import transaction

from hosting.catalog.commits import is_on_hub
from hosting.catalog.models import SOURCE_FIELDS, ServedModel
from hosting.catalog.models.changes import retry_change
from hosting.catalog.models.sources import commits_in_use, detect_kind
from hosting.core.rows import lock_edits
from inference import checkpoints


def move_to_newest(model: ServedModel, *, trust_remote_code: bool = False) -> None:
    """Raises SourceError if the hub cannot be asked, and then nothing has changed."""
    asked = [source for field in SOURCE_FIELDS if is_on_hub(source := getattr(model, field))]
    followed = {source: _followed(source, model) for source in asked}
    newest = {source: checkpoints.newest_commit(source) for source in followed.values()}
    with transaction.atomic():
        lock_edits()
        model.refresh_from_db()
        commit = model.commit
        for field in SOURCE_FIELDS:
            setattr(model, field, followed.get(getattr(model, field), getattr(model, field)))
        model.commits = commits_in_use(model, model.commits | newest)
        model.edition += bool(model.spec.folders)
        # Trust was given to the code of another commit. A folder's code is the admin's own.
        model.trust_remote_code = trust_remote_code or (model.trust_remote_code and model.commit == commit)
        detect_kind(model)
        model.save()
        retry_change(model)


@transaction.atomic
def return_to_served(model: ServedModel) -> bool:
    """False if the model is served as it stands."""
    lock_edits()
    model.refresh_from_db()
    if not (change := model.plan.change):
        return False
    for field, value in (change.old | {"replicas": model.served.replicas}).items():
        setattr(model, field, value)
    model.save()
    return True


def _followed(source: str, model: ServedModel) -> str:
    """A branch or a tag is followed. A source that names a commit has nothing newer but its repository's."""
    hub_id, wanted = checkpoints.split_revision(source)
    return hub_id if wanted and model.commits.get(source, "").startswith(wanted.lower()) else source
