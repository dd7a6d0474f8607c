"""`/v1/admin/users`."""

from typing import Any

from django.core.exceptions import ValidationError
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.editing import USER_FIELDS, new_user
from hosting.accounts.models import User
from hosting.api.admin.base import (
    AdminView,
    Deleted,
    Page,
    PageQuery,
    body_shape,
    delete,
    reply,
    row_shape,
)
from hosting.core.editing import edit, values_of
from hosting.core.errors import ApiError, invalid
from hosting.erasure.erasing import erase
from hosting.erasure.person import Person
from hosting.transport.operations import Operation

WRITTEN = ("username", *USER_FIELDS)
SHOWN = (*WRITTEN, "date_joined", "last_login")
AdminUser = row_shape("AdminUser", User, SHOWN, teams=list[str])
UserFields = body_shape("UserFields", User, WRITTEN)
_ASK_ANOTHER = "Admins cannot demote, deactivate or delete themselves. Ask another admin."


class Erased(Struct):
    remains: str | None  # What could not be wiped, if anything.
    erased: bool = True


class UsersView(AdminView):
    operations = {
        "get": Operation("listUsers", "List users", Page[AdminUser], query=PageQuery),  # type: ignore[valid-type]
        "post": Operation("createUser", "Create a user, who has no password", AdminUser, UserFields),
    }

    def get(self, request: Request) -> Response:
        return self.page(User.people().prefetch_related("teams"), self.query(PageQuery), _described)

    def post(self, request: Request) -> Response:
        edit(user := new_user(), self.body(), WRITTEN)
        return reply(_described(user))


class UserView(AdminView):
    operations = {
        "get": Operation("retrieveUser", "Describe a user", AdminUser),
        "patch": Operation("updateUser", "Change or deactivate a user", AdminUser, UserFields),
        "delete": Operation("deleteUser", "Delete a user and their keys", Deleted),
    }

    def get(self, request: Request, username: str) -> Response:
        return reply(_described(find_user(username)))

    def patch(self, request: Request, username: str) -> Response:
        user, values = find_user(username), self.body()
        for field in user.protected_fields(self.caller.user):
            if field in values and values[field] != getattr(user, field):
                raise ValidationError({field: _ASK_ANOTHER})
        edit(user, values, WRITTEN)
        return reply(_described(user))

    def delete(self, request: Request, username: str) -> Response:
        if (user := find_user(username)).protected_fields(self.caller.user):
            raise invalid(None, _ASK_ANOTHER)
        return delete(user)


class EraseView(AdminView):
    operations = {"post": Operation("eraseUser", "Remove a person's text, name and address for good", Erased)}

    def post(self, request: Request, username: str) -> Response:
        if (person := Person.named(username)) is None:
            raise _no_such_user()
        return reply(Erased(erase(person, self.caller.user) or None))


def find_user(name: str) -> User:
    if (user := User.named(name)) is None:
        raise _no_such_user()
    return user


def _no_such_user() -> ApiError:
    """The message is kept as a refusal, so it must not bring back a name that has been erased."""
    return ApiError(404, "not_found", "There is no user of that name. `GET /v1/admin/users` lists them.")


def _described(user: User) -> Any:
    teams = [team.name for team in user.teams.all()]
    return AdminUser(user.pk, **values_of(user, SHOWN), teams=teams)
