"""A gateway with passwords off, a real provider, and Chromium between them."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import PATIENCE_MS, go, new_profile
from tests.support.provider import running_provider
from tests.support.services import free_port
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def gateway(server, provider):
    port = free_port()
    settings = provider.settings(f"http://127.0.0.1:{port}/sso/callback/")
    settings |= {"oidc_name": "Example ID", "oidc_passwords": "off", "oidc_admin_groups": "Platform Team"}
    gateway = server.start_gateway(
        port=port, oidc_allowed_domains="example.com", oidc_recheck_seconds=1, **settings
    )
    yield gateway
    gateway.stop()


@pytest.fixture
def visitor(browser):
    """Not `watched`, since the provider's page names a stylesheet on another host."""
    with new_profile(browser) as profile:
        profile.set_default_timeout(PATIENCE_MS)
        profile.route("https://**", lambda route: route.abort())
        yield profile.new_page()


def sign_on(page, address, subject):
    page.goto(address)
    expect(page.get_by_label("Password")).to_be_hidden()
    page.get_by_role("link", name="Continue with Example ID").click()
    page.get_by_placeholder("sub").fill(subject)
    page.get_by_role("button", name="Authorize").click()


def test_a_newcomer_arrives_as_an_admin_and_finds_it_in_the_audit_log(visitor, gateway, provider):
    provider.set_person("newcomer", groups=["Platform Team"])
    sign_on(visitor, f"{gateway.url}/admin/accounts/user/", "newcomer")
    expect(visitor.get_by_role("row", name="newcomer@example.com")).to_contain_text("Admin")
    go(visitor, "Audit log")
    visitor.get_by_role("row", name="create user newcomer@example.com").get_by_role("link").click()
    expect(visitor.get_by_role("row", name="is_superuser")).to_contain_text("true")
    expect(visitor.locator(".rs-facts")).to_contain_text(f"single sign-on: {provider.url}")


def test_a_stranger_is_told_why_and_the_command_is_the_way_back_in(visitor, gateway, provider, server):
    provider.set_person("stranger", email="stranger@other.example")
    sign_on(visitor, gateway.url, "stranger")
    expect(visitor.get_by_role("alert")).to_contain_text("not in a domain that may sign in")
    server.new_key("locked-out")
    password = server.run("password", "locked-out").stdout.strip()
    visitor.get_by_role("link", name="Back to Russet").click()
    visitor.get_by_text("Locked out?").click()
    visitor.get_by_label("Username").fill("locked-out")
    visitor.get_by_label("Password").fill(password)
    visitor.get_by_role("button", name="Sign in").click()
    visitor.wait_for_url("**/account/")
    expect(visitor.get_by_role("heading", name="Your API keys")).to_be_visible()


def test_the_gateway_notices_by_itself_that_somebody_was_removed(visitor, gateway, provider, server):
    provider.set_person("leaver")
    sign_on(visitor, gateway.url, "leaver")
    visitor.get_by_role("button", name="Create key").click()
    headers = {"authorization": f"Bearer {visitor.locator('#secret').inner_text()}"}
    assert server.http.get(f"{gateway.url}/v1/models", headers=headers).status_code == 200
    provider.remove_person("leaver")
    eventually(lambda: server.http.get(f"{gateway.url}/v1/models", headers=headers).status_code == 401)
    visitor.goto(f"{gateway.url}/account/")
    expect(visitor.get_by_role("link", name="Continue with Example ID")).to_be_visible()
