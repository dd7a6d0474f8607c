"""What lets Russet ask the provider of single sign-on about a person who is not at their browser."""

from django.conf import settings
from django.db import models

from hosting.core.environment import sso_settings


class RefreshToken(models.Model):
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    sealed = models.TextField()  # Encrypted under the secret key, which the database does not hold.
    asked_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"The refresh token of {self.user}"

    @classmethod
    def usable(cls) -> "models.QuerySet[RefreshToken]":
        """Another issuer's tokens must never be shown to this one."""
        return cls.objects.filter(user__oidc_issuer=sso_settings.issuer)
