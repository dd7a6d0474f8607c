"""One table's rows and its counter of ids, out of either database and into either.

JSON travels as its text, which keeps a JSON null apart from SQL's, and every digit of a number.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import connection
from django.db.models import BinaryField, Field, JSONField, Model, QuerySet, TextField, Value
from django.db.models.functions import Cast

from hosting.accounts.models.caches import CacheSecretField
from hosting.operations.backup.archive import RowValues, Table

ROWS_AT_ONCE = 200
BINARY_ROWS_AT_ONCE = 4  # One may be as large as a request's body.


def fields_of(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {str(field.column): field for field in model._meta.local_concrete_fields if not field.generated}


def describe(model: type[Model]) -> Table:
    return Table(model._meta.db_table, list(fields_of(model)), _last_id(model))


def read_rows(model: type[Model]) -> Iterator[RowValues]:
    fields = fields_of(model).values()
    columns = map(_selected, fields)
    is_large = any(isinstance(field, BinaryField) and not field.max_length for field in fields)
    at_once = BINARY_ROWS_AT_ONCE if is_large else ROWS_AT_ONCE
    for row in QuerySet(model).order_by().values_list(*columns).iterator(at_once):
        # JSON has no number for infinity.
        yield [repr(x) if isinstance(x, float) and not math.isfinite(x) else x for x in row]


def insert_rows(model: type[Model], columns: Sequence[str], rows: Sequence[RowValues]) -> None:
    """By SQL, since saving a model would put the present time into some fields."""
    fields = [*map(fields_of(model).__getitem__, columns)]
    names, marks = ", ".join(map(connection.ops.quote_name, columns)), ", ".join(["%s"] * len(columns))
    with connection.cursor() as cursor:
        values = [[_stored(field, x) for field, x in zip(fields, row, strict=True)] for row in rows]
        cursor.executemany(f"INSERT INTO {_quoted(model)} ({names}) VALUES ({marks})", values)


def advance_ids(model: type[Model], last_id: int | None) -> None:
    """No id is given out twice, since rows such as the audit log's go on naming what has been deleted."""
    if not (last_id and model._meta.auto_field):
        return
    last_id = max(last_id, _last_id(model) or 0)
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
            cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [model._meta.db_table, last_id])
        else:
            query = "SELECT setval(pg_get_serial_sequence(%s, %s), %s)"
            cursor.execute(query, [_quoted(model), model._meta.auto_field.column, last_id])


def lock(models: Iterable[type[Model]], mode: str) -> None:
    """SQLite's transactions cover the whole database already."""
    if connection.vendor == "postgresql" and (names := ", ".join(map(_quoted, models))):
        with connection.cursor() as cursor:
            cursor.execute(f"LOCK TABLE {names} IN {mode} MODE")


def _last_id(model: type[Model]) -> int | None:
    if not (field := model._meta.auto_field):
        return None
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
        else:  # A row that was given its id leaves the sequence behind.
            counter = "pg_sequence_last_value(pg_get_serial_sequence(%s, %s))"
            highest = f"max({connection.ops.quote_name(str(field.column))})"
            query = f"SELECT greatest({counter}, {highest}) FROM {_quoted(model)}"
            cursor.execute(query, [_quoted(model), field.column])
        last_id: int | None = cursor.fetchone()[0]
    return last_id


def _selected(field: "Field[Any, Any]") -> Any:
    if isinstance(field, CacheSecretField):
        return Value("")  # A copy would let workers' files be read after their user has been erased.
    return Cast(field.attname, TextField()) if isinstance(field, JSONField) else field.attname


def _stored(field: "Field[Any, Any]", value: Any) -> Any:
    if value is None or isinstance(field, JSONField):
        return value
    return field.get_db_prep_save(field.to_python(value), connection)


def _quoted(model: type[Model]) -> str:
    return connection.ops.quote_name(model._meta.db_table)
