"""Who is acting, and from where. Pages and the admin API say so; anything else is this process's own work."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
from django.core.management import get_commands
from django.db import models
from django.http import HttpRequest, HttpResponse


class Channel(models.TextChoices):
    DASHBOARD = "dashboard", "dashboard"
    API = "api", "admin API"
    COMMAND = "command", "command line"
    SSO = "sso", "single sign-on"


@dataclass(frozen=True, eq=False)  # asgiref compares contexts on the loop, where a lazy user cannot be read.
class _Origin:
    channel: Channel
    request: HttpRequest
    user: Any
    via: str


_origin: ContextVar[_Origin | None] = ContextVar("audit_origin", default=None)


def acting(channel: Channel, request: HttpRequest, user: Any, via: str = "") -> AbstractContextManager[None]:
    return _within(_Origin(channel, request, user, via))


def acting_as(user: Any) -> AbstractContextManager[None]:
    """For a request that finds out along the way whose it is."""
    origin = _origin.get()
    return _within(origin and replace(origin, user=user))


@contextmanager
def _within(origin: _Origin | None) -> Iterator[None]:
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def as_the_visitor(request: HttpRequest) -> HttpResponse:
        with acting(Channel.DASHBOARD, request, request.user):
            return get_response(request)

    return as_the_visitor


def actor_columns(user: Any) -> dict[str, Any]:
    return {"actor": user.username, "actor_id": user.pk} if user else {"actor": "", "actor_id": None}


def origin_columns() -> dict[str, Any]:
    if (origin := _origin.get()) is None:
        account = os.environ.get("SUDO_USER") or psutil.Process().username()
        return {
            "actor": f"os:{account}",  # No user's name may hold a colon.
            "channel": Channel.COMMAND,
            "via": _command(),
            "address": socket.gethostname(),
        }
    address = origin.request.META.get("REMOTE_ADDR") or ""
    return actor_columns(origin.user) | {"channel": origin.channel, "via": origin.via, "address": address}


def _command() -> str:
    """Without its arguments, which may hold a key."""
    known = {"manage", *get_commands()}
    return " ".join([Path(sys.argv[0]).name, *(word for word in sys.argv[1:2] if word in known)])
