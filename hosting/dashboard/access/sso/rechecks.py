"""Asks the provider again about everybody who has signed on, since it tells nobody that a person has left.

Every gateway runs this, and these hold:

- One gateway at a time uses a refresh token, and saves its successor before anything else. A provider that
  rotates tokens takes a second use for theft, and revokes them all.
- Only a refusal ends somebody's access. An outage, or a mistake in Russet's settings, changes nothing,
  however long it lasts. Answers that cannot be used end it once the person is overdue.
- An answer counts only while its token is still the stored one, so it never undoes a newer sign-in.
"""

import logging
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from hosting.accounts.models import RefreshToken
from hosting.audit.models import Entry
from hosting.audit.origins import Channel, acting
from hosting.core.database import DatabaseThreads
from hosting.core.environment import sso_settings
from hosting.core.rows import lock_edits
from hosting.dashboard.access.sso.accounts import Person, update
from hosting.dashboard.access.sso.grants import seal, unseal
from hosting.dashboard.access.sso.provider import Answer, Grant, Provider, ProviderError, Withdrawn
from hosting.gateway.upkeep import repeat

logger = logging.getLogger(__name__)

LOOKS_IN_A_PERIOD = 30
# The longest that one person's exchanges take, each of which has a timeout.
CLAIM = timedelta(minutes=2)

_thread = DatabaseThreads("sign-on", 1)  # Of its own, since a provider may be slow.


async def run() -> None:
    async def ask_all() -> None:
        while await _thread.run(ask_about_next):
            pass

    await repeat(ask_all, sso_settings.oidc_recheck_seconds / LOOKS_IN_A_PERIOD)


def ask_about_next() -> bool:
    """About whoever has waited longest. False if nobody is due, or the provider is away."""
    if (stored := _due().select_related("user").order_by("asked_at").first()) is None:
        return False
    try:
        provider = Provider()
    except ProviderError as error:
        logger.error("Cannot ask %s who may still sign in: %r", sso_settings.issuer, str(error))
        return False
    if not (_due() & _unchanged(stored)).update(asked_at=timezone.now() + CLAIM):
        return True  # Another gateway was quicker.
    try:
        with acting(Channel.SSO, HttpRequest(), None, via=sso_settings.issuer):
            _ask(provider, stored)
    except ProviderError as error:
        logger.error("Cannot ask %s about user %d: %r", sso_settings.issuer, stored.user.pk, str(error))
    finally:
        _unchanged(stored).update(asked_at=timezone.now())
    return True


def _due() -> QuerySet[RefreshToken]:
    """A little early, so that the wait for the next look does not make the period longer."""
    period = timedelta(seconds=sso_settings.oidc_recheck_seconds) * (1 - 1 / LOOKS_IN_A_PERIOD)
    return RefreshToken.usable().filter(user__is_active=True, asked_at__lte=timezone.now() - period)


def _unchanged(stored: RefreshToken) -> QuerySet[RefreshToken]:
    return RefreshToken.objects.filter(pk=stored.pk, sealed=stored.sealed)


def _ask(provider: Provider, stored: RefreshToken) -> None:
    if (grant := unseal(stored.sealed)) is None:
        _lapse(stored, "The secret key has changed, so the provider cannot be asked about them.")
        return
    try:
        tokens = provider.refresh(grant)
    except Withdrawn as refusal:
        _lapse(stored, f"The provider refused: {refusal}")
        return
    if _replace(stored, Grant(tokens["refresh_token"], grant.id_claims)):
        answer = provider.read(tokens, grant)
        try:
            _follow(stored, answer)
        except ProviderError as error:
            if stored.user.is_overdue:
                _lapse(stored, f"The provider's answers have long been of no use. {error}")
            raise


def _replace(stored: RefreshToken, grant: Grant) -> bool:
    if is_current := bool(_unchanged(stored).update(sealed=(sealed := seal(grant)))):
        stored.sealed = sealed
    return is_current


@transaction.atomic
def _follow(stored: RefreshToken, answer: Answer) -> None:
    person = Person.of(answer.claims)
    if person.subject != stored.user.oidc_subject:
        raise ProviderError("It answered about another subject.")
    lock_edits()
    if reason := person.why_not_allowed():
        _lapse(stored, reason)
    elif answer.grant and _replace(stored, answer.grant):
        stored.user.refresh_from_db()
        update(stored.user, person)


@transaction.atomic
def _lapse(stored: RefreshToken, note: str) -> None:
    lock_edits()
    if _unchanged(stored).exists():
        stored.user.lapse()
        Entry.objects.record("lapse", "user", stored.user, note=note)
