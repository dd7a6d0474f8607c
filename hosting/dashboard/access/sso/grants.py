"""Keeps each person's grant encrypted, so that a copy of the database opens nothing at the provider."""

from base64 import urlsafe_b64encode

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from django.utils import timezone
from django.utils.crypto import salted_hmac

from hosting.accounts.models import RefreshToken, User
from hosting.dashboard.access.sso.provider import Grant


def keep(user: User, grant: Grant) -> None:
    RefreshToken.objects.update_or_create(
        user=user, defaults={"sealed": seal(grant), "asked_at": timezone.now()}
    )


def seal(grant: Grant) -> str:
    return _cipher().encrypt(msgspec.json.encode(grant)).decode()


def unseal(sealed: str) -> Grant | None:
    """None if it was sealed under another secret key, as after a restore."""
    try:
        return msgspec.json.decode(_cipher().decrypt(sealed), type=Grant)
    except InvalidToken:
        return None


def _cipher() -> Fernet:
    return Fernet(urlsafe_b64encode(salted_hmac("russet.refresh-token", "", algorithm="sha256").digest()))
