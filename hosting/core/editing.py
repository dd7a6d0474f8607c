"""Changes a row from plain values, as JSON, TOML and commands give them.

This checks only names and types, which a form does for a page. Every other rule is the model's own.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import models, transaction

from hosting.core.errors import quoted
from hosting.core.rows import lock_edits

Values = Mapping[str, Any]

_TYPES: dict[type, Any] = {
    models.BooleanField: bool,
    models.IntegerField: int,
    models.FloatField: float,
    models.DateTimeField: datetime,
    models.JSONField: list[str],
}
_WORDS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text, in quotes",
    datetime: "a date and time",
    list[str]: 'a list of names, such as ["one", "two"]',
    dict: "a table of fields",
}


def field_of(model: type[models.Model], name: str) -> "models.Field[Any, Any]":
    return next(field for field in model._meta.concrete_fields if field.name == name)


def type_of(field: "models.Field[Any, Any]") -> Any:
    return next((kind for base, kind in _TYPES.items() if isinstance(field, base)), str)


def values_of(row: models.Model, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def defaults_of(model: type[models.Model], names: Iterable[str]) -> dict[str, Any]:
    return {name: field_of(model, name).get_default() for name in names}


def check_names(values: Values, known: Collection[str]) -> None:
    errors = {}
    for name in values:
        if name not in known:
            close = get_close_matches(name[:100].lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
            errors[name[:100]] = f"This key is unknown. {hint}"
    if errors:
        raise ValidationError(errors)


def typed(place: str, value: Any, kind: Any) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():  # Such as 1e6.
        value = int(value)
    try:
        converted = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        converted = None
    if converted is None or (kind is float and not math.isfinite(converted)):
        given = quoted(value) if isinstance(value, str) else json.dumps(value, default=str)[:80]
        raise ValidationError({place: f"Expected {_WORDS[kind]}, but got {given}."})
    if kind in (str, list[str]) and "\0" in "".join(converted):
        raise ValidationError({place: "It holds a NUL character. Remove that."})
    return converted


def assign(row: models.Model, values: Values, known: Collection[str]) -> None:
    """None stands for a field's default."""
    check_names(values, known)
    fields = {}
    errors: dict[str, list[str]] = {}
    for name, value in values.items():
        try:
            fields[name] = _read(field_of(type(row), name), value)
        except ValidationError as error:
            errors |= error.message_dict
    if errors:
        raise ValidationError(errors)
    if hasattr(row, "assign"):  # It has rules about what is stated together.
        row.assign(**fields)
        return
    for name, value in fields.items():
        setattr(row, name, value)


def edit(row: models.Model, values: Values, known: Collection[str], **related: Any) -> None:
    """Validates and saves. Only what has changed is written, so that nobody else's work is undone.

    `related` holds the rows to point to, which the caller has found.
    """
    columns = [field.attname for field in row._meta.concrete_fields]
    before = values_of(row, columns)
    assign(row, values, known)
    for name, target in related.items():
        setattr(row, name, target)
    if not row._state.adding and values_of(row, columns) == before:
        return
    with transaction.atomic():
        lock_edits()
        row.full_clean(exclude=["password"])
        changed = [name for name in columns if getattr(row, name) != before[name]]
        row.save(update_fields=None if row._state.adding else changed)


@contextmanager
def errors_under(place: str) -> Iterator[None]:
    """Gives errors their place within something larger, such as `teams.research.token_budget`."""
    try:
        yield
    except ValidationError as error:
        if not hasattr(error, "error_dict"):
            raise ValidationError({place: error.messages}) from None
        raise ValidationError({f"{place}.{at}": texts for at, texts in error.message_dict.items()}) from None


def _read(field: "models.Field[Any, Any]", value: Any) -> Any:
    if value is None:
        return field.get_default()
    value = typed(field.name, value, type_of(field))
    if not field.choices or value == "":
        return value
    choices = [choice for choice, _ in field.flatchoices]
    if (chosen := value.strip().lower() if isinstance(value, str) else value) not in choices:
        message = f"{quoted(str(value))} is not a choice. Use one of {', '.join(map(str, choices))}."
        raise ValidationError({field.name: message})
    return chosen
