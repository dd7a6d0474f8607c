"""Users and their API keys. Both carry limits, and a request must pass both sets."""

import hashlib
import secrets
from datetime import datetime
from typing import Self

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

KEY_PREFIX = "rsk_"
DISPLAY_LENGTH = len(KEY_PREFIX) + 8


class Limited(models.Model):
    class Period(models.TextChoices):
        DAY = "day"
        MONTH = "month"

    # Names, not relations: removing the last allowed model must not turn the list into "all".
    allowed_models = models.JSONField(default=list, blank=True, help_text="Leave empty to allow every model.")
    requests_per_minute = models.PositiveIntegerField(null=True, blank=True)
    concurrent_requests = models.PositiveIntegerField(null=True, blank=True)
    token_budget = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="Prompt and completion tokens in each budget period."
    )
    budget_period = models.CharField(max_length=5, choices=Period, default=Period.MONTH)

    class Meta:
        abstract = True

    @property
    def has_limits(self) -> bool:
        return (self.requests_per_minute, self.concurrent_requests, self.token_budget) != (None, None, None)

    def allows_model(self, name: str) -> bool:
        return not self.allowed_models or name in self.allowed_models


class User(AbstractUser, Limited):  # noqa: DJ008 (AbstractUser has one)
    class Meta:
        ordering = ["username"]

    def reset_password(self) -> str:
        password = secrets.token_hex(12)
        self.set_password(password)
        self.save()
        return password


class ApiKey(Limited):
    user = models.ForeignKey(User, models.CASCADE, related_name="keys")
    name = models.CharField(max_length=100, blank=True, help_text="What the key is for.")
    prefix = models.CharField(max_length=DISPLAY_LENGTH, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)
    flex = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Its requests run only on what others leave, and are paused for them.",
    )

    class Meta:
        ordering = ["-created_at"]
        verbose_name = "API key"

    def __str__(self) -> str:
        return f"{self.prefix}… {self.name}".strip()

    @staticmethod
    def digest_of(secret: str) -> str:
        # 256 random bits cannot be guessed, so a slow hash would add nothing but latency.
        return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

    @classmethod
    def issue(
        cls, user: User, name: str = "", expires_at: datetime | None = None, *, flex: bool = False
    ) -> tuple[Self, str]:
        """A saved key, and its secret, which is not stored."""
        key = cls(user=user, name=name, expires_at=expires_at, flex=flex)
        secret = key.generate_secret()
        key.full_clean()
        key.save()
        return key, secret

    def generate_secret(self) -> str:
        secret = KEY_PREFIX + secrets.token_hex(32)
        self.prefix, self.digest = secret[:DISPLAY_LENGTH], self.digest_of(secret)
        return secret

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"
