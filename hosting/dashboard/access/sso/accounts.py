"""From the provider's claims to a user. Only the issuer and subject find one, never an e-mail or a name."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Self

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.utils import timezone

from hosting.accounts.editing import new_user
from hosting.accounts.models import Membership, Team, User
from hosting.audit.origins import acting_as
from hosting.core.environment import sso_settings
from hosting.core.rows import lock_edits
from hosting.dashboard.access.sso import grants
from hosting.dashboard.access.sso.provider import Claims, Grant, ProviderError

NAME_LENGTH = 140  # A username has 150, which leaves room for a number.


class Refused(Exception):
    """The provider knows the person, but Russet does not let them in. The text is for them."""


@dataclass(frozen=True)
class Person:
    subject: str
    email: str  # Empty unless it is verified.
    username: str
    first_name: str
    last_name: str
    groups: frozenset[str]
    hosted_domain: str  # The organisation that manages a Google account.

    @classmethod
    def of(cls, claims: Claims) -> Self:
        subject = claims["sub"]
        if not (isinstance(subject, str) and subject.isprintable() and 0 < len(subject) <= 255):
            raise ProviderError("The subject is not 1 to 255 printable characters.")
        email = _verified_email(claims)
        name = User.normalize_username(email or _text(claims, "preferred_username"))
        return cls(
            subject,
            email,
            re.sub(r"[^\w.@+-]+", "-", name).strip("-")[:NAME_LENGTH] or "user",
            _text(claims, "given_name"),
            _text(claims, "family_name"),
            _groups(claims),
            _text(claims, "hd").lower(),
        )

    @property
    def user(self) -> User | None:
        return User.objects.filter(oidc_issuer=sso_settings.issuer, oidc_subject=self.subject).first()

    @property
    def is_admin(self) -> bool | None:
        """None if no group decides that."""
        admins = sso_settings.admin_groups
        return not self.groups.isdisjoint(admins) if admins else None

    def why_not_allowed(self) -> str | None:
        domains, groups = sso_settings.allowed_domains, sso_settings.allowed_groups
        if domains and not self.email:
            return "Your provider has not verified your e-mail address. Verify it there, and try again."
        if domains and self.email.rpartition("@")[2].lower() not in domains:
            return (
                f"{self.email} is not in a domain that may sign in. Use your work account, or ask an admin."
            )
        if domains and not self._is_managed_by(domains):
            return f"Your organisation does not manage this account for {self.email}. Use your work account."
        if groups and self.groups.isdisjoint(groups):
            return "You are in no group that may sign in. Ask an admin."
        return None

    def _is_managed_by(self, domains: list[str]) -> bool:
        """Anybody can open a private Google account under a work address, and it outlives the address."""
        if self.hosted_domain:
            return self.hosted_domain in domains
        return not sso_settings.is_google or self.email.lower().endswith("@gmail.com")


def admit(person: Person, grant: Grant | None, connecting: User | None = None) -> User:
    """The person's user, made if need be and brought up to date. `connecting` is their older account."""
    if reason := person.why_not_allowed():
        if leaver := person.user:
            leaver.lapse()
        raise Refused(reason)
    with transaction.atomic():
        lock_edits()
        user = _connect(person, connecting) if connecting else person.user or _create(person)
        if not user.is_active:
            raise Refused("This account is deactivated. Ask an admin to activate it.")
        with acting_as(user):
            update(user, person)
        if grant:
            grants.keep(user, grant)
    return user


def update(user: User, person: Person) -> None:
    """To what the provider has just said. Call it under the lock on edits."""
    said: dict[str, object] = {
        name: text for name in ("email", "first_name", "last_name") if (text := getattr(person, name))
    }
    # Even the last admin loses the role. A rescue gives it back, and then it lasts for that hour.
    if person.is_admin or (person.is_admin is False and not user.is_being_rescued):
        said["is_superuser"] = person.is_admin
    said["oidc_confirmed_at"] = timezone.now()
    vars(user).update(said)
    user.save(update_fields=said if user.pk else None)
    _place_in_teams(user, person.groups)


def _create(person: Person) -> User:
    names = (f"{person.username}-{number}" if number > 1 else person.username for number in count(1))
    user = new_user(next(name for name in names if not User.namesakes(name)))
    user.oidc_issuer, user.oidc_subject = sso_settings.issuer, person.subject
    return user


def _connect(person: Person, user: User) -> User:
    user.refresh_from_db()
    if user.is_superuser and person.is_admin is False:
        raise Refused("You are in no admin group at the provider, so connecting would end your admin role.")
    try:
        user.link_identity(person.subject)
    except ValidationError:
        message = (
            f"That sign-in has an account here already, {person.user}. An admin can move it to this one."
        )
        raise Refused(message) from None
    return user


def _place_in_teams(user: User, groups: frozenset[str]) -> None:
    """Teams that the setting does not name are left alone."""
    mapped, joined = [], []  # A renamed team may be there under both of its names.
    for name, team_groups in sso_settings.groups_by_team.items():
        is_in = not groups.isdisjoint(team_groups)
        if team := Team.for_sign_on(name, create=is_in):
            mapped.append(team)
            if is_in:
                joined.append(team)
    for team in joined:
        Membership.objects.get_or_create(team=team, user=user)
    for place in user.memberships.filter(team__in=mapped):
        if place.team not in joined:
            place.delete()


def _text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    return "".join(filter(str.isprintable, value[:NAME_LENGTH])).strip() if isinstance(value, str) else ""


def _verified_email(claims: Claims) -> str:
    email = claims.get("email")
    # Amazon Cognito sends the word in quotes.
    if isinstance(email, str) and len(email) <= 254 and str(claims.get("email_verified")).lower() == "true":
        with suppress(ValidationError):
            validate_email(email)
            return email
    return ""


def _groups(claims: Claims) -> frozenset[str]:
    name = sso_settings.oidc_groups_claim
    is_used = sso_settings.allowed_groups or sso_settings.admin_groups or sso_settings.groups_by_team
    if is_used and name not in claims and name in (claims.get("_claim_names") or ()):
        # To take that for no groups would throw the person out of their teams.
        raise ProviderError("It left out the groups, as too many. Have it send only those that Russet uses.")
    found = claims.get(name)
    groups = [x for x in (found if isinstance(found, list) else [found]) if isinstance(x, str)]
    # Keycloak sends paths. The last part alone is no match, since a subgroup anywhere may have any name.
    return frozenset([*groups, *(group.removeprefix("/") for group in groups)])
