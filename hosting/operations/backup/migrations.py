"""The tables that a set of migrations makes. Backups go by these, and never by today's models."""

from collections.abc import Collection

from django.core.management import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

Models = dict[str, type[Model]]  # By the name of the table.


def applied() -> list[str]:
    return sorted(".".join(key) for key in MigrationRecorder(connection).applied_migrations())


def models_after(names: Collection[str], whose: str) -> Models:
    loader = MigrationLoader(None)
    known = {".".join(key): key for key in loader.graph.nodes}
    if unknown := [name for name in names if name not in known]:
        raise CommandError(
            f"{whose} has migrations of a newer release: {', '.join(unknown)}. Upgrade Russet first."
        )
    state = loader.graph.make_state([known[name] for name in names])
    models = state.apps.get_models(include_auto_created=True)
    return {model._meta.db_table: model for model in models if model._meta.can_migrate(connection)}


def apply(names: Collection[str] | None = None) -> None:
    """These, or all that are missing, within the transaction that is open."""

    def settle(action: str, *_: object) -> None:
        # PostgreSQL alters no table while checks of its new rows wait for the commit.
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()

    executor = MigrationExecutor(connection, settle)
    targets = executor.loader.graph.leaf_nodes()
    plan = executor.migration_plan(targets)
    executor.migrate(targets, [step for step in plan if names is None or str(step[0]) in names])
