import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import DatabaseError, connection

from hosting.audit.models import Entry
from hosting.core.commands import RussetCommand
from hosting.operations.backup import saving, summary


class Command(RussetCommand):
    help = (
        "Write the database, without its sessions, to a new file that only you can read. "
        "The server may be running, and nothing is migrated."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "file", metavar="FILE", help="one that does not exist yet, or - for standard output"
        )

    def prepare_database(self, options: dict[str, Any]) -> None:
        """It is saved as it is, of whatever release."""

    def handle(self, file: str, **options: Any) -> None:
        is_piped = file == "-"
        if is_piped and sys.stdout.isatty():
            raise CommandError("A backup is not for a terminal. Name a file, or redirect the output.")
        path = Path(file).expanduser().absolute()
        name = "standard output" if is_piped else str(path)
        try:
            with nullcontext(sys.stdout.buffer) if is_piped else saving.new_private_file(path) as output:
                counts = saving.save(output)
                output.flush()
        except FileExistsError:
            raise CommandError(f"{name} exists, and a backup overwrites nothing. Name a new file.") from None
        except OSError as error:
            raise CommandError(f"Cannot write {name} ({error.strerror}). No backup was made.") from None
        except DatabaseError as error:
            reason = str(error).partition("\n")[0]
            raise CommandError(f"Cannot read the database ({reason}). Run `russet doctor`.") from None
        (self.stderr if is_piped else self.stdout).write(
            f"Saved {summary(counts)} to {name}. It holds stored conversations, unencrypted, so keep it "
            "private. It does not hold the secret key."
        )
        if not counts["accounts_user"]:
            self.stderr.write(
                "Warning: it has no users. Are RUSSET_HOME and RUSSET_DATABASE_URL the server's?"
            )
        self._log(name, summary(counts))

    def _log(self, name: str, content: str) -> None:
        """The backup stands without its entry: a full disk, or an upgrade, is when it is needed most."""
        try:
            if Entry._meta.db_table in connection.introspection.table_names():
                Entry.objects.record("backup", "backup", name, note=f"{content}.")
            else:
                self.stderr.write("This database has no audit log yet, so the backup is not noted there.")
        except DatabaseError as error:
            reason = str(error).partition("\n")[0]
            self.stderr.write(
                f"Warning: the backup is whole, but the audit log could not note it ({reason})."
            )
