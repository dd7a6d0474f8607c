"""Finds the model that a client names."""

from django.core.exceptions import ValidationError

from hosting.accounts.callers import Caller
from hosting.catalog.models import NAME_LENGTH, ServedModel, validate_name
from hosting.core.errors import ApiError, quoted


def find_model(name: str, caller: Caller) -> ServedModel:
    """By name or alias. A model that the caller may not use looks like one that does not exist."""
    model = _registered(name)
    if model is None or not caller.may_use(model.name):
        message = (
            f"The model {quoted(name)} does not exist, or you may not use it. "
            "`GET /v1/models` lists those that you may, and an admin can add more."
        )
        raise ApiError(404, "model_not_found", message, "model")
    return model


def _registered(name: str) -> ServedModel | None:
    try:
        validate_name(name[: NAME_LENGTH + 1])  # The database may refuse what could not be a name.
    except ValidationError:
        return None
    for lookup in ("name", "aliases__name"):
        for model in ServedModel.objects.filter(**{lookup: name[: NAME_LENGTH + 1]}):
            return model
    return None
