"""There are two roles. An admin may do everything; a member has their own keys, usage and a playground."""

from typing import cast

from django.http import HttpRequest

from hosting.accounts.models import User


def is_admin(request: HttpRequest) -> bool:
    return isinstance(request.user, User) and request.user.is_superuser


def signed_in_user(request: HttpRequest) -> User:
    """For views that have already required a sign-in."""
    return cast(User, request.user)
