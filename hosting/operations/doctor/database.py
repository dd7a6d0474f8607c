"""Checks that the database answers, takes writes and is migrated, and reads the registered models."""

from django.db import Error, connection

from hosting.catalog.models import ServedModel
from hosting.core.commands import HOW_TO_MIGRATE, count_pending_migrations, is_new_database
from hosting.core.database_faults import Fault, fault_of, free_bytes, write_fault
from hosting.core.environment import fleet_settings
from hosting.core.releases import why_too_new
from hosting.operations import hold
from hosting.operations.doctor.findings import Finding
from hosting.records import leases

LOW_SPACE_BYTES = 256 * 2**20
HINTS = {
    Fault.FULL: "Its disk is full. Free some space.",
    Fault.UNWRITABLE: "Check whether its disk is full or read-only, and the file's owner.",
    Fault.LOCKED: "Another program has locked it. End that program's transaction.",
}


def check_database() -> tuple[list[Finding], list[ServedModel] | None]:
    """The findings, and the models, or None if the tables cannot be read."""
    where = _location()
    try:
        if reason := why_too_new():
            return [Finding("FAIL", "database", reason)], None
        if pending := count_pending_migrations():
            text = (
                f"{where} lacks {pending} migrations. `russet serve` applies them when it starts."
                if is_new_database()
                else f"{where} is from an older release, so its models are not checked. {HOW_TO_MIGRATE}"
            )
            return [Finding("warn", "database", text)], None
        models = [model.served for model in ServedModel.objects.all()]
        _try_writing()
    except Error as error:
        reason = str(error).strip().partition("\n")[0]
        hint = HINTS.get(fault_of(error)) or (
            "Check the file's owner and the free disk space, or restore it from a backup."
            if connection.vendor == "sqlite"
            else "Check that it is running, and the host, user and password in RUSSET_DATABASE_URL."
        )
        return [Finding("FAIL", "database", f"Cannot use {where} ({reason}). {hint}")], None
    if write_fault() == Fault.FULL:
        return [Finding("FAIL", "database", f"Cannot write to {where}. {HINTS[Fault.FULL]}")], models
    findings = [Finding("ok", "database", where)]
    if hold.is_held():
        findings.append(Finding("FAIL", "access", hold.REASON))
    if (free := free_bytes()) is not None and free < LOW_SPACE_BYTES:
        text = f"Its disk has {free // 2**20} MiB left. Once that is full, every request is refused."
        findings.append(Finding("warn", "database", text))
    if fleet_settings.redis_url and connection.vendor == "sqlite":
        text = "SQLite serves one gateway. Before adding another, point RUSSET_DATABASE_URL at PostgreSQL."
        findings.append(Finding("warn", "database", text))
    if not models:
        text = "None is registered. Add one with `russet models add NAME SOURCE`."
        findings.append(Finding("warn", "models", text))
    return findings, models


def _try_writing() -> None:
    """Committed, since nothing reaches the disk before that."""
    leases.renew_lease("doctor")
    leases.give_up_lease("doctor")


def _location() -> str:
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        return f"SQLite at {database['NAME']}"
    port = f":{database['PORT']}" if database["PORT"] else ""
    return f"{connection.display_name} at {database['HOST'] or 'localhost'}{port}/{database['NAME']}"
