"""Reads and writes model rows with plain SQL, for the few statements that every request runs.

The ORM builds a query's text anew each time, which takes about ten times as long as the database takes to
answer it. Here the caller writes the text once. The columns and the conversions of values still come from the
model, so a new field needs no change. No method of the model and no signal runs. Everything else should use
the ORM.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import Field, Model
from django.db.models.base import ModelState

RowT = TypeVar("RowT", bound=Model)

# Drivers take these fields' values as they are.
_PLAIN = (models.CharField, models.IntegerField, models.FloatField, models.BooleanField, models.ForeignKey)


def fetch(statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(statement, values)
        return list(cursor.fetchall())


class Table(Generic[RowT]):
    def __init__(self, model: type[RowT], alias: str = "") -> None:
        """A query that selects `columns` must give the table this alias."""
        self._model = model
        self._name = model._meta.db_table
        self._fields: dict[str, Field[Any, Any]] = {
            each.attname: each for each in model._meta.concrete_fields
        }
        names, marks = ", ".join(f'"{name}"' for name in self._fields), ", ".join(["%s"] * len(self._fields))
        self._insertion = f"INSERT INTO {self._name} ({names}) VALUES ({marks})"
        self._converted = {name for name, field in self._fields.items() if not isinstance(field, _PLAIN)}
        self.columns = ", ".join(f'{alias}."{name}"' for name in self._fields)

    def take(self, values: list[Any]) -> RowT | None:
        """Removes this table's `columns` from the front of a result. None if an outer join found no row."""
        own, values[: len(self._fields)] = values[: len(self._fields)], []
        if own.count(None) == len(own):
            return None
        connection = connections[DEFAULT_DB_ALIAS]
        for index, column, convert in self._converters:
            if own[index] is not None:
                own[index] = convert(own[index], column, connection)
        # As unpickling does. A model's `__init__` would take longer than the query did.
        row = self._model.__new__(self._model)
        vars(row).update(zip(self._fields, own, strict=True), _state=ModelState())
        row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
        return row

    def insert(self, *rows: RowT) -> None:
        """The rows must have their primary keys already."""
        self._write(self._insertion, rows, [*self._fields])
        for row in rows:
            row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS

    def update(self, rows: Iterable[RowT], names: Sequence[str]) -> None:
        changes = ", ".join(f'"{name}" = %s' for name in names)
        self._write(f"UPDATE {self._name} SET {changes} WHERE id = %s", rows, [*names, "id"])

    def increase(self, amounts: Mapping[str, float], **where: Any) -> bool:
        """Adds to the columns of one row that has these values, and says whether there was one."""
        sums = ", ".join(f'"{name}" = "{name}" + %s' for name in amounts)
        tests = (f'"{name}" IS NULL' if value is None else f'"{name}" = %s' for name, value in where.items())
        row = f"SELECT id FROM {self._name} WHERE {' AND '.join(tests)} LIMIT 1"
        values = [*amounts.values(), *(value for value in where.values() if value is not None)]
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute(f"UPDATE {self._name} SET {sums} WHERE id = ({row})", values)
            return bool(cursor.rowcount)

    def _write(self, statement: str, rows: Iterable[RowT], names: Sequence[str]) -> None:
        connection = connections[DEFAULT_DB_ALIAS]
        values = [list(each) for each in map(attrgetter(*names), rows)]
        for name in self._converted.intersection(names):
            field, index = self._fields[name], names.index(name)
            for each in values:
                each[index] = field.get_db_prep_save(each[index], connection)
        with connection.cursor() as cursor:
            cursor.executemany(statement, values)

    @cached_property
    def _converters(self) -> list[tuple[int, Any, Any]]:
        """These parse what a database returns as text or numbers, such as JSON and SQLite's times."""
        connection: Any = connections[DEFAULT_DB_ALIAS]
        columns = (field.get_col(self._name) for field in self._fields.values())
        return [
            (index, column, convert)
            for index, column in enumerate(columns)
            for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        ]
