"""`/v1/admin/keys`. It makes no admin keys, so that a stolen one cannot outlast its revocation."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.dates import parse_expiry
from hosting.accounts.models import LIMIT_FIELDS, ApiKey, Team, User
from hosting.api.admin.base import AdminView, Name, Page, PageQuery, body_shape, found, reply, row_shape
from hosting.api.admin.teams import find_team
from hosting.api.admin.users import find_user
from hosting.core.editing import check_names, edit, errors_under, typed, values_of
from hosting.core.errors import quoted
from hosting.gateway.dialect import Json
from hosting.transport.operations import Operation

WRITTEN = ("name", "expires_at", "flex", "local_only", *LIMIT_FIELDS)
SHOWN = (*WRITTEN, "prefix", "admin", "created_at", "revoked_at")
_OWNERS = {"user": str | None, "team": str | None, "state": str}
AdminKey = row_shape("AdminKey", ApiKey, SHOWN, **_OWNERS)
IssuedKey = row_shape("IssuedKey", ApiKey, SHOWN, **_OWNERS, secret=str)
NewKeyFields = body_shape("NewKeyFields", ApiKey, WRITTEN, user=str, team=str)
KeyFields = body_shape("KeyFields", ApiKey, WRITTEN, team=str)


class KeyQuery(PageQuery):
    user: Name = ""
    team: Name = ""


class KeysView(AdminView):
    operations = {
        "get": Operation("listKeys", "List keys", Page[AdminKey], query=KeyQuery),  # type: ignore[valid-type]
        "post": Operation(
            "createKey", "Issue a key; with a team and no user, a service key", IssuedKey, NewKeyFields
        ),
    }

    def get(self, request: Request) -> Response:
        query, keys = self.query(KeyQuery), ApiKey.objects.select_related("user", "team")
        if query.user:
            keys = keys.filter(user=find_user(query.user))
        if query.team:
            keys = keys.filter(team=find_team(query.team))
        return self.page(keys, query, lambda key: AdminKey(**_values(key)))

    def post(self, request: Request) -> Response:
        values = self.body()
        check_names(values, ("user", "team", *WRITTEN))
        user, team = _take(values, "user", User), _take(values, "team", Team)
        if not (user or team):
            raise ValidationError({"user": "Name the key's user, or only a `team` for a service key."})
        with transaction.atomic():
            key = ApiKey(user=user or team.service_user(), team=team)
            secret = key.generate_secret()
            edit(key, _with_expiry_read(values), WRITTEN)
        return reply(IssuedKey(**_values(key), secret=secret))


class KeyView(AdminView):
    operations = {
        "get": Operation("retrieveKey", "Describe a key", AdminKey),
        "patch": Operation("updateKey", "Change a key", AdminKey, KeyFields),
        "delete": Operation("revokeKey", "Revoke a key, which stays listed", AdminKey),
    }

    def get(self, request: Request, key_id: int) -> Response:
        return reply(AdminKey(**_values(_find(key_id))))

    def patch(self, request: Request, key_id: int) -> Response:
        key, values = _find(key_id), self.body()
        check_names(values, ("team", *WRITTEN))
        if key.admin and "expires_at" in values:  # Or a key that is meant to expire could make itself last.
            message = "An admin key's expiry cannot be changed here. Use the dashboard, or revoke the key."
            raise ValidationError({"expires_at": message})
        moved = {"team": _take(values, "team", Team)} if "team" in values else {}
        edit(key, _with_expiry_read(values), WRITTEN, **moved)
        return reply(AdminKey(**_values(key)))

    def delete(self, request: Request, key_id: int) -> Response:
        (key := _find(key_id)).revoke()
        return reply(AdminKey(**_values(key)))


def _find(key_id: int) -> ApiKey:
    return found(ApiKey.objects.filter(pk=key_id).first(), "key", key_id)


def _take(values: Json, field: str, kind: type[User] | type[Team]) -> Any:
    if (name := values.pop(field, None)) is None:
        return None
    if (row := kind.named(typed(field, name, str))) is None:
        raise ValidationError({field: f"There is no {field} {quoted(name)}. Create it first."})
    return row


def _with_expiry_read(values: Json) -> Json:
    if values.get("expires_at") is None:
        return values
    with errors_under("expires_at"):
        return values | {"expires_at": parse_expiry(str(values["expires_at"]))}


def _values(key: ApiKey) -> Json:
    owners = {"user": None if key.is_service else key.user.username, "team": key.team and key.team.name}
    return values_of(key, ("id", *SHOWN, "state")) | owners
