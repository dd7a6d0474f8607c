"""The exchanges with the provider, by Authlib: the code flow with PKCE and a nonce, and the refresh.

Both end in an `Answer`. Anything else is a `ProviderError`, which says nothing about the person, or, in a
refresh, `Withdrawn`, which does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote_plus

import msgspec
from authlib.integrations.django_client import OAuth, OAuthError

from hosting.core.environment import sso_settings

Claims = dict[str, Any]

TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
# The errors that are about the person. Others are about Russet's client or the provider itself.
REFUSALS = ("invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required")


class ProviderError(Exception):
    """The provider is away, or gave an answer that cannot be trusted. The text is for an admin."""


class Withdrawn(Exception):
    """The provider no longer honours a person's refresh token."""


class Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str = ""
    scopes_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Grant(msgspec.Struct):
    """What it takes to ask about a person again."""

    refresh_token: str
    # What only the last ID token said, since a refresh need not bring a new one.
    id_claims: Claims


class Answer(msgspec.Struct):
    claims: Claims
    grant: Grant | None  # None if the provider gave no refresh token.


class Provider:
    """Making one reads the provider's description of itself."""

    def __init__(self) -> None:
        self._client: Any = OAuth().register(
            "provider",
            client_id=sso_settings.oidc_client_id,
            client_secret=sso_settings.oidc_client_secret,
            server_metadata_url=f"{sso_settings.issuer}/.well-known/openid-configuration",
            client_kwargs={
                "code_challenge_method": "S256",
                "default_timeout": TIMEOUT_SECONDS,
                "token_endpoint_auth_method": "client_secret_post",
            },
        )
        with _provider_faults():
            self._metadata = msgspec.convert(self._client.load_server_metadata(), Metadata)
        if (issuer := self._metadata.issuer).rstrip("/") != sso_settings.issuer:
            raise ProviderError(f"It calls itself {issuer!r}, which RUSSET_OIDC_ISSUER must match.")
        # Providers also list `none`, and algorithms whose key is the client's own secret.
        self._client.server_metadata["id_token_signing_alg_values_supported"] = ALGORITHMS

    def begin(self, redirect_uri: str) -> dict[str, Any]:
        """An attempt, to keep for `redeem`. The browser goes to its `url`, and brings its `state` back."""
        scopes = ["openid", *sso_settings.oidc_scopes]
        if "offline_access" in self._metadata.scopes_supported:
            scopes.append("offline_access")
        # Google has no such scope, and gives a refresh token only when it has just asked for consent.
        options = {"access_type": "offline", "prompt": "consent"} if sso_settings.is_google else {}
        scope = " ".join(dict.fromkeys(scopes))
        attempt = self._client.create_authorization_url(redirect_uri, scope=scope, **options)
        return {**attempt, "redirect_uri": redirect_uri}

    def redeem(self, code: str, attempt: dict[str, Any]) -> Answer:
        with _provider_faults():
            tokens = self._fetch_tokens(
                code=code, code_verifier=attempt["code_verifier"], redirect_uri=attempt["redirect_uri"]
            )
            return self._answer(tokens, self._id_claims(tokens, attempt["nonce"]))

    def refresh(self, grant: Grant) -> dict[str, Any]:
        """New tokens, for `read`. They hold the refresh token to use next time, which may be a new one."""
        with _provider_faults():
            try:
                tokens = self._fetch_tokens(grant_type="refresh_token", refresh_token=grant.refresh_token)
            except OAuthError as error:
                # Dex calls a token that it has revoked a bad request.
                is_dex = error.error == "invalid_request" and str(error.description).startswith(
                    "Refresh token"
                )
                if error.error in REFUSALS or is_dex:
                    raise Withdrawn(str(error)[:500]) from error
                raise
        return tokens | {"refresh_token": tokens.get("refresh_token") or grant.refresh_token}

    def read(self, tokens: dict[str, Any], grant: Grant) -> Answer:
        with _provider_faults():
            return self._answer(
                tokens, self._id_claims(tokens) if tokens.get("id_token") else grant.id_claims
            )

    def _fetch_tokens(self, **fields: Any) -> dict[str, Any]:
        if "client_secret_basic" in self._metadata.token_endpoint_auth_methods_supported:
            # RFC 6749, 2.3.1 has both encoded, which only some releases of Authlib do.
            fields["auth"] = tuple(
                map(quote_plus, (sso_settings.oidc_client_id, sso_settings.oidc_client_secret))
            )
        return dict(self._client.fetch_access_token(**fields))

    def _id_claims(self, tokens: dict[str, Any], nonce: str | None = None) -> Claims:
        if "id_token" not in tokens:
            raise ProviderError("It gave no ID token.")
        issuer = self._metadata.issuer
        options = {
            "iss": {"values": [issuer, issuer.partition("://")[2]] if sso_settings.is_google else [issuer]},
            "aud": {"values": [sso_settings.oidc_client_id]},
        }
        return dict(self._client.parse_id_token(tokens, nonce, options, leeway=CLOCK_SKEW_SECONDS))

    def _answer(self, tokens: dict[str, Any], id_claims: Claims) -> Answer:
        """Some providers put groups in the ID token alone, and others only in the user's information."""
        details: Claims = {"sub": id_claims["sub"]}
        if self._metadata.userinfo_endpoint:
            # Without its expiry, or Authlib would refresh a short-lived token behind our back.
            bearer = {"access_token": tokens["access_token"], "token_type": "Bearer"}
            details = dict(self._client.userinfo(token=bearer))
        if details.get("sub") != id_claims["sub"]:
            raise ProviderError("The user's information is about another subject than the ID token.")
        if details.get("email") not in (None, id_claims.get("email")):
            id_claims.pop("email_verified", None)  # That was said of another address.
        own = {
            name: value
            for name, value in id_claims.items()
            if name not in details or name in ("sub", "email")
        }
        refresh_token = tokens.get("refresh_token")
        return Answer(own | details, Grant(refresh_token, own) if refresh_token else None)


@contextmanager
def _provider_faults() -> Iterator[None]:
    """Whatever a provider answers, Authlib passes on as the error of the library that first trips over it."""
    try:
        yield
    except (ProviderError, Withdrawn):
        raise
    except Exception as error:
        raise ProviderError(f"{type(error).__name__}: {str(error)[:500]}") from error
