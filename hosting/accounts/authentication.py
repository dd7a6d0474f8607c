"""Reads a credential from a request's headers."""

import re
from collections.abc import Mapping
from typing import Any

from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from hosting.accounts.callers import Caller, identify
from hosting.accounts.models import User

CLIENT_LENGTH = 40

_PRODUCT = re.compile(rf"[\w.-]{{1,{CLIENT_LENGTH}}}", re.ASCII)


def headers_of(scope: Mapping[str, Any]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def presented_secret(headers: Mapping[str, str]) -> str:
    """The bearer token, or else the `x-api-key` that Anthropic's clients send."""
    return bearer_token(headers) or headers.get("x-api-key", "").strip()


def client_of(headers: Mapping[str, str]) -> str:
    """The first product in the User-Agent, without its version."""
    product = _PRODUCT.match(headers.get("user-agent", "").strip())
    return product[0] if product else ""


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Caller]:
        caller = identify(presented_secret(request.headers), client_of(request.headers))
        return caller.user, caller
