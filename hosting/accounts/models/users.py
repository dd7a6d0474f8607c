"""People, and the accounts that hold teams' service keys."""

import secrets
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import AbstractUser
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from hosting.accounts.models.caches import CacheHolder
from hosting.accounts.models.limits import Limited
from hosting.accounts.models.local_only import MayBeLocalOnly
from hosting.accounts.models.names import Named
from hosting.accounts.models.refresh_tokens import RefreshToken
from hosting.core.environment import sso_settings
from hosting.core.rows import lock_edits, saved_value

if TYPE_CHECKING:
    from hosting.accounts.models import ApiKey, Membership, Team

RESCUE_LENGTH = timedelta(hours=1)


class User(AbstractUser, Limited, MayBeLocalOnly, Named, CacheHolder):
    name_field = "username"

    link_salt = models.CharField(max_length=32, blank=True, db_default="", default="", editable=False)
    # Set on the account that holds a team's service keys. It is no person, and cannot sign in.
    service_of = models.OneToOneField(
        "Team", models.CASCADE, null=True, blank=True, editable=False, related_name="service_account"
    )
    # Who they are to single sign-on, and when the provider last vouched for them.
    oidc_issuer = models.CharField(max_length=255, blank=True, db_default="", default="", editable=False)
    oidc_subject = models.CharField(max_length=255, blank=True, db_default="", default="", editable=False)
    oidc_confirmed_at = models.DateTimeField(null=True, blank=True, editable=False)
    # Until then their password works even where single sign-on has taken its place.
    rescue_until = models.DateTimeField(null=True, blank=True, editable=False)
    needs_team = models.BooleanField(
        default=False,
        db_default=False,
        help_text="They may spend only through a team. Leaving a team that limited them switches this on.",
    )

    service_of_id: int | None
    teams: "models.Manager[Team]"
    keys: "models.Manager[ApiKey]"
    memberships: "models.Manager[Membership]"

    class Meta:
        ordering = ["username"]
        indexes = [models.Index(fields=["folded_name"], name="user_by_folded_name")]
        constraints = [
            models.UniqueConstraint(
                fields=["oidc_issuer", "oidc_subject"],
                condition=~models.Q(oidc_subject=""),
                name="one_identity",
            )
        ]

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Deactivation ends sessions and links for good. Gateways end the user's replies by themselves."""
        self.is_staff, fields = self.is_superuser, kwargs.get("update_fields")
        if "is_superuser" in (fields or ()):
            kwargs["update_fields"] = {*kwargs["update_fields"], "is_staff"}
        with transaction.atomic():
            was_active = saved_value(self, "is_active") if fields is None or "is_active" in fields else None
            super().save(*args, **kwargs)
            if was_active not in (None, self.is_active):
                self._end_sessions()  # On reactivation too, in case a bulk update deactivated them.
                if was_active:
                    self.void_password_links()
            # Admin keys, and those of a deleted team, have no team. They must not escape the present one.
            if {"needs_team", "is_superuser"}.intersection(fields or ()) and not self.needs_team:
                for place in self.memberships.all()[:1]:
                    place.adopt_keys()

    def clean(self) -> None:
        super().clean()
        lock_edits()
        self._keep_an_admin()
        if "username" not in self.unchecked:
            self.refuse_namesakes()

    def _keep_an_admin(self) -> None:
        if self.pk is None or self.is_admin:
            return
        admins = User.objects.filter(is_superuser=True, is_active=True).values_list("pk", flat=True)
        if list(admins[:2]) == [self.pk]:
            field = "is_active" if self.is_superuser else "is_superuser"
            raise ValidationError({field: f"{self} is the only active admin. Make another first."})

    def protected_fields(self, actor: object) -> list[str]:
        """What this admin may not change of the user. If any, they may not delete the user either."""
        return ["is_superuser", "is_active"] if actor == self else []

    @property
    def is_admin(self) -> bool:
        return self.is_superuser and self.is_active

    @property
    def charged(self) -> dict[str, int]:
        return {"user_id": self.pk}

    @classmethod
    def people(cls) -> models.QuerySet[Self]:
        """Everyone but the teams' service accounts."""
        return cls._default_manager.filter(service_of=None)

    @classmethod
    def namesakes(cls, name: str) -> list[Self]:
        """Only people, and no team's service account."""
        found = super().namesakes(cls.normalize_username(name))
        return [user for user in found if user.service_of_id is None]

    @property
    def is_linked(self) -> bool:
        """Whether the provider decides about them. A change of issuer must not bring leavers back."""
        return bool(sso_settings.issuer and self.oidc_subject)

    @property
    def uses_password(self) -> bool:
        """A password would let a linked user in after the provider has stopped doing so."""
        return sso_settings.oidc_passwords and not (self.is_linked or self.has_lapsed)

    def get_session_auth_hash(self) -> str:
        """Switching passwords off changes it, and so ends the sessions that they opened."""
        usual = super().get_session_auth_hash()
        if sso_settings.oidc_passwords or self.is_linked:  # Linking has ended theirs.
            return usual
        return salted_hmac("russet.passwords-off", usual, algorithm="sha256").hexdigest()

    @property
    def is_being_rescued(self) -> bool:
        return self.rescue_until is not None and timezone.now() < self.rescue_until

    @property
    def has_lapsed(self) -> bool:
        """Whether the provider has refused them, or they are overdue and it cannot be asked about them."""
        if self.oidc_confirmed_at is None:  # A refusal stands even if single sign-on is switched off.
            return bool(self.oidc_subject)
        # Somebody who has a token is overdue only in an outage, so others' requests never run this query.
        return self.is_overdue and not RefreshToken.usable().filter(user=self).exists()

    @property
    def is_overdue(self) -> bool:
        """Whether the provider has not vouched for them for too long."""
        days = (timezone.now() - self.oidc_confirmed_at).days if self.oidc_confirmed_at else 0
        return self.is_linked and 0 < sso_settings.oidc_key_days <= days

    @transaction.atomic
    def lapse(self) -> None:
        """Stops their keys, sessions and running work, until they are next let in by single sign-on."""
        self.oidc_confirmed_at = None
        self.save(update_fields=["oidc_confirmed_at"])
        RefreshToken.objects.filter(user=self).delete()
        self._end_sessions()

    @transaction.atomic
    def link_identity(self, subject: str) -> None:
        """To the provider's subject or, if that is empty, to nobody. Their sessions end."""
        lock_edits()
        identity = {"oidc_issuer": subject and sso_settings.issuer, "oidc_subject": subject}
        if len(subject) > 255 or not subject.isprintable():
            raise ValidationError({"subject": "A subject has at most 255 characters, all printable."})
        if subject and (other := User.objects.filter(**identity).exclude(pk=self.pk).first()):
            raise ValidationError({"subject": f"It is {other}'s. Run `russet sso unlink {other}` first."})
        self.oidc_issuer, self.oidc_subject = identity.values()
        self.oidc_confirmed_at = timezone.now() if subject else None
        self.save(update_fields=[*identity, "oidc_confirmed_at"])
        RefreshToken.objects.filter(user=self).delete()
        self._end_sessions()

    def void_password_links(self) -> None:
        self.link_salt = secrets.token_hex(16)
        User.objects.filter(pk=self.pk).update(link_salt=self.link_salt)

    def _end_sessions(self) -> None:
        for session in Session.objects.filter(expire_date__gt=timezone.now()):
            if session.get_decoded().get(SESSION_KEY) == str(self.pk):
                session.delete()

    def reset_password(self, *, rescue: bool = False) -> str:
        if rescue or not self.uses_password:
            self.rescue_until = timezone.now() + RESCUE_LENGTH
        password = secrets.token_hex(12)
        self.set_password(password)
        self.save()
        return password
