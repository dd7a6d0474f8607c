"""`russet doctor`: says what is wrong with a deployment, and how to mend it."""

from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from hosting.alerts.ledger import open_alerts
from hosting.core.environment import fleet_settings
from hosting.operations.doctor.alerts import check_alerts
from hosting.operations.doctor.checkpoints import check_checkpoints
from hosting.operations.doctor.database import check_database
from hosting.operations.doctor.findings import Finding
from hosting.operations.doctor.fleet import check_fleet, drained_finding
from hosting.operations.doctor.mlx import check_mlx
from hosting.operations.doctor.network import check_backlog
from hosting.operations.doctor.outside import check_outside
from hosting.operations.doctor.plans import check_plans
from hosting.operations.doctor.sso import check_rechecks, check_sso
from hosting.workers.models import Worker
from inference.version import PROTOCOL_VERSION, VERSION


class Command(BaseCommand):
    help = "Check the database, MLX, Redis and the workers, and say how to mend what is wrong."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--worker",
            metavar="NAME",
            help="on a worker's machine: check MLX, Redis and that this worker has joined, but no database",
        )

    def handle(self, *args: Any, worker: str | None, **options: Any) -> None:
        failures = 0
        for finding in _examine(worker):
            self.stdout.write(str(finding))
            failures += finding.level == "FAIL"
        if failures:
            raise CommandError(f"{failures} of the checks failed.")


def _examine(worker: str | None) -> Iterator[Finding]:
    yield Finding("ok", "Russet", f"{VERSION}, protocol {PROTOCOL_VERSION}")
    findings, models = ([], None) if worker else check_database()
    yield from findings
    remembered, alerts = (None, []) if models is None else (list(Worker.objects.all()), list(open_alerts()))
    needs_hosts = not (models and all(model.upstream for model in models))
    yield check_mlx(required=needs_hosts and (bool(worker) or not fleet_settings.redis_url))
    if not worker:
        yield from check_backlog()
        yield from check_sso()
        yield from () if models is None else check_rechecks()
        yield from check_alerts(alerts)
    if models:
        yield from check_plans()
        yield from check_outside([model for model in models if model.upstream])
        models = [model for model in models if not model.upstream]
    if worker or fleet_settings.redis_url:
        for finding in check_fleet(fleet_settings, models or [], worker, remembered):
            yield finding if needs_hosts or finding.subject != "workers" else finding._replace(level="warn")
    else:
        yield from check_checkpoints([model.spec for model in models or ()])
        yield from (drained_finding(each.name) for each in remembered or () if each.drained_at)
        yield Finding(
            "ok", "Redis", "Not used: without RUSSET_REDIS_URL, `russet serve` runs the models itself."
        )
