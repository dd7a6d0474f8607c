from django.apps import AppConfig


class BatchesConfig(AppConfig):
    name = "hosting.batches"

    def ready(self) -> None:
        from hosting.batches.files import expire
        from hosting.records.signals import expiry_due

        expiry_due.connect(expire)
