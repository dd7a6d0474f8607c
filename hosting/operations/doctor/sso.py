"""Checks that the provider of single sign-on answers, and that somebody is kept out."""

from collections.abc import Iterator

from hosting.core.environment import sso_settings
from hosting.dashboard.access.sso.provider import ProviderError, discover
from hosting.operations.doctor.findings import Finding

SUBJECT = "single sign-on"


def check_sso() -> Iterator[Finding]:
    if not sso_settings.issuer:
        return
    try:
        discover()
    except ProviderError as error:
        yield Finding("FAIL", SUBJECT, f"Cannot use the provider. Check RUSSET_OIDC_ISSUER. {error}")
    else:
        yield Finding("ok", SUBJECT, f"{sso_settings.issuer} answers.")
    if not (sso_settings.allowed_domains or sso_settings.allowed_groups):
        text = (
            "Anyone whom the provider signs in gets an account. Set RUSSET_OIDC_ALLOWED_DOMAINS or _GROUPS."
        )
        yield Finding("warn", SUBJECT, text)
