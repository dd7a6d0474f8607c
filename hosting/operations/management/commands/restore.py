import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import DatabaseError

from hosting.core.commands import RussetCommand
from hosting.operations import hold
from hosting.operations.backup import restoring, summary

HELD = """\
Nobody has access yet, because keys, passwords, people and workers that were ended since then are back.
Look through `russet keys list`, `russet users list` and `russet workers list`, end those again, and run:

  russet restore --release

A backup has no secret key. Unless this installation has the old one, invite each worker again. Keys of
people who use single sign-on then stop until they next sign in."""


class Command(RussetCommand):
    help = (
        "Load a file of `russet backup` into an empty installation, on SQLite or PostgreSQL, and migrate it. "
        "Do so before the first `russet serve`. Nobody has access until you release it."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", nargs="?", help="the backup, or - for standard input")
        parser.add_argument(
            "--release",
            action="store_true",
            help="let people and workers in: after a restore, or with FILE if nothing has changed since it",
        )

    def prepare_database(self, options: dict[str, Any]) -> None:
        if not options["file"]:  # Restoring makes the tables itself.
            super().prepare_database(options)

    def handle(self, file: str | None, release: bool, **options: Any) -> None:
        if not (file or release):
            raise CommandError("Name the backup's file, or give --release to let people in after a restore.")
        if file:
            self._restore(file)
        if not release:
            self.stdout.write(HELD)
        else:
            self.stdout.write("Access is released." if hold.release() else "Access was not being held.")

    def _restore(self, file: str) -> None:
        path = Path(file).expanduser().absolute()
        name = "standard input" if file == "-" else str(path)
        try:
            with (
                nullcontext(sys.stdin.buffer) if file == "-" else path.open("rb") as given,
                _seekable(given) as backup,
            ):
                header, counts = restoring.restore(backup, name)
        except CommandError as error:
            raise CommandError(f"Nothing was restored from {name}. {error}") from None
        except OSError as error:
            raise CommandError(f"Nothing was restored from {name} ({error}).") from None
        except DatabaseError as error:
            reason = str(error).partition("\n")[0]
            raise CommandError(
                f"Nothing was restored from {name}. Cannot use the database ({reason}). Run `russet doctor`."
            ) from None
        self.stdout.write(f"Restored {summary(counts)}, as they were at {restoring.moment(header)}.")


@contextmanager
def _seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A backup is read twice, first to check it, so one from a pipe waits on the disk."""
    if file.seekable():
        yield file
    else:
        with tempfile.TemporaryFile(dir=settings.HOME) as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy
