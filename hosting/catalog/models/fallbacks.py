"""The rules for the fallbacks that a model names."""

from typing import TYPE_CHECKING

from django.apps import apps

from hosting.core.errors import quoted
from hosting.core.rows import is_changed
from inference.kinds import SINGLE_PURPOSE_KINDS

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

FALLBACK_CAUSES = ("unavailable", "context", "busy")
MAX_FALLBACKS = 8
FALLBACK_WAIT = 5.0


def fallback_errors(model: "ServedModel") -> dict[str, str]:
    """By field. It also drops repeats, and gives each name its registered letter case."""
    errors = {}
    model.fallback_on = [*dict.fromkeys(cause.strip().lower() for cause in model.fallback_on or ())]
    if unknown := [cause for cause in model.fallback_on if cause not in FALLBACK_CAUSES]:
        errors["fallback_on"] = f"{quoted(unknown[0])} is not a cause. Use {', '.join(FALLBACK_CAUSES)}."
    model.fallbacks = model.fallbacks or []
    if model.fallbacks and is_changed(model, "fallbacks") and (error := _fallbacks_error(model)):
        errors["fallbacks"] = error
    return errors


def _fallbacks_error(model: "ServedModel") -> str | None:
    kinds = dict(type(model).objects.exclude(pk=model.pk).values_list("name", "kind"))
    spellings = {name.casefold(): name for name in kinds}
    typed = (name.strip() for name in model.fallbacks)
    model.fallbacks = [*dict.fromkeys(x if x in kinds else spellings.get(x.casefold(), x) for x in typed)]
    if len(model.fallbacks) > MAX_FALLBACKS:
        return f"A model may have {MAX_FALLBACKS} fallbacks. Name fewer."
    for name in model.fallbacks:
        if name == model.name:
            return "A model cannot be its own fallback. Name another."
        if name not in kinds:
            return f"There is no model {quoted(name)}. Give a registered model's name, not an alias."
        both = {kinds[name], model.kind}
        if len(both) > 1 and "" not in both and both & {*SINGLE_PURPOSE_KINDS}:
            return (
                f"{name} is of the kind {kinds[name]}, and cannot stand in for one of the kind {model.kind}."
            )
    return None


def replace_fallback(old: str, *new: str) -> None:
    """In every model's list. With no new name, it only removes the old one."""
    for model in apps.get_model("catalog", "ServedModel").objects.all():
        if old in model.fallbacks:
            model.fallbacks = [each for name in model.fallbacks for each in (new if name == old else [name])]
            model.save(update_fields=["fallbacks"])
