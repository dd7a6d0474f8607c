"""Users and teams as plain values, which the admin API, `russet apply` and the commands share."""

from collections.abc import Collection
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import CommandError
from django.db import transaction
from django.db.models import Prefetch, QuerySet

from hosting.accounts.models import LIMIT_FIELDS, Membership, Team, User
from hosting.core.editing import Values, check_names, defaults_of, edit, errors_under, typed, values_of
from hosting.core.errors import quoted
from hosting.core.rows import lock_edits

RESTRICTIONS = ("local_only", *LIMIT_FIELDS)
USER_FIELDS = ("email", "first_name", "last_name", "is_superuser", "is_active", "needs_team", *RESTRICTIONS)
TEAM_FIELDS = ("shared_cache", *RESTRICTIONS)
MEMBER_FIELDS = ("is_manager", *LIMIT_FIELDS)
ROSTER_KEYS = ("members", "managers", "member_limits")


def new_user(name: str = "") -> User:
    user = User(username=User.normalize_username(name.strip()))
    user.set_unusable_password()
    return user


def user_for_command(name: str) -> User:
    if (user := User.named(name)) is None:
        raise no_such_user(name)
    return user


def no_such_user(name: str) -> CommandError:
    return CommandError(f"There is no user {name!r}. `russet users list` shows them.")


@transaction.atomic
def find_or_create_user(name: str, **fields: Any) -> User:
    """`fields` are for a new user alone."""
    lock_edits()
    if (user := User.named(name)) is None:
        edit(user := new_user(name), fields, USER_FIELDS)
    return user


def teams_with_members() -> QuerySet[Team]:
    # Joined, since SQLite refuses the query with which Django would prefetch over 1,000 users.
    return Team.objects.prefetch_related(Prefetch("memberships", Membership.objects.select_related("user")))


def team_values(team: Team) -> dict[str, Any]:
    places = sorted(team.memberships.all(), key=lambda place: place.user.username)
    unlimited = defaults_of(Membership, LIMIT_FIELDS)
    limits = {place.user.username: values_of(place, LIMIT_FIELDS) for place in places}
    return values_of(team, TEAM_FIELDS) | {
        "members": [place.user.username for place in places],
        "managers": [place.user.username for place in places if place.is_manager],
        "member_limits": {name: own for name, own in limits.items() if own != unlimited},
    }


@transaction.atomic
def edit_team(team: Team, values: Values, *, remove: bool = True) -> None:
    """A manager is a member too. With `remove`, each of `ROSTER_KEYS` that is given is the whole of it."""
    lock_edits()
    check_names(values, ("name", *TEAM_FIELDS, *ROSTER_KEYS))
    edit(
        team, {key: value for key, value in values.items() if key not in ROSTER_KEYS}, ("name", *TEAM_FIELDS)
    )
    places = {place.user: place for place in team.memberships.select_related("user")}
    members, managers = (_users(key, values.get(key), list(places)) for key in ("members", "managers"))
    whole = {key for key in ROSTER_KEYS if remove and key in values}
    roster = dict.fromkeys([*members, *managers, *(() if "members" in whole else places)])
    shares = _shares(values.get("member_limits"), roster)
    unlimited = dict.fromkeys(LIMIT_FIELDS) if "member_limits" in whole else {}
    managing = set(managers)
    for user in places.keys() - roster.keys():
        places[user].delete()
    for user in roster:
        role = {"is_manager": user in managing} if user in managing or "managers" in whole else {}
        with errors_under(f"member_limits.{user}"):
            place = places.get(user) or Membership.objects.create(team=team, user=user)
            place.unchecked = LIMIT_FIELDS if "member_limits" in team.unchecked else ()
            edit(place, unlimited | shares.get(user, {}) | role, MEMBER_FIELDS)


def _users(place: str, names: Any, at_hand: list[User]) -> list[User]:
    known, users = {user.username: user for user in at_hand}, []
    for name in [] if names is None else typed(place, names, list[str]):
        try:
            users.append(known.get(name) or find_or_create_user(name))
        except ValidationError as error:
            raise ValidationError({place: f"{quoted(name)}: {error.messages[0]}"}) from None
    return users


def _shares(limits: Any, roster: Collection[User]) -> dict[User, dict[str, Any]]:
    shares: dict[User, dict[str, Any]] = {}
    for name, own in ({} if limits is None else typed("member_limits", limits, dict)).items():
        place = f"member_limits.{name}"
        if (user := User.named(name)) is None or user not in roster:
            raise ValidationError({place: "This is no member of the team. Add them to `members`."})
        shares[user] = typed(place, own, dict)
        with errors_under(place):
            check_names(own, LIMIT_FIELDS)
    return shares
