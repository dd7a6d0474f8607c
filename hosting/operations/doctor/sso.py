"""Checks that the provider of single sign-on answers, and can be asked about everybody."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from hosting.accounts.models import RefreshToken, User
from hosting.core.environment import sso_settings
from hosting.dashboard.access.sso.provider import Provider, ProviderError
from hosting.operations.doctor.findings import Finding

SUBJECT = "single sign-on"


def check_sso() -> Iterator[Finding]:
    if not sso_settings.issuer:
        return
    try:
        Provider()
    except ProviderError as error:
        yield Finding("FAIL", SUBJECT, f"Cannot use the provider. Check RUSSET_OIDC_ISSUER. {error}")
    else:
        yield Finding("ok", SUBJECT, f"{sso_settings.issuer} answers.")


def check_rechecks() -> Iterator[Finding]:
    """It needs the database."""
    if not sso_settings.issuer:
        return
    linked = User.objects.filter(is_active=True, oidc_confirmed_at__isnull=False)
    askable = RefreshToken.usable().values("user")
    if count := sum(not user.has_lapsed for user in linked.exclude(pk__in=askable)):
        text = (
            f"The provider cannot be asked about {count} of the users, who have no refresh token. Allow the "
            "client refresh tokens there, and have them sign in again. `russet sso list` shows who."
        )
        yield Finding("warn", SUBJECT, text)
    overdue = timezone.now() - 2 * timedelta(seconds=sso_settings.oidc_recheck_seconds)
    if count := linked.filter(pk__in=askable, oidc_confirmed_at__lt=overdue).count():
        text = f"The provider has not answered about {count} of the users lately. The gateway's log says why."
        yield Finding("warn", SUBJECT, text)
