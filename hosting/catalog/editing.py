"""Models as plain values, which commands, the admin API and `russet apply` share."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from hosting.catalog.models import Alias, ServedModel
from hosting.core.editing import Values, check_names, edit, typed, values_of
from hosting.core.errors import quoted

MODEL_FIELDS = tuple(
    "kind" if field.name == "stated_kind" else field.name
    for field in ServedModel._meta.concrete_fields
    if field.editable and field.name not in ("id", "name")
)


def model_values(model: ServedModel) -> dict[str, Any]:
    aliases = [alias.name for alias in model.aliases.all()]
    return values_of(model, MODEL_FIELDS) | {"kind": model.stated_kind, "aliases": aliases}


def stated_aliases(values: Values) -> list[str]:
    names = values.get("aliases")
    return [] if names is None else list(dict.fromkeys(typed("aliases", names, list[str])))


@transaction.atomic
def edit_model(model: ServedModel, values: Values, *, remove: bool = True) -> None:
    """With `remove`, `aliases` is all of them, if it is given."""
    check_names(values, ("name", *MODEL_FIELDS, "aliases"))
    wanted = stated_aliases(values)
    edit(model, {key: value for key, value in values.items() if key != "aliases"}, ("name", *MODEL_FIELDS))
    own = {alias.name: alias for alias in Alias.objects.filter(model=model)}
    for name in own.keys() - wanted if remove and "aliases" in values else ():
        own[name].delete()
    for name in wanted:
        try:
            edit(own.get(name) or Alias(model=model), {"name": name}, ["name"])
        except ValidationError as error:
            raise ValidationError({"aliases": f"{quoted(name)}: {error.messages[0]}"}) from None
