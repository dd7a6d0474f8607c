from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "hosting.alerts"

    def ready(self) -> None:
        from hosting.alerts.ledger import expire
        from hosting.records.signals import expiry_due

        expiry_due.connect(expire)
