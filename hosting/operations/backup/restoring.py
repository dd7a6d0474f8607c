"""Fills an empty installation from a backup.

The tables are made as they were when the backup was taken, filled, and then migrated like any older database.
All of that is one transaction, so however it fails, the installation is still empty.
"""

from collections import Counter
from collections.abc import Iterable
from typing import IO

from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import DataError, IntegrityError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model, QuerySet
from django.utils import timezone

from hosting.audit.models import Entry
from hosting.core.commands import setup_lock
from hosting.core.sql import fetch
from hosting.operations.backup import LEFT_OUT, archive, migrations, tables
from hosting.operations.models import Hold

# Migrating fills these, so they are no sign of use.
MADE_BY_MIGRATING = {"django_content_type", "auth_permission"}
UNFIT = (DataError, IntegrityError, ValidationError, TypeError, ValueError)


def restore(file: IO[bytes], name: str) -> tuple[archive.Header, Counter[str]]:
    """Returns what the backup says of itself, and the number of rows of each table."""
    header, batches = archive.read(file)
    models = migrations.models_after(header.migrations, f"The backup, made by Russet {header.release},")
    _refuse_if_used(_present_models())  # Before any lock, which would stall a live service.
    if connection.vendor == "sqlite":  # So that it can give space back. No transaction may switch this on.
        fetch("PRAGMA auto_vacuum = INCREMENTAL")
        fetch("VACUUM")
    # SQLite alters tables only with its checks of foreign keys off, which it cannot switch in a transaction.
    with setup_lock(), connection.constraint_checks_disabled(), transaction.atomic():
        _drop_empty_tables()
        migrations.apply(header.migrations)
        last_ids, counts = _load(models, batches)
        _advance_ids(models, last_ids)
        migrations.apply()
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)  # For new permissions.
        # Again, since SQLite forgets a table's counter when a migration alters it.
        _advance_ids(_present_models(), last_ids)
        Entry.objects.record("restore", "backup", name, note=f"Taken at {moment(header)}.")
        Hold.objects.create(backup_taken_at=header.taken_at)
    return header, counts


def moment(header: archive.Header) -> str:
    return f"{timezone.localtime(header.taken_at):%Y-%m-%d %H:%M:%S %Z}"


def _present_models() -> migrations.Models:
    return migrations.models_after(migrations.applied(), "The database")


def _drop_empty_tables() -> None:
    """Any command may have migrated a new installation, to a later state than the backup's."""
    models = _present_models()
    tables.lock(models.values(), "ACCESS EXCLUSIVE")
    _refuse_if_used(models)
    if models:
        with connection.schema_editor() as editor:
            for name in models:
                editor.execute(editor.sql_delete_table % {"table": editor.quote_name(name)})
        MigrationRecorder(connection).flush()


def _refuse_if_used(models: migrations.Models) -> None:
    used = [
        name for name, model in models.items() if name not in MADE_BY_MIGRATING and QuerySet(model).exists()
    ]
    if used:
        raise CommandError(
            f"This installation is not empty: it has rows in {', '.join(sorted(used))}. Point RUSSET_HOME at "
            "a new folder, or RUSSET_DATABASE_URL at a new database, and restore before `russet serve`."
        )


def _load(
    models: migrations.Models, batches: Iterable[tuple[archive.Table, list[archive.RowValues]]]
) -> tuple[dict[str, int | None], Counter[str]]:
    last_ids: dict[str, int | None] = {}
    counts: Counter[str] = Counter()
    for table, rows in batches:
        if table.name not in models or set(table.columns) != set(tables.fields_of(models[table.name])):
            raise archive.damaged(f"its table {table.name!r} is not as its migrations make it")
        last_ids[table.name] = table.last_id
        if table.name not in LEFT_OUT:
            _insert(models[table.name], table, rows)
            counts[table.name] += len(rows)
    if missing := models.keys() - last_ids.keys():
        raise archive.damaged(f"it lacks {', '.join(sorted(missing))}")
    try:
        connection.check_constraints()
    except IntegrityError as error:
        raise archive.damaged(" ".join(str(error).split())) from None
    return last_ids, counts


def _insert(model: type[Model], table: archive.Table, rows: list[archive.RowValues]) -> None:
    """SQLite holds values that PostgreSQL refuses, such as overlong text. Halving finds the row to name."""
    try:
        with transaction.atomic():
            tables.insert_rows(model, table.columns, rows)
    except UNFIT as error:
        if len(rows) > 1:
            _insert(model, table, rows[: len(rows) // 2])
            _insert(model, table, rows[len(rows) // 2 :])
            return
        row = dict(zip(table.columns, rows[0], strict=False))
        key = ", ".join(f"{field.column} {row.get(str(field.column))!r}" for field in model._meta.pk_fields)
        reason = str(error).partition("\n")[0]
        raise CommandError(
            f"{connection.display_name} cannot take the row of {table.name} with {key} ({reason}). "
            "Correct or delete it where the backup was taken, and take another."
        ) from None


def _advance_ids(models: migrations.Models, last_ids: dict[str, int | None]) -> None:
    for name, model in models.items():
        tables.advance_ids(model, last_ids.get(name))
