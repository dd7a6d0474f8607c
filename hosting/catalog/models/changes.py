"""Starts, retries and ends the `Change` that keeps a model's old version serving while an edit is tried out.

Whatever writes here must run within a transaction that has locked edits. Gateways carry a change through, in
hosting/catalog/rollout.py.
"""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from hosting.catalog.models.sources import SOURCE_FIELDS
from hosting.catalog.plan import Change, Plan
from hosting.core.editing import values_of

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

# All that a model's `spec` is made from, what is known of those files, and where they may run.
VERSION_FIELDS = (
    *SOURCE_FIELDS,
    *("commits", "edition", "stated_kind", "pooling", "chat_template", "tool_format", "context_limit"),
    *("kv_bits", "trust_remote_code", "kind", "reported", "split", "workers"),
)


def version_values(model: "ServedModel") -> dict[str, Any]:
    return values_of(model, VERSION_FIELDS)


def begin_change(model: "ServedModel", before: "ServedModel", after: "ServedModel") -> None:
    """For a model just saved with a new version or other workers. The others are its old and new rows."""
    if before.upstream or after.upstream:  # No host could try the edit out, so it holds at once.
        model.plan = Plan()
        _store_change(model, None)
        return
    # A version that has never worked is not worth keeping, and nor is one that the edit returns to.
    served = before.served
    loses_workers = after.workers and not (served.workers and all(map(after.may_be_on, served.workers)))
    keeps_old = (
        before.has_worked and after.name == before.name and (after.spec != served.spec or loses_workers)
    )
    _store_change(model, Change(version_values(served)) if keeps_old else None)


def retry_change(model: "ServedModel") -> None:
    model.refresh_from_db(fields=["stored_plan"])
    if (change := model.plan.change) and change.failed:
        _store_change(model, Change(change.old))


def switch_now(model: "ServedModel") -> None:
    """Serves its latest edit without a trial."""
    model.refresh_from_db(fields=["stored_plan"])
    _store_change(model, None)


def _store_change(model: "ServedModel", change: Change | None) -> None:
    model.plan = replace(model.plan, change=change)
    type(model).objects.filter(pk=model.pk).update(stored_plan=model.stored_plan)
