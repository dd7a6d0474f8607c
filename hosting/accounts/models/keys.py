"""API keys. Only a prefix and a digest of each are kept."""

import hashlib
import re
import secrets
from collections.abc import Collection
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils import timezone

from hosting.accounts.models.caches import CacheHolder
from hosting.accounts.models.local_only import MayBeLocalOnly
from hosting.accounts.models.managed import Managed
from hosting.accounts.models.teams import Membership, Team
from hosting.accounts.models.users import User
from hosting.core.rows import is_changed, lock_edits

KEY_PREFIX = "rsk_"
DISPLAY_LENGTH = len(KEY_PREFIX) + 8


def mask_keys(text: str) -> str:
    """People paste keys and workers' tokens where a name belongs. This leaves only a prefix of each."""
    return re.sub(
        rf"{KEY_PREFIX}[0-9a-f]{{9,}}|rwt_[a-z2-7]{{9,}}", lambda key: f"{key[0][:DISPLAY_LENGTH]}…", text
    )


def no_team_message(user: User) -> str:
    return (
        f"{user} may spend only through a team, and is in none. "
        "An admin can add them to one, or switch off their `needs_team`."
    )


class ApiKey(Managed, MayBeLocalOnly, CacheHolder):
    user = models.ForeignKey(User, models.CASCADE, related_name="keys")
    team = models.ForeignKey(
        Team,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="keys",
        help_text="Whose limits and usage its requests count towards. A user in one team needs no choice.",
    )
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
    admin = models.BooleanField(default=False, db_default=False, editable=False)  # It opens the admin API.

    user_id: int
    team_id: int | None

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

    def clean(self) -> None:
        if getattr(self, "user", None) is None:  # A form says so itself.
            return
        if self.pk is None or is_changed(self, "team_id"):
            self._settle_team()
        if self.team:
            self.check_within(self.team)

    def _settle_team(self) -> None:
        """Whoever is in a team, or needs one, cannot step around its limits with a key that has none."""
        lock_edits()
        vars(self).pop("membership", None)
        owner = self.user.service_of
        teams = [owner] if owner else list(Team.objects.filter(members=self.user))
        if not teams and self._lacks_team:
            raise ValidationError({"team": no_team_message(self.user)})
        if self.team in teams or (self.team is None and (self.opens_admin_api or not teams)):
            return
        if self.team is None and len(teams) == 1:
            self.team = teams[0]
            return
        fault = f"is not in the team {self.team}" if self.team else "is in several teams"
        hint = f"Choose one of {', '.join(map(str, teams))}." if teams else "Add them to it first."
        raise ValidationError({"team": f"{self.user} {fault}. {hint}"})

    @staticmethod
    def digest_of(secret: str) -> str:
        # 256 random bits cannot be guessed, so a slow hash would add nothing but latency.
        return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

    @classmethod
    def issue(
        cls, user: User, name: str = "", expires_at: datetime | None = None, **fields: Any
    ) -> tuple[Self, str]:
        """A saved key, and its secret, which is not stored. Judge an expiry that a person typed first."""
        key = cls(user=user, name=name, expires_at=expires_at, **fields)
        secret = key.generate_secret()
        with transaction.atomic():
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
        if not self.user.is_active:
            return "deactivated"
        if self.user.has_lapsed:
            return "lapsed"
        if self._lacks_team:
            return "no team"
        return "left team" if self.team_id and not (self.is_service or self.membership) else "active"

    @property
    def is_service(self) -> bool:
        """Whether it is a team's own, and so depends on no person."""
        return self.user.service_of_id is not None

    @property
    def opens_admin_api(self) -> bool:
        """Only then may it stand outside its user's teams."""
        return self.admin and self.user.is_superuser

    @cached_property
    def membership(self) -> Membership | None:
        """Its user's place in its team. A key with no team costs no query."""
        if self.team_id is None or self.is_service:
            return None
        found = Membership.objects.select_related("team").filter(team=self.team_id, user=self.user_id).first()
        if found:
            self.team = found.team
        return found

    @property
    def charged(self) -> dict[str, int]:
        return {"key_id": self.pk}

    @property
    def _lacks_team(self) -> bool:
        return self.team_id is None and self.user.needs_team and not self.opens_admin_api

    @property
    def _has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()
