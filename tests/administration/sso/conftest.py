"""A real provider, with Django's test client in place of a browser."""

from datetime import timedelta

import pytest
from django.contrib.auth import get_user
from django.db.models import F
from django.test import Client
from msgspec.structs import force_setattr

from hosting.accounts.callers import identify
from hosting.accounts.models import RefreshToken
from hosting.core.environment import sso_settings
from hosting.core.errors import ApiError
from hosting.core.sso_settings import SsoSettings
from hosting.dashboard.access.sso.rechecks import ask_about_next
from tests.support.provider import running_provider

METADATA, TOKEN = "/.well-known/openid-configuration", "/oauth2/token"


@pytest.fixture(scope="module")
def provider():
    with running_provider() as provider:
        yield provider


def configure(**settings):
    for name, value in settings.items():
        force_setattr(sso_settings, name, value)


@pytest.fixture(autouse=True)
def _configured(provider, cast):
    configure(**provider.settings("http://testserver/sso/callback/"))
    yield
    provider.guards.clear()
    provider.edits.clear()
    configure(**{name: getattr(SsoSettings(), name) for name in SsoSettings.__struct_fields__})


@pytest.fixture
def sign_on(provider):
    """Goes to the provider and back. With `connect`, from that signed-in client's menu."""

    def sign_on(subject, *, connect=None, query=None, **claims):
        provider.set_person(subject, **claims)
        client = connect or Client()
        away = client.post("/sso/") if connect else client.get("/sso/", query)
        return client.get(provider.answer(away.url, sub=subject))

    return sign_on


def user_of(response):
    return get_user(response.client)


def why_refused(secret):
    with pytest.raises(ApiError) as refusal:
        identify(secret)
    return refusal.value.message


def an_hour_passes():
    RefreshToken.objects.update(asked_at=F("asked_at") - timedelta(hours=1))
    while ask_about_next():
        pass
