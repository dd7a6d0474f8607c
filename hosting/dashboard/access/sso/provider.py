"""The exchange with the provider: the code flow with PKCE and a nonce, by mozilla-django-oidc.

The library wants every endpoint as a setting, checks neither a token's issuer nor its audience, and finds
users by e-mail. So here the endpoints are discovered, the token is checked in full, and claims come back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, quote_plus, urlsplit

import jwt
import msgspec
import requests
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest
from django.urls import reverse
from mozilla_django_oidc.auth import OIDCAuthenticationBackend
from mozilla_django_oidc.views import OIDCAuthenticationRequestView

from hosting.core.environment import sso_settings
from hosting.dashboard.pages import public_url

Claims = dict[str, Any]

TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class ProviderError(Exception):
    """The provider is away, or gave an answer that cannot be trusted. The text is for an admin."""


class Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str = ""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


def discover() -> Metadata:
    with _provider_faults():
        address = f"{sso_settings.issuer}/.well-known/openid-configuration"
        response = requests.get(address, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
        metadata = msgspec.json.decode(response.content, type=Metadata)
    if metadata.issuer.rstrip("/") != sso_settings.issuer:
        raise ProviderError(f"It calls itself {metadata.issuer!r}, which RUSSET_OIDC_ISSUER must match.")
    return metadata


def authorization_url(request: HttpRequest, **notes: object) -> str:
    """Where to send the browser. The attempt is kept in its session, with these notes."""
    address: str = _Redirect(request).get(request).url
    [state] = parse_qs(urlsplit(address).query)["state"]
    request.session["oidc_states"][state] |= notes | {"next": request.session.pop("oidc_login_next")}
    return address


def take_attempt(request: HttpRequest) -> dict[str, Any] | None:
    """What `authorization_url` kept for the state that has come back. It can be taken once."""
    attempt: dict[str, Any] | None = request.session.get("oidc_states", {}).pop(
        request.GET.get("state"), None
    )
    if attempt:
        request.session.save()  # Django would not, if the answer is a 502.
    return attempt


def redeem(request: HttpRequest, attempt: dict[str, Any]) -> Claims:
    with _provider_faults():
        client = _Client(request)
        claims: Claims = client.authenticate(
            request, nonce=attempt["nonce"], code_verifier=attempt["code_verifier"]
        )
    return claims


@contextmanager
def _provider_faults() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, msgspec.MsgspecError, jwt.PyJWTError, SuspiciousOperation) as error:
        raise ProviderError(f"{type(error).__name__}: {str(error)[:500]}") from error


class _Discovered:
    """Gives one of the library's classes its settings."""

    def __init__(self, request: HttpRequest) -> None:
        self.metadata = metadata = discover()
        self.redirect_uri = public_url(request, reverse("sso_callback"))
        self._settings = {
            "OIDC_OP_AUTHORIZATION_ENDPOINT": metadata.authorization_endpoint,
            "OIDC_OP_TOKEN_ENDPOINT": metadata.token_endpoint,
            "OIDC_OP_USER_ENDPOINT": metadata.userinfo_endpoint,
            "OIDC_OP_JWKS_ENDPOINT": metadata.jwks_uri,
            "OIDC_RP_CLIENT_ID": sso_settings.oidc_client_id,
            "OIDC_RP_CLIENT_SECRET": sso_settings.oidc_client_secret,
            "OIDC_RP_SCOPES": " ".join(dict.fromkeys(["openid", *sso_settings.oidc_scopes])),
            "OIDC_RP_SIGN_ALGO": "RS256",  # Makes it fetch the provider's key, which has its own algorithm.
            "OIDC_AUTHENTICATION_CALLBACK_URL": "sso_callback",
            "OIDC_AUTH_REQUEST_EXTRA_PARAMS": {"redirect_uri": self.redirect_uri},
            "OIDC_TOKEN_USE_BASIC_AUTH": "client_secret_basic"
            in metadata.token_endpoint_auth_methods_supported,
            "OIDC_USE_PKCE": True,
            "OIDC_TIMEOUT": TIMEOUT_SECONDS,
        }
        super().__init__()

    def get_settings(self, name: str, default: Any = None) -> Any:
        return self._settings.get(name, default)


class _Redirect(_Discovered, OIDCAuthenticationRequestView):  # type: ignore[misc]
    pass


class _Client(_Discovered, OIDCAuthenticationBackend):  # type: ignore[misc]
    def get_token(self, payload: dict[str, str]) -> Any:
        if self.get_settings("OIDC_TOKEN_USE_BASIC_AUTH"):  # RFC 6749, 2.3.1.
            payload["client_secret"] = quote_plus(payload["client_secret"])
        return super().get_token(payload | {"redirect_uri": self.redirect_uri})

    def retrieve_matching_jwk(self, token: str) -> jwt.PyJWK:
        """A provider that has one key need not name it, though the library insists."""
        header = jwt.get_unverified_header(token)
        response = requests.get(self.metadata.jwks_uri, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
        for key in jwt.PyJWKSet.from_json(response.text).keys:
            is_named = header.get("kid") in (None, key.key_id)
            if is_named and key.public_key_use != "enc" and key.algorithm_name == header.get("alg"):
                return key
        raise ProviderError("It does not publish the key with which the ID token is signed.")

    def get_payload_data(self, token: str, key: jwt.PyJWK) -> Claims:
        client_id = sso_settings.oidc_client_id
        claims = jwt.decode(
            token,
            key,
            ALGORITHMS,
            options={"require": ["exp", "sub"]},
            issuer=self.metadata.issuer,
            audience=client_id,
            leeway=CLOCK_SKEW_SECONDS,
        )
        if claims.get("azp", client_id) != client_id:
            raise ProviderError("The ID token was issued to another client.")
        return claims

    def get_or_create_user(self, access_token: str, id_token: str, payload: Claims) -> Claims:
        """Some providers put groups in the ID token alone, and others only in the user's information."""
        if not self.metadata.userinfo_endpoint:
            return payload
        details = msgspec.convert(self.get_userinfo(access_token, id_token, payload), Claims)
        if details.get("sub") != payload["sub"]:
            raise ProviderError("The user's information is about another subject than the ID token.")
        if details.get("email") not in (None, payload.get("email")):
            payload.pop("email_verified", None)  # That was said of another address.
        return payload | details
