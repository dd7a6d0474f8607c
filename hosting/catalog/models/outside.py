"""The rules for an outside model's fields, and for any model's fallbacks."""

from typing import TYPE_CHECKING

from hosting.core.editing import defaults_of
from hosting.core.errors import quoted
from hosting.core.rows import is_changed
from inference.kinds import SINGLE_PURPOSE_KINDS
from inference.upstream.service import ServiceError, checked_url, checked_variable

if TYPE_CHECKING:
    from hosting.catalog.models.served import ServedModel

FALLBACK_CAUSES = ("unavailable", "context", "busy")
MAX_FALLBACKS = 8
# These say how Russet loads a model, so they mean nothing for one that it does not load.
LOCAL_FIELDS = (
    *("pooling", "adapter", "draft", "chat_template", "tool_format", "kv_bits", "trust_remote_code"),
    *("pinned", "workers", "replicas", "split"),
)


def leaves_host(old: str, new: str) -> bool:
    """Whether a change of address leads to another host, or drops the encryption."""
    try:
        return checked_url(old).split("/")[:3] != checked_url(new).split("/")[:3]
    except ServiceError:
        return bool(old)


def outside_errors(model: "ServedModel") -> dict[str, str]:
    """By field. It also gives the address and the variable their usual spelling."""
    errors = {}
    for field, check in (("upstream", checked_url), ("key_env", checked_variable)):
        try:
            setattr(model, field, (text := getattr(model, field).strip()) and check(text))
        except ServiceError as error:
            errors[field] = str(error)
    if not model.upstream:
        hint = "Only an outside model has a key. Give its `upstream` too, or leave this empty."
        return errors | ({"key_env": hint} if model.key_env else {})
    model.source = model.source.strip()
    if not (model.source and model.source.isprintable()):
        errors["source"] = "Give the model's name as the outside service knows it."
    for field, default in defaults_of(type(model), LOCAL_FIELDS).items():
        if getattr(model, field) != default:
            errors[field] = "Russet does not load an outside model, so this cannot apply. Leave it out."
    return errors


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
