"""Finds the model that a client names."""

from typing import NamedTuple

from django.core.exceptions import ValidationError

from hosting.accounts.callers import Caller
from hosting.catalog.models import NAME_LENGTH, ServedModel, validate_name
from hosting.core.errors import ApiError, quoted
from hosting.core.sql import Table, fetch

_MODELS = Table(ServedModel, "m")
# There is a row for each drained worker. So a drain holds from the next request on, with no query of its own.
_QUERY = f"""
    SELECT {_MODELS.columns}, w.name
    FROM catalog_servedmodel AS m LEFT JOIN workers_worker AS w ON w.drained_at IS NOT NULL
    WHERE m.id = COALESCE(
        (SELECT id FROM catalog_servedmodel WHERE name = %s),
        (SELECT model_id FROM catalog_alias WHERE name = %s)
    )
"""


class Found(NamedTuple):
    model: ServedModel
    drained_workers: frozenset[str]


def find_model(name: str, caller: Caller) -> Found:
    """By name or alias. A model that the caller may not use looks like one that does not exist."""
    rows = fetch(_QUERY, [name, name]) if _could_be_a_name(name) else []
    model = _MODELS.take(list(rows[0])) if rows else None
    if model is None or not caller.may_use(model.name):
        message = (
            f"The model {quoted(name)} does not exist, or you may not use it. "
            "`GET /v1/models` lists those that you may, and an admin can add more."
        )
        raise ApiError(404, "model_not_found", message, "model")
    return Found(model, frozenset(row[-1] for row in rows if row[-1] is not None))


def text_models(caller: Caller) -> list[str]:
    """The names of those that the caller may ask for a reply."""
    names = (model.name for model in ServedModel.objects.all() if model.generates)
    return list(filter(caller.may_use, names))


def _could_be_a_name(text: str) -> bool:
    """The database may refuse other text, such as a NUL."""
    try:
        validate_name(text[:NAME_LENGTH])
    except ValidationError:
        return False
    return len(text) <= NAME_LENGTH
