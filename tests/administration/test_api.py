"""The admin API's views, in this process."""

import re

import jsonschema
import pytest
from drf_spectacular.generators import SchemaGenerator

from hosting.accounts.callers import identify, mint_token
from hosting.accounts.dates import parse_expiry
from hosting.accounts.models import ApiKey, Team, User
from hosting.api.admin import urls
from hosting.gateway.service import gateway
from inference.status import HostStatus, ModelStatus


def routes(cast):
    """Each method of each route, with its address and its pattern."""
    for route in urls.urlpatterns:
        pattern = re.sub(r"<\w+:(\w+)>", r"{\1}", f"/{route.pattern}")
        name = "small" if "/models/" in pattern else "research"  # Of a team, a worker or an alias.
        address = pattern.format(name=name, username="member", key_id=cast.keys["member"].pk, batch_id="none")
        for method in route.callback.view_class.operations:
            yield method.upper(), address.removeprefix("/v1/admin/"), pattern


def test_only_an_admins_admin_key_opens_any_route(cast, api):
    demoted = User.objects.create_superuser("former")
    formers, admins = ApiKey.issue(demoted, admin=True)[1], ApiKey.issue(cast.admin, admin=True)[0]
    assert api("PATCH", "users/former", {"is_superuser": False})[0] == 200
    refused = [*cast.secrets.values(), formers, mint_token(admins, "visitor", None, 2**40)]
    for method, address, _ in routes(cast):
        assert {api(method, address, {}, secret)[0] for secret in refused} == {403}, (method, address)
        assert api(method, address, {}, "")[0] == 401


def test_replies_fit_the_description(cast, api, admit, monkeypatch):
    host = HostStatus(name="research", models=(ModelStatus(name="small", state="ready"),))
    monkeypatch.setattr(gateway, "hosts", lambda: [host])
    admit(cast.secrets["member"], tokens=3)
    api("PUT", "teams/research/members/member", {"token_budget": 5})
    api("PUT", "aliases/research", targets := {"targets": {"small": 1}})
    description = SchemaGenerator(urlconf=urls.__name__).get_schema(public=True)
    for method, address, pattern in routes(cast):
        if method in ("GET", "PATCH", "PUT"):
            status, body = api(method, address, targets if "aliases" in pattern else {})
            reply = description["paths"][pattern][method.lower()]["responses"]["200"]
            schema = reply["content"]["application/json"]["schema"] | {
                "components": description["components"]
            }
            assert status == 200, address
            jsonschema.Draft202012Validator(schema).validate(body)
            assert not re.search("password'|digest|salt|rsk_[0-9a-f]{9}", str(body))


@pytest.mark.parametrize("route", ["users", "teams", "keys", "models", "workers", "usage"])
def test_pages_add_up_to_the_whole(cast, api, admit, monkeypatch, route):
    monkeypatch.setattr(gateway, "hosts", lambda: [HostStatus(name=name) for name in "cab"])
    for secret in cast.secrets.values():
        admit(secret, tokens=1)
    pages = [api("GET", f"{route}?limit=1")[1]]
    while pages[-1]["has_more"]:
        pages.append(api("GET", f"{route}?limit=1&after={pages[-1]['last_id']}")[1])
    assert len(pages) > 1
    assert [item for page in pages for item in page["data"]] == api("GET", route)[1]["data"]


def test_from_joining_to_leaving(api, admit):
    api("POST", "users", {"username": "Ada", "requests_per_minute": 9})
    team = api("POST", "teams", {"name": "R & D", "members": ["ada"], "managers": ["grace"]})[1]
    assert (team["members"], team["managers"]) == (["Ada", "grace"], ["grace"])
    key = api("POST", "keys", {"user": "ada", "expires_at": "25 March 2099"})[1]
    service = api("POST", "keys", {"team": "r & d"})[1]
    assert [(k["user"], k["team"]) for k in (key, service)] == [("Ada", "R & D"), (None, "R & D")]
    admit(key["secret"], tokens=5)
    admit(service["secret"], tokens=7)
    (row,) = api("GET", "usage?by=team")[1]["data"]
    assert (row["team"], row["requests"], row["total_tokens"]) == ("R & D", 2, 12)
    api("PUT", "teams/sales/members/ada")
    assert api("PATCH", f"keys/{key['id']}", {"team": "sales"})[0] == 200
    assert identify(key["secret"]).team.name == "sales"
    assert api("PATCH", "teams/R & D", {"members": ["ada"]})[1]["managers"] == []
    assert api("DELETE", "teams/sales/members/ada")[1]["members"] == ["outsider"]
    user = api("PATCH", "users/ada", {"is_active": False, "requests_per_minute": None})[1]
    assert (user["requests_per_minute"], user["teams"]) == (None, ["R & D"])
    assert [k["state"] for k in api("GET", "keys?user=ada")[1]["data"]] == ["deactivated"]
    assert api("DELETE", f"keys/{service['id']}")[1]["state"] == "revoked"
    assert [api(method, "users/ada")[0] for method in ("DELETE", "GET")] == [200, 404]


def test_a_models_name_is_fixed_once_it_has_answered(cast, api, admit):
    assert api("POST", "models", {"name": "a/b", "source": "a/b", "aliases": ["x", "y"]})[0] == 200
    assert api("PATCH", "models/a/b", {"name": "c", "aliases": ["y", "z"]})[1]["aliases"] == ["y", "z"]
    admit(cast.secrets["member"], tokens=1, model="z")
    assert api("PATCH", "models/c", {"name": "d"})[1]["error"]["param"] == "name"
    assert [api(method, "models/c")[0] for method in ("DELETE", "GET")] == [200, 404]


@pytest.mark.parametrize(
    ("request_line", "body", "param"),
    [
        ("POST users", {}, "username"),
        ("POST users", {"username": "MEMBER"}, "username"),
        ("POST users", {"username": "a\0"}, "username"),
        ("PATCH users/member", {"password": "x"}, "password"),
        ("PATCH users/member", {"token_budget": 2**63}, "token_budget"),
        ("PATCH users/member", {"requests_per_minute": True}, "requests_per_minute"),
        ("PATCH users/member", {"allowed_models": ["absent"]}, "allowed_models"),
        ("PATCH users/admin", {"is_superuser": None}, "is_superuser"),
        ("PATCH users/admin", {"is_active": False}, "is_active"),
        ("DELETE users/admin", None, None),
        ("POST teams", {"name": "legal", "members": ["new", "no good"]}, "members"),
        ("POST teams", {"name": "legal", "member_limits": {"member": {}}}, "member_limits.member"),
        ("POST keys", {"user": "admin", "admin": True}, "admin"),
        ("POST keys", {"user": "member", "team": "sales"}, "team"),
        ("POST keys", {"team": "sales", "expires_at": "2001-01-01"}, "expires_at"),
        ("POST keys", {"user": "nobody"}, "user"),
        ("POST models", {"name": "x", "source": "a/b", "aliases": ["small"]}, "aliases"),
        ("GET users?limit=0", None, "limit"),
        ("GET keys?usr=member", None, None),
        ("GET usage?month=March", None, "month"),
    ],
)
def test_bad_input_names_its_field_and_changes_nothing(api, request_line, body, param):
    def rows():
        return [list(model.objects.values()) for model in (User, Team, ApiKey)], api("GET", "models")

    User.objects.create_superuser("second-admin")
    before = rows()
    status, reply = api(*request_line.split(), body)
    assert (status, reply["error"]["param"]) == (400, param)
    assert rows() == before


def test_an_admin_key_cannot_make_itself_last(cast, api):
    key, secret = ApiKey.issue(cast.admin, expires_at=parse_expiry("2999-01-01"), admin=True)
    status, body = api("PATCH", f"keys/{key.pk}", {"expires_at": None}, secret)
    assert (status, body["error"]["param"]) == (400, "expires_at")
    assert ApiKey.objects.get(pk=key.pk).expires_at == key.expires_at
