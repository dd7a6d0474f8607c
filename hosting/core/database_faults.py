"""Tells why the database cannot be used: a full disk needs another remedy than a server that is down."""

import logging
import shutil
import sqlite3
import time
from enum import StrEnum
from pathlib import Path

from django.db import connection

logger = logging.getLogger(__name__)

# With less than this, the next few requests will fill the disk.
LEAST_FREE_BYTES = 2**20
# Longer than a gateway waits between attempts to write.
REMEMBERED_SECONDS = 5


class Fault(StrEnum):
    """Each is the sentence that a client gets."""

    AWAY = "The service cannot reach its database. Try again shortly."
    LOCKED = "The service's database is locked by another program, or stalled. Try again shortly."
    FULL = "The disk that holds the service's database is full. An admin must free some space."
    UNWRITABLE = (
        "The service cannot write to its database. An admin must check whether its disk is full or read-only."
    )


_SQLITE_FAULTS = {
    sqlite3.SQLITE_BUSY: Fault.LOCKED,
    sqlite3.SQLITE_FULL: Fault.FULL,
    sqlite3.SQLITE_IOERR: Fault.UNWRITABLE,  # Also for a quota, or a limit on a file's size.
    sqlite3.SQLITE_READONLY: Fault.UNWRITABLE,
}
_POSTGRES_FAULTS = {"53100": Fault.FULL, "55P03": Fault.LOCKED}

_last_seen: dict[Fault, float] = {}


def fault_of(error: Exception) -> Fault:
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        fault = _SQLITE_FAULTS.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF, Fault.AWAY)
    elif cause is None and connection.vendor == "sqlite":  # No answer in time, and a file cannot be away.
        fault = Fault.LOCKED
    else:
        fault = _POSTGRES_FAULTS.get(getattr(cause, "sqlstate", ""), Fault.AWAY)
    return Fault.FULL if fault != Fault.FULL and _disk_is_full() else fault


def note_fault(error: Exception) -> Fault:
    fault = fault_of(error)
    _last_seen[fault] = time.monotonic()
    return fault


def log_fault(error: Exception) -> Fault:
    fault = note_fault(error)
    logger.warning("%s. (%s)", fault.partition(". ")[0], str(error).partition("\n")[0])
    return fault


def write_fault() -> Fault | None:
    """Why writes fail, if they do. A database on a full disk still answers reads, and some small writes."""
    since = time.monotonic() - REMEMBERED_SECONDS
    lately = (fault for fault in (Fault.FULL, Fault.UNWRITABLE) if _last_seen.get(fault, since) > since)
    return Fault.FULL if _disk_is_full() else next(lately, None)


def free_bytes() -> int | None:
    """On the disk of an SQLite database. None for any other, or if it cannot be told."""
    if connection.vendor != "sqlite":
        return None
    try:
        return shutil.disk_usage(Path(connection.settings_dict["NAME"]).parent).free
    except OSError:
        return None


def _disk_is_full() -> bool:
    return (free := free_bytes()) is not None and free < LEAST_FREE_BYTES
