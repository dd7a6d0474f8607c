"""Keeps the database's disk usable: files leave a reserve, deleting always works, and space comes back.

- Deleting rows is a write, so it too needs room. A spare file holds that room, and is given up when the disk
  is full.
- Deleted pages go back to the disk a few at a time, so that admission never waits long for the lock.

A PostgreSQL server does not tell of its disk. The reserve is then kept on the data folder's, which is the
same one if both are on one machine.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.db import OperationalError, connection

from hosting.core.sql import fetch

MIB = 2**20
SPARE_BYTES = 8 * MIB
# Files leave this share of the disk free, within these bounds.
RESERVE_SHARE = 0.05
LEAST_RESERVE_BYTES, MOST_RESERVE_BYTES = 2 * SPARE_BYTES, 2048 * MIB
PAGES_AT_ONCE = 512


def _folder() -> Path | None:
    if connection.vendor != "sqlite" or connection.is_in_memory_db():  # type: ignore[attr-defined]
        return None
    return Path(connection.settings_dict["NAME"]).parent


def has_room(size: int = 0, *, share_of_reserve: float = 1) -> bool:
    """Whether that many more bytes would leave the reserve free, or that share of it."""
    if not (folder := settings.HOME if connection.vendor == "postgresql" else _folder()):
        return True
    disk = shutil.disk_usage(folder)
    reserve = min(max(RESERVE_SHARE * disk.total, LEAST_RESERVE_BYTES), MOST_RESERVE_BYTES)
    return disk.free - size >= share_of_reserve * reserve


def keep_spare() -> None:
    """Sets the spare room aside while there is plenty, and gives it up when there is next to none."""
    if not (folder := _folder()):
        return
    spare = folder / "spare-space"
    with contextlib.suppress(OSError):  # If the folder cannot be written, the database will say so.
        if shutil.disk_usage(folder).free < SPARE_BYTES / 2:
            spare.unlink(missing_ok=True)
        elif not spare.exists() and has_room(SPARE_BYTES):
            spare.touch(0o600)
            spare.write_bytes(os.urandom(SPARE_BYTES))  # A disk may compress zeros.


def reuse_space(table: str) -> None:
    """After deleting. By itself PostgreSQL would wait until a fifth of the table had gone."""
    is_short = connection.vendor == "postgresql" and not has_room(share_of_reserve=2)
    if is_short and not connection.in_atomic_block:
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM (SKIP_LOCKED) {table}")


@contextlib.contextmanager
def deleting() -> Iterator[None]:
    """For deleting much, also from a full disk. The space has come back when the block ends."""
    if not _folder() or connection.in_atomic_block:
        yield
        return
    keep_spare()
    ((secure_delete,),) = fetch("PRAGMA secure_delete")
    # Overwriting each deleted page would need as much room again. They all leave the file at the end.
    fetch("PRAGMA secure_delete = FAST")
    try:
        _checkpoint()
        yield
    finally:
        fetch(f"PRAGMA secure_delete = {('OFF', 'ON', 'FAST')[secure_delete]}")
    for _ in range(0, fetch("PRAGMA freelist_count")[0][0], PAGES_AT_ONCE):
        with connection.wrap_database_errors:  # Only a script runs this to its end.
            connection.connection.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
        _checkpoint()
    keep_spare()


def _checkpoint() -> None:
    """Lets the log be reused and the file shrink. It waits for no reader, since a backup may be one."""
    with contextlib.suppress(OperationalError):  # On a full disk it may have to wait for the next pages.
        fetch("PRAGMA wal_checkpoint(PASSIVE)")
