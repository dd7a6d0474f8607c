"""Every route, for every kind of visitor. A new route is admin-only here until it is listed."""

import re

import pytest
from django.test import Client
from django.urls import URLResolver, reverse

from hosting.accounts.models import ApiKey, Membership, Team
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.dashboard import admin as admin_pages
from hosting.dashboard import urls
from hosting.records.models import ParserFailure
from tests.dashboard.pages import LOGIN, REQUESTS, words

PUBLIC = {"home", "set_password", "admin:login", "admin:logout", "sso", "sso_callback"}
FOR_MEMBERS = {"account", "revoke_key", "change_password", "playground", "usage", "batches", "batch_progress"}
FOR_MANAGERS = {"team", "team_member", "team_key", "team_key_revoke"}
FOR_OWNERS = {"start_batch", "cancel_batch", "batch_file", "delete_batch_file"}  # See test_batches.py.
SCRIPT = "<script>alert(1)</script>"


def named_routes(patterns, namespace=""):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from named_routes(pattern.url_patterns, "admin:")
        elif pattern.name:
            yield namespace + pattern.name, pattern.pattern.regex.groupindex


@pytest.fixture
def routes(record, outsider):
    """Each route's address, by name, on objects that belong to the outsider and are full of markup."""
    team = Membership.objects.create(team=Team.objects.create(name=SCRIPT), user=outsider).team
    key, _ = ApiKey.issue(outsider, SCRIPT)
    request = record(
        user=outsider,
        key=key,
        team=team,
        subject=SCRIPT,
        worker=SCRIPT,
        error_code="internal",
        error_message=SCRIPT,
        notes=[SCRIPT],
        failure={},
        excerpt={"output": SCRIPT, "detail": SCRIPT, "delivered": {"content": SCRIPT}},
    )
    objects = {
        "records_request": request,
        "records_parserfailure": ParserFailure.objects.get(),
        "catalog_servedmodel": ServedModel.objects.create(name="small", source=f"/{SCRIPT}"),
        "accounts_user": outsider,
        "accounts_team": team,
        "accounts_apikey": key,
        "audit_entry": Entry.objects.get(kind="key"),
    }
    others = {"key_id": key.pk, "uidb64": "MQ", "token": "x", "app_label": "records", "content_type_id": 1}
    others |= {"team_id": team.pk, "member_id": outsider.pk}
    found = {}
    for name, parameters in named_routes(urls.urlpatterns):
        target = next((target for label, target in objects.items() if label in name), outsider)
        found[name] = reverse(name, kwargs={x: others.get(x, target.pk) for x in parameters})
    assert len(found) > 40
    return found


@pytest.mark.parametrize("method", ["get", "post"])
def test_anonymous_visitors_are_sent_to_sign_in(routes, anonymous, method):
    for name in routes.keys() - PUBLIC - {"metrics"}:
        response = getattr(anonymous, method)(routes[name])
        assert (response.status_code, response["Location"].partition("?")[0]) == (302, LOGIN), name


@pytest.mark.parametrize("method", ["get", "post"])
def test_members_are_refused_the_admins_routes(routes, as_member, method):
    for name in routes.keys() - PUBLIC - FOR_MEMBERS - FOR_OWNERS - {"admin:index", "metrics"}:
        status = getattr(as_member, method)(routes[name]).status_code
        assert status in ((404, 405) if name in FOR_MANAGERS else (403,)), name


def test_members_see_nothing_of_anyone_else(routes, as_member):
    for name, address in routes.items():
        page = as_member.get(address, follow=True).text
        assert not re.search("outsider|rsk_|chatcmpl|alert\\(", page), name
    for name in FOR_MEMBERS - {"revoke_key"}:
        assert as_member.get(routes[name]).status_code == 200


def test_admins_open_every_page_and_markup_stays_text(routes, as_admin):
    expected = {
        "admin:autocomplete": 403,
        "admin:view_on_site": 404,
        "batch_file": 404,
        "sso": 404,
        "sso_callback": 404,
    }
    for name, address in routes.items():
        response = as_admin.get(address, follow=True)
        if re.search(
            r"logout|revoke|worker_|test_alert|_batch|load$|_update$|revert|erase|remove_alias|password_link",
            name,
        ):
            assert response.status_code == 405, f"{name} must not act on a GET"
        elif re.search(r"(records|audit)_.*_(add|delete)", name):
            assert response.status_code == 403, name
        else:
            assert response.status_code == expected.get(name, 200), name
        if response["Content-Type"].startswith("text/html"):
            assert SCRIPT not in response.text, name
            assert not re.search(r'(src|href)="(https?:)?//', response.text), name


def test_every_post_needs_a_csrf_token(routes, admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    for name, address in routes.items():
        assert client.post(address).status_code == 403, name


def test_the_root_leads_each_visitor_to_their_first_page(anonymous, as_member, as_admin):
    assert [client.get("/").url for client in (anonymous, as_member, as_admin)] == [
        LOGIN,
        "/account/",
        "/admin/",
    ]
    assert as_member.get("/admin/").url == "/account/"


def test_a_members_sidebar_has_only_their_pages(as_member):
    page = words(as_member.get("/account/"))
    assert "Playground" in page
    assert "Parser failures" not in page


@pytest.mark.parametrize("rest", ["?model=a%00b", "a%00b/change/"])
def test_nul_in_an_address_is_refused(as_admin, rest):
    assert as_admin.get(REQUESTS + rest).status_code == 400


def test_the_admin_pages_pass_djangos_checks():
    assert admin_pages.site.check(None) == []
