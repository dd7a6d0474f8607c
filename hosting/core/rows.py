"""For rules that judge only what has changed, so that a row saved under looser rules can still be edited."""

from typing import Any

from django.db import connection
from django.db.models import Model

from hosting.core.sql import fetch

_EDIT_LOCK = int.from_bytes(b"edits")


def saved_value(row: Model, field: str) -> Any:
    """What the database holds for a field, or None if the row is new."""
    if row.pk is None:
        return None
    return type(row)._default_manager.filter(pk=row.pk).values_list(field, flat=True).first()


def is_changed(row: Model, field: str) -> bool:
    return bool(getattr(row, field) != saved_value(row, field))


def lock_edits() -> None:
    """For a rule about several rows: others who call this wait until the transaction ends.

    On SQLite the transaction is itself the lock.
    """
    if connection.vendor == "postgresql":
        fetch("SELECT pg_advisory_xact_lock(%s)", [_EDIT_LOCK])
