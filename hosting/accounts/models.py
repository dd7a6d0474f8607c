"""Users and their API keys. Both carry limits, and a request must pass both sets.

The rules are here, so that whatever calls `full_clean` and `save` shares them: pages, commands and programs.
"""

import hashlib
import secrets
from collections.abc import Collection
from datetime import datetime
from typing import Any, Self

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import AbstractUser
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils import timezone

from hosting.core.rows import is_changed, saved_value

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

    @property
    def zero_limit(self) -> str | None:
        """A limit of 0 blocks every request, and waiting does not help. This names it, if there is one."""
        limits = {
            "tokens": self.token_budget,
            "requests a minute": self.requests_per_minute,
            "concurrent requests": self.concurrent_requests,
        }
        return next((unit for unit, limit in limits.items() if limit == 0), None)

    def allows_model(self, name: str) -> bool:
        return not self.allowed_models or name in self.allowed_models


class User(AbstractUser, Limited):  # noqa: DJ008 (AbstractUser has one)
    link_salt = models.CharField(max_length=32, blank=True, db_default="", default="", editable=False)

    class Meta:
        ordering = ["username"]

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Deactivation ends sessions and links for good. Gateways end the user's replies by themselves."""
        with transaction.atomic():
            was_active = saved_value(self, "is_active")
            super().save(*args, **kwargs)
            if was_active not in (None, saved_value(self, "is_active")):
                self._end_sessions()  # On reactivation too, in case a bulk update deactivated them.
                if was_active:
                    self.void_password_links()

    def clean(self) -> None:
        super().clean()
        if is_changed(self, "username"):
            others = self.namesakes(self.username).exclude(pk=self.pk).exclude(username=self.username)
            if other := others.first():
                message = f"There is a user {other} already. Names must differ by more than letter case."
                raise ValidationError({"username": message})

    @classmethod
    def namesakes(cls, name: str) -> models.QuerySet[Self]:
        """Those with this name in any letter case. Compared here, since SQLite folds only ASCII."""
        folded = cls.normalize_username(name).casefold()
        names = cls._default_manager.values_list("username", flat=True)
        return cls._default_manager.filter(username__in=[n for n in names if n.casefold() == folded])

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The user of exactly this name, or else the only one who has it in another letter case."""
        name = cls.normalize_username(name.strip())
        users = list(cls.namesakes(name))
        return users[0] if len(users) == 1 else next((u for u in users if u.username == name), None)

    def void_password_links(self) -> None:
        self.link_salt = secrets.token_hex(16)
        User.objects.filter(pk=self.pk).update(link_salt=self.link_salt)

    def _end_sessions(self) -> None:
        for session in Session.objects.filter(expire_date__gt=timezone.now()):
            if session.get_decoded().get(SESSION_KEY) == str(self.pk):
                session.delete()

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

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        super().clean_fields(exclude)
        if "expires_at" not in (exclude or ()) and self._has_expired and is_changed(self, "expires_at"):
            message = "This time has passed. Give a later one or none; to stop a key at once, revoke it."
            raise ValidationError({"expires_at": message})

    @staticmethod
    def digest_of(secret: str) -> str:
        # 256 random bits cannot be guessed, so a slow hash would add nothing but latency.
        return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

    @classmethod
    def issue(
        cls, user: User, name: str = "", expires_at: datetime | None = None, *, flex: bool = False
    ) -> tuple[Self, str]:
        """A saved key, and its secret, which is not stored. Judge an expiry that a person typed first."""
        key = cls(user=user, name=name, expires_at=expires_at, flex=flex)
        secret = key.generate_secret()
        key.full_clean(exclude=["expires_at"])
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
        if self._has_expired:
            return "expired"
        return "active" if self.user.is_active else "deactivated"

    @property
    def _has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()
