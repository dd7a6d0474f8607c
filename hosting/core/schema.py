"""Reads a database that an older release still runs on, without migrating it.

Temporary views, which only this connection sees, stand in front of the tables that lack something. A missing
column reads as its default and a missing table as empty, just as they would after the migration. So code that
only reads needs no case for an older schema.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Field


def count_pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def as_if_migrated() -> Iterator[None]:
    views = dict(_missing_views())
    with connection.cursor() as cursor:
        for name, query in views.items():
            cursor.execute(f"CREATE TEMPORARY VIEW {name} AS {query}")
    try:
        yield
    finally:
        if views:
            connection.close()  # They go with it.


def _missing_views() -> Iterator[tuple[str, str]]:
    tables = connection.introspection.table_names()
    for model in apps.get_models(include_auto_created=True):
        table = model._meta.db_table
        present = _columns(table) if table in tables else set()
        added = [_filler(field) for field in model._meta.concrete_fields if field.column not in present]
        if added and not model._meta.proxy:
            name, fillers = connection.ops.quote_name(table), ", ".join(added)
            # PostgreSQL binds a view's names as it is made, and SQLite each time that it is read.
            source = f"main.{name}" if connection.vendor == "sqlite" else name
            yield name, f"SELECT *, {fillers} FROM {source}" if present else f"SELECT {fillers} LIMIT 0"


def _columns(table: str) -> set[str]:
    with connection.cursor() as cursor:
        return {column.name for column in connection.introspection.get_table_description(cursor, table)}


def _filler(field: "Field[Any, Any]") -> str:
    """The column, with the value that a migration would give to existing rows."""
    editor: Any = connection.schema_editor()
    sql, values = (
        editor.db_default_sql(field) if field.has_db_default() else ("%s", [editor.effective_default(field)])
    )
    value = sql % tuple(map(editor.quote_value, values)) if values else sql
    if connection.vendor == "postgresql":  # It would take NULL or a quoted value for text.
        value = f"CAST({value} AS {field.cast_db_type(connection)})"
    return f"{value} AS {connection.ops.quote_name(str(field.column))}"
