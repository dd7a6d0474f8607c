"""Teams, whose limits all their members and keys share, and each member's place in one."""

from typing import TYPE_CHECKING, Any, Self

from django.core.validators import RegexValidator
from django.db import models, transaction

from hosting.accounts.models.limits import Limited
from hosting.accounts.models.names import Named
from hosting.accounts.models.users import User
from hosting.core.rows import lock_edits
from hosting.core.sso_settings import TEAM_NAME, TEAM_NAME_LENGTH

if TYPE_CHECKING:
    from hosting.accounts.models import ApiKey

validate_team_name = RegexValidator(
    TEAM_NAME, "Use letters, digits, spaces and . & @ + - _, starting with a letter or digit."
)


class Team(Limited, Named):
    name_field = "name"

    name = models.CharField(max_length=TEAM_NAME_LENGTH, unique=True, validators=[validate_team_name])
    members: "models.ManyToManyField[User, Membership]" = models.ManyToManyField(
        User, through="Membership", related_name="teams"
    )
    created_at = models.DateTimeField(auto_now_add=True)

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
            super().save(*args, **kwargs)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Its service keys go with it. Its members' keys pass to another team of theirs, or to none."""
        with transaction.atomic():
            lock_edits()
            for key in self.keys.filter(user__service_of=None):
                if key.membership is None:  # Its user has left, and it must not come back to life.
                    key.revoke()
                key.team_id = key.user.memberships.exclude(team=self).values_list("team", flat=True).first()
                key.save(update_fields=["team"])
            return super().delete(*args, **kwargs)

    def clean(self) -> None:
        lock_edits()
        self.refuse_namesakes()

    @classmethod
    def managed_by(cls, user: User) -> models.QuerySet[Self]:
        teams = cls._default_manager.all()
        return teams if user.is_admin else teams.filter(memberships__user=user, memberships__is_manager=True)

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


class Membership(Limited):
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
            is_new = self._state.adding
            super().save(*args, **kwargs)
            for key in self.user.keys.filter(team=None, admin=False, revoked_at=None) if is_new else ():
                key.team = self.team
                key.save(update_fields=["team"])

    def clean(self) -> None:
        if team := getattr(self, "team", None):
            self.check_within(team)

    @property
    def charged(self) -> dict[str, int]:
        return {"team_id": self.team_id, "user_id": self.user_id}
