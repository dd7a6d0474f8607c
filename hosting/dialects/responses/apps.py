from django.apps import AppConfig


class ResponsesConfig(AppConfig):
    name = "hosting.dialects.responses"

    def ready(self) -> None:
        from hosting.dialects.responses.store import expire
        from hosting.records.signals import expiry_due

        expiry_due.connect(expire)
