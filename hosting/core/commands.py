"""The base of Russet's own commands, each of which works on a new data folder and beside a running server.

A command migrates the database before it runs. Migrating is one-way, so a command that only reads migrates a
new database and no other. On an older one it stops, and says what to do. On a newer one every
command stops.
"""

import argparse
import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from hosting.core.database_space import keep_spare
from hosting.core.errors import DATABASE_AWAY
from hosting.core.releases import refuse_newer_database
from hosting.core.sql import fetch
from inference.checkpoints import SourceError

_POSTGRES_LOCK = int.from_bytes(b"russet")
HOW_TO_MIGRATE = (
    "Stop any gateway of the older release, save the data with `russet backup FILE`, and then run "
    "`russet manage migrate`. `russet serve` migrates it too."
)


class RussetCommand(BaseCommand):
    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def only_reads(self, options: dict[str, Any]) -> bool:
        return options.get("action") == "list"

    def prepare_database(self, options: dict[str, Any]) -> None:
        _migrate(only_if_new=self.only_reads(options))

    def execute(self, *args: Any, **options: Any) -> None:
        try:
            self.prepare_database(options)
            super().execute(*args, **options)
        except SourceError as error:
            raise CommandError(error) from None
        except ValidationError as error:
            raise CommandError(
                " ".join(f"{field}: {texts[0]}" for field, texts in error.message_dict.items())
            ) from None
        except DATABASE_AWAY as error:
            reason = str(error).partition("\n")[0]
            raise CommandError(f"Cannot use the database ({reason}). Run `russet doctor`.") from None

    def write_table(self, rows: Sequence[Sequence[object]]) -> None:
        """The first row is the heading."""
        texts = [[_printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        for row in texts:
            self.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())


def add_actions(parser: CommandParser) -> "argparse._SubParsersAction[Any]":
    return parser.add_subparsers(dest="action", metavar="ACTION", required=True)


def positive_number(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**31 - 1}")
    return int(text)


@contextmanager
def setup_lock() -> Iterator[None]:
    """Held while changing what commands that start together, on any machine, must not both change."""
    if connection.vendor == "postgresql":
        fetch("SELECT pg_advisory_lock(%s)", [_POSTGRES_LOCK])
        try:
            yield
        finally:
            fetch("SELECT pg_advisory_unlock(%s)", [_POSTGRES_LOCK])
    else:
        with (settings.HOME / "setup.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def count_pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def is_new_database() -> bool:
    return not MigrationRecorder(connection).applied_migrations()


def _migrate(*, only_if_new: bool) -> None:
    keep_spare()
    with setup_lock():
        refuse_newer_database()
        if connection.vendor == "sqlite" and not connection.in_atomic_block:
            fetch("PRAGMA journal_mode=WAL")  # Readers then never hold up a writer.
        if count_pending_migrations():
            if only_if_new and not is_new_database():
                raise CommandError(f"The database is from an older release of Russet. {HOW_TO_MIGRATE}")
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def _printable(cell: object) -> str:
    """Users name their own keys, and must not be able to drive an admin's terminal."""
    text = "-" if cell in (None, "") else str(cell)
    return text if text.isprintable() else repr(text)
