"""Finds a websocket's credential: a header, a browser token among its subprotocols, or a session cookie."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, parse_cookie

from hosting.accounts.authentication import client_of, headers_of, presented_secret
from hosting.accounts.callers import TOKEN_PREFIX, Caller, identify, identify_without_key, unauthenticated
from hosting.accounts.models import User
from hosting.core.errors import ApiError

SUBPROTOCOL = "russet"
TOKEN_SUBPROTOCOL = "russet.token."


def credential_of(scope: dict[str, Any]) -> Callable[[], Caller]:
    """A check to run on a database thread, at the handshake and again for every request."""
    headers = headers_of(scope)
    for offered in scope["subprotocols"]:
        if offered.startswith(TOKEN_SUBPROTOCOL):
            return partial(_browser, offered.removeprefix(TOKEN_SUBPROTOCOL))
    secret = presented_secret(headers)
    if _session_key(headers) and not secret:
        return partial(member_of, headers)
    return partial(identify, secret, client_of(headers))


def chosen_subprotocol(scope: dict[str, Any]) -> str | None:
    """A browser gives up unless one of those that it offered is chosen."""
    ours = [
        name for name in scope["subprotocols"] if name == SUBPROTOCOL or name.startswith(TOKEN_SUBPROTOCOL)
    ]
    return min(ours, key=len, default=None)


def _browser(token: str) -> Caller:
    if not token.startswith(TOKEN_PREFIX):
        raise unauthenticated("A page must not hold an API key. Have its backend call `POST /v1/tokens`.")
    return identify(token)


def member_of(headers: dict[str, str]) -> Caller:
    # Browsers send cookies with any site's websocket, and apply no CORS to it.
    if not _is_own_origin(headers.get("origin", ""), headers.get("host", "")):
        raise ApiError(403, "permission_denied", "A session works only on Russet's own pages. Use a token.")
    request = HttpRequest()
    request.session = SessionStore(_session_key(headers))
    user = get_user(request)
    if not isinstance(user, User):
        raise unauthenticated("Your session has ended. Sign in again.")
    return identify_without_key(user)


def _session_key(headers: dict[str, str]) -> str | None:
    return parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)


def _is_own_origin(origin: str, host: str) -> bool:
    if settings.PUBLIC_URL:
        return bool(origin == settings.PUBLIC_URL)
    return origin in (f"http://{host}", f"https://{host}")
