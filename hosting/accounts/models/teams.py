"""Teams, whose limits all their members and keys share, and each member's place in one. These hold:

- Leaving a team, or its deletion, frees nobody of its limits. Whoever was held to any gets `needs_team`, and
  can from then on spend only through a team.
- A member's share waits for them while they are away.
- A team's former names still lead to it, so that single sign-on makes no unlimited twin of it.
"""

from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from django.core.validators import RegexValidator
from django.db import models, transaction

from hosting.accounts.models.caches import CacheHolder
from hosting.accounts.models.limits import LIMIT_FIELDS, Limited
from hosting.accounts.models.local_only import MayBeLocalOnly
from hosting.accounts.models.managed import Managed
from hosting.accounts.models.names import Named
from hosting.accounts.models.users import User
from hosting.core.editing import values_of
from hosting.core.environment import sso_settings
from hosting.core.rows import lock_edits, saved_value
from hosting.core.sso_settings import TEAM_NAME, TEAM_NAME_LENGTH

if TYPE_CHECKING:
    from hosting.accounts.models import ApiKey

validate_team_name = RegexValidator(
    TEAM_NAME, "Use letters, digits, spaces and . & @ + - _, starting with a letter or digit."
)


class Team(Limited, MayBeLocalOnly, Named, CacheHolder):
    name_field = "name"

    name = models.CharField(max_length=TEAM_NAME_LENGTH, unique=True, validators=[validate_team_name])
    members: "models.ManyToManyField[User, Membership]" = models.ManyToManyField(
        User, through="Membership", related_name="teams"
    )
    created_at = models.DateTimeField(auto_now_add=True)
    shared_cache = models.BooleanField(
        default=False,
        db_default=False,
        help_text="A prompt's beginning is read once for all members. They can then tell, by a request's "
        "cached tokens, whether a colleague has sent the same text.",
    )

    keys: "models.Manager[ApiKey]"
    memberships: "models.Manager[Membership]"

    class Meta:
        ordering = ["name"]
        indexes = [models.Index(fields=["folded_name"], name="team_by_folded_name")]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            # The user first, which is the order in which admission locks the two.
            for account in User.objects.filter(service_of=self.pk) if self.pk else ():
                if account.username != self._account_name:
                    account.username = self._account_name
                    account.save(update_fields=["username"])
            former_name = saved_value(self, "folded_name")
            super().save(*args, **kwargs)
            if former_name not in (None, saved_value(self, "folded_name")):
                self._leave_name(former_name)

    def _leave_name(self, folded_name: str) -> None:
        FormerName.objects.update_or_create(folded_name=folded_name, defaults={"team": self})

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Its service keys go with it. Its members' keys stop if it limited them, and otherwise move on."""
        with transaction.atomic():
            lock_edits()
            for key in self.keys.filter(user__service_of=None):
                key.team_id = None
                place = self.memberships.filter(user=key.user).first()
                if place is None or (key.opens_admin_api and (self.is_restricted or place.is_restricted)):
                    key.revoke()  # Having no team would bring it back to life, or free it.
                elif not (self.is_restricted or place.is_restricted):
                    others = key.user.memberships.exclude(team=self)
                    key.team_id = others.values_list("team", flat=True).first()
                key.save(update_fields=["team"])
            if self.restricts_anyone:
                self._leave_name(self.folded_name)
            else:
                FormerName.objects.filter(team=self).delete()
            for place in self.memberships.all():
                place.delete()
            return super().delete(*args, **kwargs)

    def clean(self) -> None:
        lock_edits()
        self.refuse_namesakes()

    @classmethod
    def managed_by(cls, user: User) -> models.QuerySet[Self]:
        teams = cls._default_manager.all()
        return teams if user.is_admin else teams.filter(memberships__user=user, memberships__is_manager=True)

    @classmethod
    def for_sign_on(cls, name: str, *, create: bool) -> "Team | None":
        """The team that has or had this name, or else a new one, unless one with limits was deleted."""
        if team := cls.named(name):
            return team
        if former := FormerName.objects.filter(folded_name=name.casefold()).first():
            return former.team
        return cls.objects.create(name=name) if create else None

    @property
    def sign_on_groups(self) -> list[str]:
        """The provider's groups that decide which of the people who use it are members."""
        mapped = sso_settings.groups_by_team if sso_settings.issuer else {}
        return [
            group for name in mapped if Team.for_sign_on(name, create=False) == self for group in mapped[name]
        ]

    @property
    def is_restricted(self) -> bool:
        return self.local_only or super().is_restricted

    @property
    def restricts_anyone(self) -> bool:
        holders = chain([self], self.memberships.all(), FormerShare.objects.filter(team=self))
        return any(holder.is_restricted for holder in holders)

    @property
    def charged(self) -> dict[str, int]:
        return {"team_id": self.pk}

    def service_user(self) -> User:
        """The holder of its service keys, made on first use. Fairness counts them all as this one user."""
        account = User(username=self._account_name)
        account.set_unusable_password()
        defaults = {"username": account.username, "password": account.password}
        return User.objects.get_or_create(service_of=self, defaults=defaults)[0]

    @property
    def _account_name(self) -> str:
        return f"team:{self.name}"  # No person's name may hold a colon.


class Membership(Managed):
    """Its limits are the member's share of the team's, which managers set. The user's own are an admin's."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="memberships", db_index=False)
    user = models.ForeignKey(
        User, models.CASCADE, related_name="memberships", limit_choices_to={"service_of": None}
    )
    is_manager = models.BooleanField("manager", default=False)

    team_id: int
    user_id: int

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["team", "user"], name="one_membership")]

    def __str__(self) -> str:
        return f"{self.user} in {self.team}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        """A newcomer's keys that have no team get this one, or its limits would not bind them."""
        with transaction.atomic():
            lock_edits()
            if is_new := self._state.adding:
                self._take_back_share()
            super().save(*args, **kwargs)
            if is_new:
                self.adopt_keys()

    def adopt_keys(self) -> None:
        for key in self.user.keys.filter(team=None, revoked_at=None):
            if not key.opens_admin_api:
                key.team = self.team
                key.save(update_fields=["team"])

    def _take_back_share(self) -> None:
        for share in FormerShare.objects.filter(team=self.team, user=self.user):
            if not self.is_restricted:
                vars(self).update(values_of(share, LIMIT_FIELDS))
            share.delete()

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        with transaction.atomic():
            lock_edits()
            if self.is_restricted:
                share = values_of(self, LIMIT_FIELDS)
                FormerShare.objects.update_or_create(team=self.team, user=self.user, defaults=share)
            if self.is_restricted or self.team.is_restricted:
                self.user.needs_team = True
                self.user.save(update_fields=["needs_team"])
            return super().delete(*args, **kwargs)

    def clean(self) -> None:
        if team := getattr(self, "team", None):
            self.check_within(team)

    @property
    def charged(self) -> dict[str, int]:
        return {"team_id": self.team_id, "user_id": self.user_id}


class FormerShare(Limited):
    """The share that a member had when they left, which is theirs again if they come back."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "user"], name="one_former_share")]

    def __str__(self) -> str:
        return f"{self.user}, formerly in {self.team}"


class FormerName(models.Model):
    """A name that a team no longer has. With no team, it has been deleted."""

    folded_name = models.TextField(unique=True)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="+")

    def __str__(self) -> str:
        return self.folded_name
