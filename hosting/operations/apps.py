from django.apps import AppConfig
from django.db.models.signals import pre_migrate


class OperationsConfig(AppConfig):
    name = "hosting.operations"

    def ready(self) -> None:
        from hosting.core import releases
        from hosting.erasure import erasing
        from hosting.gateway.service import gateway
        from hosting.operations import metrics, outdated
        from hosting.records.signals import expiry_due, requests_closed

        requests_closed.connect(metrics.count_requests)
        pre_migrate.connect(releases.before_migrating, self)
        expiry_due.connect(releases.expire_snapshots)
        expiry_due.connect(erasing.finish)
        gateway.chores.append(outdated.watch)
