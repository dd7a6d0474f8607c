"""Checks that the database answers and is migrated, and reads the registered models."""

from django.db import Error, connection

from hosting.catalog.models import ServedModel
from hosting.core.environment import fleet_settings
from hosting.core.schema import as_if_migrated, count_pending_migrations
from hosting.operations.doctor.findings import Finding
from inference.jobs import ModelSpec


def check_database() -> tuple[list[Finding], list[ModelSpec]]:
    """The findings, and the models, which are none if they cannot be read."""
    where = _location()
    try:
        pending = count_pending_migrations()
        with as_if_migrated():
            models = [model.spec for model in ServedModel.objects.all()]
    except Error as error:
        reason = str(error).strip().partition("\n")[0]
        cure = (
            "Check the file's owner and the free disk space, or restore it from a backup."
            if connection.vendor == "sqlite"
            else "Check that it is running, and the host, user and password in RUSSET_DATABASE_URL."
        )
        return [Finding("FAIL", "database", f"Cannot use {where} ({reason}). {cure}")], []
    if pending:
        text = f"{where} lacks {pending} migrations. `russet serve` applies them when it starts."
        return [Finding("warn", "database", text)], models
    findings = [Finding("ok", "database", where)]
    if fleet_settings.redis_url and connection.vendor == "sqlite":
        text = "SQLite serves one gateway. Before adding another, point RUSSET_DATABASE_URL at PostgreSQL."
        findings.append(Finding("warn", "database", text))
    if not models:
        text = "None is registered. Add one with `russet models add NAME SOURCE`."
        findings.append(Finding("warn", "models", text))
    return findings, models


def _location() -> str:
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        return f"SQLite at {database['NAME']}"
    port = f":{database['PORT']}" if database["PORT"] else ""
    return f"{connection.display_name} at {database['HOST'] or 'localhost'}{port}/{database['NAME']}"
