from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import pre_delete


class ResponsesConfig(AppConfig):
    name = "hosting.dialects.responses"

    def ready(self) -> None:
        from hosting.dialects.responses.store import expire, forget_user
        from hosting.records.signals import expiry_due

        expiry_due.connect(expire)
        pre_delete.connect(forget_user, settings.AUTH_USER_MODEL)
