"""Slows down the guessing of passwords, in the database, so that it holds across gateways.

Attempts count against where they come from, never against the account alone, which would let anyone lock
the admin out. A browser that has signed in to the account before is a source of its own, so it gets in even
from an address that it shares with a guesser.

One address may be a whole office, or a proxy that nobody has declared. So many wrong passwords from a source
never shut it out. They leave it fewer tries at each account, and its passwords are checked one at a time.
"""

import ipaddress
import logging
import math
import secrets
import threading
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac

from hosting.accounts.models import User
from hosting.dashboard.models import SignInAttempt

WINDOW = timedelta(minutes=15)
TRIES_PER_ACCOUNT = 5
TRIES_PER_SOURCE = 30  # After these, the source is suspect.
SUSPECT_TRIES_PER_ACCOUNT = 2
BROWSER_COOKIE = "russet_browser"
BROWSER_MEMORY = timedelta(days=365)

logger = logging.getLogger(__name__)
_suspects = threading.Lock()  # A check is slow on purpose, and guessers get one core between them.


class Throttle:
    def __init__(self, request: HttpRequest, username: str) -> None:
        # With the password's hash in it, a reset gives the account a fresh count.
        password = User.objects.filter(username=username).values_list("password", flat=True).first()
        self.account = salted_hmac(
            __name__, f"{password} {username.casefold()}", algorithm="sha256"
        ).hexdigest()
        browser = request.get_signed_cookie(BROWSER_COOKIE, None, salt=self.account, max_age=BROWSER_MEMORY)
        self.source = browser or _network(request.META.get("REMOTE_ADDR") or "")
        self.suspect_seconds = 0

    def take_turn(self) -> int:
        """Count an attempt and return 0, or else the seconds until one is allowed."""
        # Written before it is counted, so that attempts made side by side see each other.
        attempt = SignInAttempt.objects.create(source=self.source, account=self.account)
        others = SignInAttempt.objects.filter(source=self.source).exclude(pk=attempt.pk)
        own = others.filter(account=self.account)
        self.suspect_seconds = _wait(others, TRIES_PER_SOURCE)
        as_suspect = min(self.suspect_seconds, _wait(own, SUSPECT_TRIES_PER_ACCOUNT))
        if wait := max(_wait(own, TRIES_PER_ACCOUNT), as_suspect):
            attempt.delete()
        elif others.filter(created_at__gt=timezone.now() - WINDOW).count() == TRIES_PER_SOURCE:
            logger.warning(
                "Many wrong passwords come from %s. If that is your proxy, set RUSSET_PUBLIC_URL, and add it "
                "to RUSSET_PROXY_ADDRESSES.",
                self.source,
            )
        return wait

    def checking(self) -> AbstractContextManager[object]:
        return _suspects if self.suspect_seconds else nullcontext()

    def note_success(self, response: HttpResponse) -> None:
        SignInAttempt.objects.filter(source=self.source, account=self.account).delete()
        response.set_signed_cookie(
            BROWSER_COOKIE,
            secrets.token_hex(16),
            salt=self.account,
            max_age=BROWSER_MEMORY,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Lax",
        )


def expire(**_: object) -> None:
    SignInAttempt.objects.filter(created_at__lt=timezone.now() - WINDOW).delete()


def _wait(attempts: QuerySet[SignInAttempt], limit: int) -> int:
    """Seconds until fewer than `limit` of the attempts are within the window."""
    blocker = attempts.order_by("-created_at")[limit - 1 :].first()
    return max(0, math.ceil((blocker.created_at + WINDOW - timezone.now()).total_seconds())) if blocker else 0


def _network(address: str) -> str:
    """One machine may use any address in its IPv6 /64, so those count as one."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:64]
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
