from django.apps import AppConfig


class OperationsConfig(AppConfig):
    name = "hosting.operations"

    def ready(self) -> None:
        from hosting.operations import metrics
        from hosting.records.signals import requests_closed

        requests_closed.connect(metrics.count_requests)
