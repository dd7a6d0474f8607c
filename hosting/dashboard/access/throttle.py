"""Slows down the guessing of passwords, in the database, so that it holds across gateways.

Attempts count against where they come from, never against the account alone, which would let anyone lock
the admin out. A browser that has signed in to the account before is a source of its own, so it gets in even
from an address that it shares with a guesser.
"""

import ipaddress
import math
import secrets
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
TRIES_PER_SOURCE = 30
BROWSER_COOKIE = "russet_browser"
BROWSER_MEMORY = timedelta(days=365)


class Throttle:
    def __init__(self, request: HttpRequest, username: str) -> None:
        # With the password's hash in it, a reset gives the account a fresh count.
        password = User.objects.filter(username=username).values_list("password", flat=True).first()
        self.account = salted_hmac(
            __name__, f"{password} {username.casefold()}", algorithm="sha256"
        ).hexdigest()
        browser = request.get_signed_cookie(BROWSER_COOKIE, None, salt=self.account, max_age=BROWSER_MEMORY)
        self.source = browser or _network(request.META.get("REMOTE_ADDR") or "")

    def take_turn(self) -> int:
        """Count an attempt and return 0, or else the seconds until one is allowed."""
        # Written before it is counted, so that attempts made side by side see each other.
        attempt = SignInAttempt.objects.create(source=self.source, account=self.account)
        others = SignInAttempt.objects.filter(source=self.source).exclude(pk=attempt.pk)
        wait = max(
            _wait(others, TRIES_PER_SOURCE), _wait(others.filter(account=self.account), TRIES_PER_ACCOUNT)
        )
        if wait:
            attempt.delete()
        return wait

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
