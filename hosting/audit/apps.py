from django.apps import AppConfig


class AuditConfig(AppConfig):
    name = "hosting.audit"

    def ready(self) -> None:
        from hosting.audit import watching

        watching.start()
