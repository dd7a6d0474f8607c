"""The rules for a model's `workers` and `replicas`: a placement that can never hold is refused."""

from typing import TYPE_CHECKING

from django.apps import apps

from hosting.core.errors import quoted
from hosting.core.rows import is_changed, saved_value

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

GIB = 2**30


def placement_errors(model: "ServedModel") -> dict[str, str]:
    """By field. It also gives each worker's name its registered letter case."""
    if model.workers and is_changed(model, "workers") and (error := _workers_error(model)):
        return {"workers": error}
    if 0 < len(model.workers) < model.replicas:
        return {
            "replicas": f"{model.replicas} copies need as many workers, but it may run on only "
            f"{len(model.workers)}. Name more workers, or fewer replicas."
        }
    return {}


def _workers_error(model: "ServedModel") -> str | None:
    rows = {row.name: row for row in apps.get_model("workers", "Worker").objects.filter(revoked_at=None)}
    spellings = {name.casefold(): name for name in rows}
    typed = (name.strip() for name in model.workers)
    model.workers = [*dict.fromkeys(x if x in rows else spellings.get(x.casefold(), x) for x in typed)]
    unknown = set(model.workers).difference(rows, saved_value(model, "workers") or ())
    if unknown and "workers" not in model.unchecked:
        hint = f"The workers are {', '.join([*rows][:20])}." if rows else "Invite it first."
        return f"There is no worker {quoted(min(unknown))}. {hint}"
    budgets = [rows[name].status.memory_budget if name in rows else 0 for name in model.workers]
    weights = 0 if is_changed(model, "source") or model.plan.change else model.plan.weights_bytes
    if all(0 < budget < weights for budget in budgets):
        return (
            f"Its weights need {weights / GIB:.3g} GiB, and the largest of these has "
            f"{max(budgets) / GIB:.3g} GiB. Name a worker with more memory."
        )
    return None
