"""Backups: every row of one moment, in a form that belongs to neither SQLite nor PostgreSQL."""

from collections import Counter

from django.template.defaultfilters import pluralize

# Their rows would let a reader act as somebody else, so they are neither saved nor restored.
LEFT_OUT = {"django_session"}

_NAMED = {"accounts_user": "user", "accounts_apikey": "key", "records_request": "record"}


def summary(counts: Counter[str]) -> str:
    """Of the rows in each table, the numbers by which an admin knows the installation."""
    named = ", ".join(f"{counts[table]:,} {word}{pluralize(counts[table])}" for table, word in _NAMED.items())
    return f"{counts.total():,} rows ({named})"
