"""Models as plain values, which commands, the admin API and `russet apply` share."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from hosting.catalog.commits import asked_ahead
from hosting.catalog.models import SOURCE_FIELDS, Alias, ServedModel
from hosting.core.editing import Values, check_names, edit, typed, values_of
from hosting.core.errors import quoted

MODEL_FIELDS = tuple(
    "kind" if field.name == "stated_kind" else field.name
    for field in ServedModel._meta.concrete_fields
    if field.editable and field.name not in ("id", "name")
)


def model_values(model: ServedModel) -> dict[str, Any]:
    """Its aliases are those that it shares with no other model."""
    aliases = list(_own_aliases(model))
    return values_of(model, MODEL_FIELDS) | {"kind": model.stated_kind, "aliases": aliases}


def stated_aliases(values: Values) -> list[str]:
    names = values.get("aliases")
    return [] if names is None else list(dict.fromkeys(typed("aliases", names, list[str])))


def new_sources(model: ServedModel | None, values: Values) -> list[object]:
    """Those whose commits an edit would have to ask the hub for."""
    if values.get("upstream", model and model.upstream):
        return []
    return [
        values[field]
        for field in SOURCE_FIELDS
        if values.get(field, "") not in ("", getattr(model, field, ""))
    ]


def edit_model(model: ServedModel, values: Values, *, remove: bool = True) -> None:
    """With `remove`, `aliases` is all of them, if it is given."""
    check_names(values, ("name", *MODEL_FIELDS, "aliases"))
    wanted = stated_aliases(values)
    fields = {key: value for key, value in values.items() if key != "aliases"}
    with asked_ahead(new_sources(model, values)), transaction.atomic():
        edit(model, fields, ("name", *MODEL_FIELDS))
        _edit_aliases(model, wanted, remove=remove and "aliases" in values)


def _own_aliases(model: ServedModel) -> dict[str, Alias]:
    others = Alias.objects.exclude(model=model).values("name")
    return {alias.name: alias for alias in Alias.objects.filter(model=model).exclude(name__in=others)}


def _edit_aliases(model: ServedModel, wanted: list[str], *, remove: bool) -> None:
    own = _own_aliases(model)
    for name in own.keys() - wanted if remove else ():
        own[name].delete()
    for name in wanted:
        try:
            edit(own.get(name) or Alias(model=model), {"name": name}, ["name"])
        except ValidationError as error:
            raise ValidationError({"aliases": f"{quoted(name)}: {error.messages[0]}"}) from None
