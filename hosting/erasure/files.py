"""Takes what has been deleted out of the database's files.

Both databases leave a deleted row's bytes in free space, in indexes and in their logs, as they do every older
version of a changed row. Only writing the tables anew is sure to drop them all. Requests wait meanwhile.
"""

import time
from pathlib import Path

from django.db import OperationalError, connection

from hosting.core import releases
from hosting.core.database_faults import free_bytes
from hosting.core.sql import fetch

PATIENCE_SECONDS = 5  # For other transactions. Requests queue behind a lock that is being waited for.
OLDER_TRANSACTIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
    AND pid != pg_backend_pid() AND age(backend_xmin) >= age(%s::xid)
"""
IN_USE = "a backup or another long transaction is still reading it"
LOG_REMAINS = (
    "PostgreSQL's write-ahead log keeps old rows until it is reused, since only a superuser may overwrite it."
)


def wipe() -> str:
    """Returns a sentence on what it has no right to reach, if anything. It raises if it must be run again."""
    for snapshot in releases.snapshots():
        snapshot.unlink(missing_ok=True)
    if connection.vendor == "sqlite":
        _wipe_sqlite()
        return ""
    is_superuser = fetch("SHOW is_superuser") == [("on",)]
    _rewrite_postgresql_tables(drop_statistics=is_superuser)
    if not is_superuser:
        return LOG_REMAINS
    _overwrite_postgresql_log()
    return ""


def _wipe_sqlite() -> None:
    free = free_bytes()
    if free is not None and free < 2 * Path(connection.settings_dict["NAME"]).stat().st_size:
        raise OperationalError("its disk needs room for two more copies of it")
    _run("VACUUM")
    [(is_busy, _, _)] = fetch("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        raise OperationalError(IN_USE)


def _rewrite_postgresql_tables(*, drop_statistics: bool) -> None:
    # A rewrite keeps the deleted rows that an older transaction can still see.
    [(now,)] = fetch("SELECT pg_current_xact_id()::xid::text")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while fetch(OLDER_TRANSACTIONS, [now]):
        if time.monotonic() > deadline:
            raise OperationalError(IN_USE)
        time.sleep(0.05)
    _run(f"SET lock_timeout = '{PATIENCE_SECONDS}s'")
    try:
        for table in map(connection.ops.quote_name, connection.introspection.django_table_names(True)):
            # The planner's statistics quote common values, and ANALYZE leaves those of an empty table.
            if drop_statistics:
                _run("DELETE FROM pg_statistic WHERE starelid = %s::regclass", table)
            _run(f"VACUUM (FULL, ANALYZE) {table}")
        _run("VACUUM FULL pg_statistic")
    finally:
        _run("RESET lock_timeout")


def _overwrite_postgresql_log() -> None:
    """A checkpoint renames old segments for later use, and a switch fills the rest of one with zeros."""
    _run("SELECT pg_switch_wal()")
    _run("CHECKPOINT")
    [(segments,)] = fetch("SELECT count(*) FROM pg_ls_waldir()")
    for _ in range(segments):
        _run("SELECT pg_current_xact_id()")  # A switch does nothing unless something has been written.
        _run("SELECT pg_switch_wal()")
    _run("CHECKPOINT")


def _run(statement: str, *values: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)
