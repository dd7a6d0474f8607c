import csv
import io
import json
import socket
from datetime import UTC, datetime, timedelta
from importlib import import_module

import msgspec
import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.hashers import MD5PasswordHasher
from django.contrib.contenttypes.models import ContentType
from django.test import Client
from django.utils import timezone

from hosting.accounts.models import ApiKey, User
from hosting.audit import watching
from hosting.audit.models import Entry
from hosting.records.retention import expire
from tests.administration.conftest import ROLES
from tests.dashboard.pages import LOGIN, PASSWORD, USERS, secret_on, signed_in, words

LOG = "/admin/audit/entry/"


@pytest.fixture
def news(api):
    """The entries since the cast was made, or since the last call."""
    seen = [Entry.objects.first().pk]

    def news():
        entries = list(Entry.objects.filter(pk__gt=seen[-1]).order_by("pk"))
        seen.extend(entry.pk for entry in entries)
        return entries

    return news


def exported(client, query=""):
    async def read(response):
        return b"".join([chunk async for chunk in response])

    text = async_to_sync(read)(client.get(f"{LOG}export/{query}")).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def test_the_same_edit_is_logged_alike_from_every_side(cast, api, russet, news, tmp_path):
    form = {"username": "member", "is_active": "on", "budget_period": "month", "token_budget": 1}
    signed_in(cast.admin).post(f"{USERS}{cast.member.pk}/change/", form, REMOTE_ADDR="192.0.2.7")
    api("PATCH", "users/member", {"token_budget": 2})
    russet("users", "set", "member", "--token-budget", 0)
    (tmp_path / "russet.toml").write_text("[users.member]\ntoken_budget = 4")
    russet("apply", tmp_path / "russet.toml")
    _, page, call, command, applied = news()
    assert [entry.changes for entry in (page, call, command, applied)] == [
        {"token_budget": {"old": old, "new": new}} for old, new in [(None, 1), (1, 2), (2, 0), (0, 4)]
    ]
    assert {str(entry) for entry in (page, call, command, applied)} == {"update user member"}
    assert (page.actor, page.channel, page.address) == ("admin", "dashboard", "192.0.2.7")
    assert (call.actor, call.channel, call.via) == ("admin", "api", ApiKey.objects.get(admin=True).prefix)
    assert (command.actor[:3], command.channel, command.address) == ("os:", "command", socket.gethostname())


def test_what_changes_nothing_is_not_logged(api, russet, news, tmp_path):
    (tmp_path / "russet.toml").write_text("[teams.new]\nmembers = ['newcomer']")
    russet("apply", tmp_path / "russet.toml", "--dry-run", "--prune")
    assert api("POST", "teams", {"name": "new", "members": ["one", "not a name"]})[0] == 400
    assert api("PATCH", "users/member", {"is_active": True})[0] == 200
    User.objects.get(username="member").save()
    assert news() == []


def test_a_revocation_names_the_key_its_owner_and_the_command(cast, russet, news, monkeypatch):
    monkeypatch.setattr("sys.argv", ["/usr/bin/russet", "keys", "revoke", cast.secrets["member"]])
    russet("keys", "revoke", cast.secrets["member"])
    [entry] = news()
    assert (str(entry), entry.via) == (f"revoke key {cast.keys['member']} (member)", "russet keys")
    revoked_at = datetime.fromisoformat(entry.changes["revoked_at"]["new"])
    assert abs(revoked_at - entry.created_at) < timedelta(minutes=1)


def test_a_manager_and_a_member_are_logged_too(cast, news):
    signed_in(cast.manager).post(f"/teams/{cast.research.pk}/keys/{cast.keys['member'].pk}/revoke/")
    signed_in(cast.member).post("/account/", {"name": "new"})
    _, revoked, _, made = news()
    assert (revoked.actor, revoked.action, made.actor, made.action) == (
        "manager",
        "revoke",
        "member",
        "create",
    )
    assert made.changes["team"] == {"old": None, "new": "research"}


def test_rosters_models_and_aliases_are_logged(api, news):
    api("PATCH", "teams/research", {"members": ["manager", "outsider"]})
    api("PATCH", "models/small", {"aliases": ["tiny"], "temperature": 0.5})
    api("DELETE", "models/small")
    assert list(map(str, news())) == [
        "delete membership member in research",
        "create membership outsider in research",
        *("update model small", "create alias tiny", "delete alias tiny", "delete model small"),
    ]


def test_it_holds_no_secret(cast, api, russet, news):
    admin = signed_in(cast.admin)
    password = russet("password", "member").strip()
    link = secret_on(admin.post(f"{USERS}{cast.member.pk}/password_link/"))
    visitor = Client()
    visitor.post(visitor.get(link).url, {"new_password1": PASSWORD, "new_password2": PASSWORD})
    Client().post(LOGIN, {"username": password, "password": PASSWORD})
    secret = api("POST", "keys", {"user": "member", "name": cast.secrets["member"]})[1]["secret"]
    member = User.objects.get(username="member")
    hidden = [password, PASSWORD, link.split("/")[-2], secret, cast.secrets["member"]]
    hidden += [member.password, member.link_salt, *ApiKey.objects.values_list("digest", flat=True)]
    api("DELETE", "users/member")
    assert [(e.actor[:3], e.action) for e in news() if "password" in e.action] == [
        ("os:", "set_password"),
        ("adm", "password_link"),
        ("mem", "set_password"),
    ]
    whole = str(list(Entry.objects.values()))
    assert [text for text in hidden if text in whole] == []


def test_it_outlives_those_whom_it_names(cast, api, news):
    api("POST", "keys", {"team": "research"})
    signed_in(cast.manager).post("/account/", {"name": "laptop"})
    before = list(Entry.objects.values())
    assert [api("DELETE", path)[0] for path in ("users/manager", "teams/research")] == [200, 200]
    assert list(Entry.objects.values())[-len(before) :] == before
    assert {"delete user manager", "delete team research"} <= set(map(str, news()))
    assert "laptop" in words(signed_in(cast.admin).get(f"{LOG}?actor=manager"))


def test_signing_in_and_out_and_failing_to(cast, news):
    weak = MD5PasswordHasher().encode(PASSWORD, "salt")  # Signing in replaces it, which is no new password.
    User.objects.filter(username="member").update(password=weak)
    client = Client(REMOTE_ADDR="192.0.2.7")
    for name, password in [("nobody", PASSWORD), ("Member", "wrong"), ("member", PASSWORD)]:
        client.post(LOGIN, {"username": name, "password": password})
    client.post("/admin/logout/")
    assert [(e.actor, e.action, e.target, e.address) for e in news()] == [
        ("", "sign_in_failed", "", "192.0.2.7"),
        ("", "sign_in_failed", "member", "192.0.2.7"),
        ("member", "sign_in", "member", "192.0.2.7"),
        ("member", "sign_out", "member", "192.0.2.7"),
    ]


@pytest.mark.parametrize("role", ROLES)
def test_only_admins_read_it_and_nobody_edits_it(cast, api, role):
    client, entry = signed_in(getattr(cast, role)), f"{LOG}{Entry.objects.first().pk}"
    for address in (LOG, f"{LOG}export/", f"{entry}/change/", f"{USERS}{cast.member.pk}/history/"):
        assert client.get(address, follow=True).status_code == (200 if role == "admin" else 403)
    before = list(Entry.objects.values())
    assert client.post(f"{entry}/delete/", {"post": "yes"}).status_code == 403
    client.post(f"{entry}/change/", {"actor": "somebody else"})
    assert api("GET", "audit", secret=cast.secrets[role])[0] == 403
    assert api("DELETE", "audit")[0] == 405
    assert list(Entry.objects.values()) == before


@pytest.mark.parametrize(
    ("query", "targets"),
    [
        ("action=drain", ["mac-2", "mac-1"]),
        ("kind=Worker&target=MAC-1", ["mac-1"]),
        ("actor=manager&channel=command", ["mac-2"]),
        ("q=disk", ["mac-1"]),
        ("q=slots", ["mac-2"]),
        ("until=2020-03-25", ["mac-1"]),
        ("since=25+March+2020&until=2020-03-25T12:00Z", ["mac-1"]),
        ("since=2020-03-26&kind=worker", ["mac-2"]),
        ("target_id=0", []),
    ],
)
def test_the_api_filters(cast, api, query, targets):
    old = Entry.objects.record("drain", "worker", "mac-1", note="A new disk.")
    Entry.objects.filter(pk=old.pk).update(created_at=datetime(2020, 3, 25, 12, tzinfo=UTC))
    Entry.objects.record("drain", "worker", "mac-2", changes={"slots": (4, 0)}, actor=cast.manager)
    assert [entry["target"] for entry in api("GET", f"audit?{query}")[1]["data"]] == targets


@pytest.mark.parametrize("query", ["since=soon", "until=3/4/2031", "channel=post", "user=admin", "q=%00"])
def test_the_api_names_a_bad_filter(api, query):
    status, body = api("GET", f"audit?{query}")
    assert status == 400
    assert query.partition("=")[0] in body["error"]["message"]


def test_the_api_pages_from_the_newest(api):
    first = api("GET", "audit?limit=5")[1]
    rest = api("GET", f"audit?after={first['last_id']}")[1]
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert [e["id"] for e in first["data"] + rest["data"]] == [e.pk for e in Entry.objects.all()]


def test_the_page_and_its_export_share_their_filters(cast, api):
    api("PATCH", f"keys/{cast.keys['member'].pk}", {"name": "=1+1 <b>"})
    Entry.objects.record("back_up", "file", "=cmd()")
    admin = signed_in(cast.admin)
    history = admin.get(f"/admin/accounts/apikey/{cast.keys['member'].pk}/history/", follow=True)
    assert "name: member's key → =1+1 <b>" in words(history)
    assert "outsider" not in words(history)
    changed, made = exported(admin, f"?about=key+{cast.keys['member'].pk}")
    assert json.loads(changed["changes"]) == {"name": {"old": "member's key", "new": "=1+1 <b>"}}
    assert (changed["actor"], made["action"]) == ("admin", "create")
    assert [row["target"] for row in exported(admin, "?q=CMD&action=back_up")] == ["'=cmd()"]
    assert admin.get(f"{LOG}export/?about=key+x").status_code == 400
    assert exported(admin, f"?about=key+{10**30}") == []


def test_it_is_kept_for_good_unless_a_setting_says_otherwise(cast, monkeypatch):
    Entry.objects.filter(kind="key").update(created_at=timezone.now() - timedelta(days=400))
    expire()
    assert Entry.objects.filter(kind="key").count() == 4
    settings = msgspec.structs.replace(watching.gateway_settings, audit_days=365)
    monkeypatch.setattr(watching, "gateway_settings", settings)
    expire()
    assert set(Entry.objects.values_list("kind", flat=True)) == {"user", "team", "membership", "model"}


def test_the_admins_older_history_is_carried_over(cast, news):
    then = datetime(2020, 3, 25, tzinfo=UTC)
    for row, flag, message in [
        (cast.member, 1, '[{"added": {}}]'),
        (cast.member, 2, '[{"changed": {"fields": ["Admin", "Token budget"]}}]'),
        (cast.keys["member"], 2, "Revoked."),
    ]:
        about = {"content_type": ContentType.objects.get_for_model(row), "object_id": row.pk}
        said = {"object_repr": str(row), "action_flag": flag, "change_message": message}
        LogEntry.objects.create(user=cast.admin, action_time=then, **about, **said)
    import_module("hosting.audit.migrations.0002_admin_history").copy_history(apps, None)
    cast.admin.delete()
    assert [(e.actor, e.action, e.kind, e.target_id, e.note) for e in news() if e.created_at == then] == [
        ("admin", "create", "user", cast.member.pk, "Added."),
        ("admin", "update", "user", cast.member.pk, "Changed Admin, Token budget."),
        ("admin", "revoke", "key", cast.keys["member"].pk, "Revoked."),
    ]


@pytest.mark.parametrize("column", ["actor", "action", "kind"])
def test_a_filters_menu_costs_the_same_however_long_the_log_is(steps, column):
    def add(times):
        Entry.objects.bulk_create(Entry(**{column: name}) for name in ["b", "", "a"] * times)

    add(1)
    few = steps(lambda: Entry.objects.values_in(column))
    add(300)
    assert steps(lambda: Entry.objects.values_in(column)) < 2 * few
    assert Entry.objects.values_in(column) == ["a", "b"]
