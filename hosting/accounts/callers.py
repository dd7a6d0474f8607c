"""Who is asking. A credential is looked up anew for each request, so that revoking it bites at once."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.core import signing

from hosting.accounts.models import ApiKey, Limited, Membership, Team, User
from hosting.accounts.models.keys import no_team_message
from hosting.core.errors import ApiError
from hosting.core.sql import Table, fetch
from inference.jobs import PrefixScope

TOKEN_PREFIX = "rst_"
_TOKEN_SALT = "russet.browser-token"
# A websocket subprotocol, which carries the token, may not hold Django's usual colon.
_TOKEN_SEPARATOR = "~"

_KEYS, _USERS = Table(ApiKey, "k"), Table(User, "u")
_TEAMS, _MEMBERSHIPS = Table(Team, "t"), Table(Membership, "m")
_KEY_WITH_HOLDERS = f"""
    SELECT {_KEYS.columns}, {_USERS.columns}, {_TEAMS.columns}, {_MEMBERSHIPS.columns}
    FROM accounts_apikey AS k
    JOIN accounts_user AS u ON u.id = k.user_id
    LEFT JOIN accounts_team AS t ON t.id = k.team_id
    LEFT JOIN accounts_membership AS m ON m.team_id = t.id AND m.user_id = u.id
"""
_IN_LOCAL_ONLY_TEAM = """
    SELECT 1 FROM accounts_membership AS m JOIN accounts_team AS t ON t.id = m.team_id
    WHERE m.user_id = %s AND t.local_only
"""
MAX_HOPS = 3  # Russets that are each other's fallback would otherwise pass a request round for ever.


@dataclass(frozen=True)
class Caller:
    user: User
    key: ApiKey | None = None  # None: signed in with a cookie.
    subject: str = ""  # Set when the credential is a browser token.
    only_model: str | None = None
    in_batch: bool = False  # It asks through a line of a batch, and is not waiting for the reply.
    chosen_team_id: int | None = None  # For a caller with no key.
    client: str = ""  # The program that asks, as it names itself.
    hops: int = 0  # How many Russets have passed this request on, each to an outside model.

    @cached_property
    def membership(self) -> Membership | None:
        """With no key or choice to name a team, it is the one that the user joined first. This may query."""
        if self.key:
            return self.key.membership
        places = self.user.memberships.select_related("team")
        return (places.filter(team=self.chosen_team_id) if self.chosen_team_id else places).first()

    @property
    def team(self) -> Team | None:
        if self.membership:
            return self.membership.team
        return self.key.team if self.key else None

    @property
    def limit_holders(self) -> list[Limited]:
        return [holder for holder in (self.user, self.key, self.membership, self.team) if holder]

    @property
    def scope(self) -> str:
        """Stored data is shared within one scope, and no further."""
        if self.key and self.user.service_of_id:  # Or a manager's new key could read what the others stored.
            return f"{self.user.pk}.{self.key.pk}/{self.subject}"
        return f"{self.user.pk}/{self.subject}"

    def prefix_scope(self, model: str) -> PrefixScope:
        """As `scope`, but a team's members may share theirs. An app's own users never do."""
        if self.key and self.user.service_of_id:
            return self.key.prefix_scope(model, self.subject)
        if (place := self.membership) and place.team.shared_cache and not self.subject:
            is_known = bool(place.team.cache_secret)
            shared = place.team.prefix_scope(model)
            # A secret that was not read with the membership may be newer than their leaving.
            if is_known or Membership.objects.filter(pk=place.pk).exists():
                return shared
        return self.user.prefix_scope(model, self.subject)

    @cached_property
    def is_local_only(self) -> bool:
        """A team's mark binds its members with any key, or one of another team would get around it.

        This may query, so ask only where an outside model is in question.
        """
        if any(holder.local_only for holder in (self.user, self.key, self.team) if holder):
            return True
        return self.hops >= MAX_HOPS or bool(fetch(_IN_LOCAL_ONLY_TEAM, [self.user.pk]))

    def may_use(self, model: str) -> bool:
        return self.only_model in (None, model) and all(h.allows_model(model) for h in self.limit_holders)


class Spender(NamedTuple):
    """Whose running work is, as its record says."""

    user_id: int | None
    key_id: int | None
    team_id: int | None


def unauthenticated(message: str) -> ApiError:
    return ApiError(401, "invalid_api_key", message, headers={"www-authenticate": "Bearer"})


def identify(secret: str, client: str = "") -> Caller:
    """The holder of an API key or a browser token."""
    if not secret:
        raise unauthenticated("No API key was sent. Send one in the header `Authorization: Bearer KEY`.")
    if not secret.startswith(TOKEN_PREFIX):
        key = _usable_key("digest", ApiKey.digest_of(secret))
        return Caller(key.user, key, client=client)
    try:
        key_id, subject, model, expires_at = _signer().unsign_object(secret.removeprefix(TOKEN_PREFIX))
    except signing.BadSignature:
        raise unauthenticated("The token is not valid. Ask your app's backend for a new one.") from None
    if expires_at <= time.time():
        raise unauthenticated("The token has expired. Ask your app's backend for a new one.")
    key = _usable_key("id", key_id)
    return Caller(key.user, key, subject, model, client=client)


def identify_without_key(user: User | None, team_id: int | None = None, *, in_batch: bool = False) -> Caller:
    """Somebody who works from the dashboard, if they may still spend, and in that team if one is given."""
    if user is None or not user.is_active:
        raise unauthenticated("Your account was deactivated or deleted. Ask an admin.")
    if user.has_lapsed and not user.is_being_rescued:
        raise unauthenticated("Single sign-on no longer vouches for you. Sign in again.")
    caller = Caller(user, in_batch=in_batch, chosen_team_id=team_id)
    if team_id and not caller.membership:
        raise unauthenticated("You have left the team that this is charged to.")
    if user.needs_team and not caller.membership:
        raise ApiError(403, "permission_denied", no_team_message(user))
    return caller


def identify_for_batch(user_id: int, key_id: int | None, team_id: int | None = None) -> Caller:
    """Whoever started a batch, with a key or from the dashboard for that team, if they still could."""
    if key_id is not None:
        key = _usable_key("id", key_id)
        return Caller(key.user, key, in_batch=True)
    return identify_without_key(User.objects.filter(pk=user_id).first(), team_id, in_batch=True)


def refusals_of(spenders: Collection[Spender]) -> dict[Spender, ApiError]:
    """Those whose access has ended since their work began, each with the error that says why."""
    users = User.objects.in_bulk({spender.user_id for spender in spenders})
    key_ids = [*{spender.key_id for spender in spenders if spender.key_id}]
    keys = {key.pk: key for key in _find_keys("id", key_ids)} if key_ids else {}
    refusals = {}
    for spender in spenders:
        user = users.get(spender.user_id)
        try:
            if spender.key_id and user and user.is_active:
                _check_key(keys.get(spender.key_id))
            else:
                identify_without_key(user, spender.team_id)
        except ApiError as error:
            refusals[spender] = error
    return refusals


def mint_token(key: ApiKey, subject: str, model: str | None, expires_at: int) -> str:
    """A browser token. It is signed, not stored, and lives no longer than its key."""
    return TOKEN_PREFIX + _signer().sign_object([key.pk, subject, model, expires_at])


def _signer() -> signing.Signer:
    return signing.Signer(salt=_TOKEN_SALT, sep=_TOKEN_SEPARATOR)


def _find_keys(column: str, wanted: Sequence[object]) -> Iterator[ApiKey]:
    """The keys with all whose limits apply to them, in one query."""
    for row in fetch(f"{_KEY_WITH_HOLDERS} WHERE k.{column} IN ({', '.join(['%s'] * len(wanted))})", wanted):
        values = list(row)
        key, user, team = _KEYS.take(values), _USERS.take(values), _TEAMS.take(values)
        assert key
        assert user
        key.user, key.team, key.membership = user, team, _MEMBERSHIPS.take(values)
        if key.membership and team:
            key.membership.team = team
        yield key


def _usable_key(column: str, value: object) -> ApiKey:
    return _check_key(next(_find_keys(column, [value]), None))


def _check_key(key: ApiKey | None) -> ApiKey:
    if key is None:
        raise unauthenticated("The API key is not valid. Check it, or make one in the dashboard.")
    if key.state == "active":
        return key
    if key.state == "deactivated":
        raise unauthenticated("The API key's user is deactivated. Ask an admin.")
    if key.state == "lapsed":
        raise unauthenticated(
            "The API key has lapsed. It works again once its user signs in to the dashboard."
        )
    if key.state == "left team":
        raise unauthenticated(f"The API key's user has left its team, {key.team}. Make a new key.")
    if key.state == "no team":
        raise unauthenticated("The API key has no team, and its user needs one. Ask an admin to give it one.")
    raise unauthenticated(f"The API key is {key.state}. Make a new one in the dashboard.")
