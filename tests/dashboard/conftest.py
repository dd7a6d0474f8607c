import secrets

import pytest
from django.test import Client
from playwright.sync_api import expect

from hosting.accounts.models import ApiKey, User
from hosting.gateway.service import gateway
from hosting.records.closing import Outcome, close_records
from hosting.records.models import Excerpt, ParserFailure, Request
from tests.dashboard.browser import CASES, PATIENCE_MS, chromium, new_profile, session_of, watched
from tests.dashboard.pages import PASSWORD, signed_in
from tests.support.deployment import Deployment


@pytest.fixture
def admin_user(db):
    return User.objects.create_superuser("admin", password=PASSWORD)


@pytest.fixture
def member(db):
    return User.objects.create_user("member", password=PASSWORD)


@pytest.fixture
def outsider(db):
    return User.objects.create_user("outsider", password=PASSWORD)


@pytest.fixture
def as_admin(admin_user):
    return signed_in(admin_user)


@pytest.fixture
def as_member(member):
    return signed_in(member)


@pytest.fixture
def anonymous(db):
    return Client()


@pytest.fixture
def key(member):
    return ApiKey.issue(member, "laptop")[0]


@pytest.fixture
def hosts(monkeypatch):
    """What the gateway has heard of its hosts. Add to it."""
    heard = []
    monkeypatch.setattr(gateway, "hosts", lambda: heard)
    return heard


@pytest.fixture
def record(member):
    """Admits and closes a request, as a gateway does. `failure` and `excerpt` hold those rows' fields."""

    def record(failure=None, excerpt=None, **fields):
        fields = {"user": member, "model": "small", "status": "completed", "duration_ms": 1000} | fields
        request = Request.objects.create(
            id=f"chatcmpl-{secrets.token_hex(8)}", **fields | {"status": "running", "duration_ms": None}
        )
        request.status, request.duration_ms = fields["status"], fields["duration_ms"]
        outcome = Outcome(request)
        if failure is not None:
            defaults = {"model": request.model, "format": "hermes", "kind": "repaired", "position": 0}
            outcome.failures.append(ParserFailure(request=request, **defaults | failure))
            request.parser_failure_count = 1
        if excerpt is not None:
            outcome.excerpts.append(Excerpt(failure=outcome.failures[0], **excerpt))
        close_records([outcome])
        return request

    return record


# A browser lasts one module, since Django refuses queries while Playwright's event loop runs.


@pytest.fixture(scope="package")
def server(checkpoints, tmp_path_factory):
    models = {"scripted": checkpoints.scripted("dashboard", "hermes", CASES)}
    with Deployment(tmp_path_factory.mktemp("dashboard"), models, max_body_mb=1) as deployment:
        deployment.start()
        deployment.password = deployment.run("password", "admin").stdout.strip()
        deployment.cookies = session_of(deployment.url, "admin", deployment.password)
        yield deployment


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def admins_profile(browser, server):
    return new_profile(browser, server.cookies, base_url=server.url)


@pytest.fixture
def page(admins_profile):
    """A blank tab, which opens addresses such as "/account/" as the admin."""
    with watched(admins_profile) as page:
        yield page


@pytest.fixture
def strangers_page(browser):
    with new_profile(browser) as profile, watched(profile) as page:
        yield page
