"""What happens when a database and the code are of different releases.

Migrating is one-way, so SQLite is copied first. Code never serves from a database that is newer than itself,
since it would ignore the limits that it does not know. It stops, and names the way back.
"""

import logging
import shlex
import sqlite3
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from hosting.core.home import private_file
from hosting.core.sql import fetch
from inference.version import VERSION

logger = logging.getLogger(__name__)

SNAPSHOT_DAYS = 14  # They hold conversations, which must not outlive their retention by much.
APPLIED = "SELECT app, name FROM django_migrations"


def why_too_new() -> str | None:
    unknown = MigrationRecorder(connection).applied_migrations().keys() - _known_migrations()
    if not unknown:
        return None
    return (
        f"The database is from a newer release than this one ({VERSION}), which lacks its migration "
        f"{'.'.join(min(unknown))}. Upgrade Russet again. Or go back, and lose what has changed since the "
        f"upgrade: {_way_back()}"
    )


def refuse_newer_database() -> None:
    if reason := why_too_new():
        raise CommandError(reason)


def before_migrating(plan: list[Any], **_: object) -> None:
    """Django calls it, so it holds for `russet manage migrate` too."""
    refuse_newer_database()
    applied = len(MigrationRecorder(connection).applied_migrations())
    if plan and applied and connection.vendor == "sqlite":
        # The count is in the name so that a second try, after one that got halfway, keeps the first's copy.
        _take_snapshot(_snapshot_folder() / f"{timezone.localdate()}-{applied}-migrations.sqlite3")


def snapshots() -> list[Path]:
    """The newest first."""
    return sorted(_snapshot_folder().glob("*"), key=lambda path: path.stat().st_mtime, reverse=True)


def expire_snapshots(**_: object) -> None:
    for path in snapshots():
        if time.time() - path.stat().st_mtime > SNAPSHOT_DAYS * 86_400:
            path.unlink()


def _take_snapshot(path: Path) -> None:
    draft = path.with_suffix(".partial")
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        draft.unlink(missing_ok=True)
        fetch("VACUUM INTO %s", [str(private_file(draft))])
        draft.replace(path)
    except (OSError, DatabaseError) as error:
        with suppress(OSError):
            draft.unlink()
        raise CommandError(
            f"Nothing was migrated, because the database cannot be copied to {path} first ({error}). "
            "Make room there for a file of its size."
        ) from None
    logger.info("Migrating. The database as it was is in %s for %d days.", path, SNAPSHOT_DAYS)


def _way_back() -> str:
    if connection.vendor == "sqlite" and (snapshot := next(filter(_is_usable, snapshots()), None)):
        database = shlex.quote(str(connection.settings_dict["NAME"]))
        command = f"rm -f {database}-wal {database}-shm && cp {shlex.quote(str(snapshot))} {database}"
        return f"stop every gateway, and run `{command}`."
    return "load a backup from before it into a new database, with `russet restore FILE`."


def _is_usable(snapshot: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(snapshot)) as copy:
        return snapshot.suffix == ".sqlite3" and set(copy.execute(APPLIED)) <= _known_migrations()
    return False


def _snapshot_folder() -> Path:
    return Path(settings.HOME, "snapshots")


@cache
def _known_migrations() -> frozenset[tuple[str, str]]:
    """As of the first call, since an upgrade may replace the files under a running gateway."""
    return frozenset(MigrationLoader(None, replace_migrations=False).graph.nodes)
