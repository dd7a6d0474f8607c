"""Writes the database as it is at one moment, while gateways go on writing to it. Nothing is migrated."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from django.db import connection, transaction
from django.utils import timezone

from hosting.operations.backup import LEFT_OUT, archive, migrations, tables
from inference.version import VERSION


def save(file: IO[bytes]) -> Counter[str]:
    """Returns the number of rows of each table."""
    counts: Counter[str] = Counter()

    def content(models: migrations.Models) -> Iterator[archive.Table | archive.RowValues]:
        for name, model in models.items():
            yield tables.describe(model)
            for row in () if name in LEFT_OUT else tables.read_rows(model):
                counts[name] += 1
                yield row

    with _snapshot():
        header = archive.Header(VERSION, timezone.now(), migrations.applied())
        models = migrations.models_after(header.migrations, "The database")
        tables.lock(models.values(), "ACCESS SHARE")  # This holds up migrations, and nothing else.
        archive.write(file, header, content(models))
    return counts


@contextmanager
def new_private_file(path: Path) -> Iterator[IO[bytes]]:
    """It gets its name only once it is whole and on the disk, and never takes the place of another."""
    if os.path.lexists(path):
        raise FileExistsError
    descriptor, draft = tempfile.mkstemp(prefix="russet-", suffix=".partial", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        path.touch(mode=0o600, exist_ok=False)  # Not a hard link, which many external disks lack.
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def _snapshot() -> Iterator[None]:
    if connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield
    else:
        with connection.cursor() as cursor:
            cursor.execute("BEGIN DEFERRED")  # `atomic` would take the write lock, and stop every request.
        try:
            yield
        finally:
            connection.rollback()
