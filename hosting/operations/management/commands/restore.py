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
from hosting.core.environment import gateway_settings
from hosting.operations.backup import restoring, summary

UNDONE = (
    "Warning: API keys revoked since then work again, and so do old passwords and users who were "
    "deactivated or deleted since. Check `russet keys list` and `russet users list` before serving."
)
OTHER_KEY = (
    "Warning: RUSSET_SECRET_KEY is not the backup's key, so its sessions, browser tokens and password links "
    "will not work. To keep them, set it on every gateway to what {path} holds."
)


class Command(RussetCommand):
    help = (
        "Load a file of `russet backup` into an empty installation, on SQLite or PostgreSQL, and migrate it. "
        "Do so before the first `russet serve`."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="the backup, or - for standard input")

    def prepare_database(self, options: dict[str, Any]) -> None:
        """Restoring makes the tables itself."""

    def handle(self, file: str, **options: Any) -> None:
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
        self.stderr.write(UNDONE)
        if gateway_settings.secret_key and gateway_settings.secret_key != header.secret_key:
            self.stderr.write(OTHER_KEY.format(path=settings.HOME / "secret_key"))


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
