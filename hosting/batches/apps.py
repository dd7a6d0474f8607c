from django.apps import AppConfig


class BatchesConfig(AppConfig):
    name = "hosting.batches"

    def ready(self) -> None:
        from hosting.batches.files import expire, open_whole
        from hosting.gateway.documents import Uploads
        from hosting.records.signals import expiry_due

        expiry_due.connect(expire)
        Uploads.open = open_whole
