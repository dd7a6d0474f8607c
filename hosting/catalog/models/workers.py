"""The rules for a model's `workers`, `replicas` and `split`: a placement that can never hold is refused."""

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.exceptions import ValidationError

from hosting.core.environment import fleet_settings
from hosting.core.errors import quoted
from hosting.core.rows import is_changed, saved_value
from inference.eligibility import split_hint
from inference.jobs import NO_DRAFT

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

GIB = 2**30


def placement_errors(model: "ServedModel") -> dict[str, str]:
    """By field. It also gives each worker's name its registered letter case."""
    is_moved = is_changed(model, "workers") or is_changed(model, "split")
    if model.workers and is_moved and (error := _workers_error(model)):
        return {"workers": error}
    if 0 < len(model.workers) < model.replicas and not model.split:
        return {
            "replicas": f"{model.replicas} copies need as many workers, but it may run on only "
            f"{len(model.workers)}. Name more workers, or fewer replicas."
        }
    return {}


def check_split(model: "ServedModel") -> None:
    """Refuses what cannot work with a split, as far as is known without loading the model."""
    if not model.split:
        return
    if not fleet_settings.redis_url and is_changed(model, "split"):
        field, error = "split", "Only the workers of a fleet can share a model. Set RUSSET_REDIS_URL."
    elif len(model.workers) < 2:
        field, error = "workers", "A split needs at least two workers. Name them, or set --split off."
    elif model.replicas:
        field, error = (
            "replicas",
            "A split model has one copy. Set --replicas 0, and --pin to keep it loaded.",
        )
    elif model.draft not in ("", NO_DRAFT):
        field, error = "draft", "A split model drafts from its prompts alone. Set --draft off."
    elif model.adapter and model.split == "tensor":
        field, error = "adapter", "A tensor split cannot have an adapter. Fuse it, or use --split pipeline."
    elif model.kind == "vision":
        field, error = "split", "A split model reads no pictures. Give it --kind text, to serve it without."
    elif not model.generates:
        field, error = (
            "split",
            "Only a model that writes text can be split. Give this one --replicas instead.",
        )
    else:
        return
    raise ValidationError({field: error})


def barred_worker(model: "ServedModel") -> Any:
    """One of its workers that may not serve it, if that leaves the model nowhere to run."""
    rows = _invited()
    barred = [name for name in model.workers if name in rows and not rows[name].invitation.allows(model.name)]
    return rows[barred[0]] if barred and (model.split or barred == model.workers) else None


def _invited() -> dict[str, Any]:
    return {row.name: row for row in apps.get_model("workers", "Worker").objects.filter(revoked_at=None)}


def _workers_error(model: "ServedModel") -> str | None:
    rows = _invited()
    spellings = {name.casefold(): name for name in rows}
    typed = (name.strip() for name in model.workers)
    model.workers = [*dict.fromkeys(x if x in rows else spellings.get(x.casefold(), x) for x in typed)]
    unknown = set(model.workers).difference(rows, saved_value(model, "workers") or ())
    if unknown and "workers" not in model.unchecked:
        hint = f"The workers are {', '.join([*rows][:20])}." if rows else "Invite it first."
        return f"There is no worker {quoted(min(unknown))}. {hint}"
    if not {"workers", "invitations"} & {*model.unchecked} and (barred := barred_worker(model)):
        allowed = ",".join([*barred.allowed_models, model.name])
        return (
            f"{barred.name} is invited only for other models. Name another worker, or first "
            f"{'' if model.pk else 'add the model without workers and '}"
            f"run `russet workers set {barred.name} --models {allowed}`."
        )
    budgets = [rows[name].status.memory_budget if name in rows else 0 for name in model.workers]
    weights = 0 if is_changed(model, "source") or model.plan.change else model.plan.weights_bytes
    if model.split:
        if all(budgets) and sum(budgets) < weights:
            return (
                f"Its weights need {weights / GIB:.3g} GiB, and these have {sum(budgets) / GIB:.3g} GiB "
                "together. Name more workers."
            )
    elif all(0 < budget < weights for budget in budgets):
        return (
            f"Its weights need {weights / GIB:.3g} GiB, and the largest of these has "
            f"{max(budgets) / GIB:.3g} GiB. Name a worker with more memory. "
            f"{split_hint(model.spec, model.workers)}"
        )
    return None
