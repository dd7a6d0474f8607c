from typing import Any

from django.db import migrations


def enable_incremental_vacuum(apps: Any, schema_editor: Any) -> None:
    """SQLite can shrink its file only if it keeps a map of its pages, which takes one rewrite to make."""
    # A restore migrates within one transaction, and has made the map before it began.
    if schema_editor.connection.vendor == "sqlite" and not schema_editor.connection.in_atomic_block:
        schema_editor.execute("PRAGMA auto_vacuum = INCREMENTAL")
        schema_editor.execute("VACUUM")


class Migration(migrations.Migration):
    atomic = False  # VACUUM is a transaction of its own.

    dependencies = [("batches", "0002_team_and_first_error")]

    operations = [migrations.RunPython(enable_incremental_vacuum, migrations.RunPython.noop)]
