"""Inviting and revoking by command, file, API and page, without a real worker."""

import re
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from hosting.alerts.conditions import workers_down
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.workers import invitations
from hosting.workers.models import Worker
from hosting.workers.roster import drained_names, roster
from inference.fleet.tokens import Token
from inference.settings import FleetSettings
from tests.dashboard.pages import signed_in, words


@pytest.fixture
def in_a_fleet(cast, hosts, monkeypatch):
    settings = FleetSettings(redis_url="redis://redis/0", worker_redis_url="redis://:pw@studio.invalid/0")
    for module in ("workers.invitations", "workers.maintenance", "workers.management.commands.workers"):
        monkeypatch.setattr(f"hosting.{module}.fleet_settings", settings)
    monkeypatch.setattr("hosting.dashboard.workers.fleet_settings", settings)


def logged():
    return list(Entry.objects.filter(kind="worker").order_by("pk").values_list("action", flat=True))


def states():
    return {each.name: each.state for each in roster([])}


def test_the_command_prints_one_token_whose_key_is_stored_nowhere(in_a_fleet, russet, settings):
    token = Token.decode(printed := russet("workers", "invite", "mini", "--models", "small, large,small"))
    assert re.fullmatch(r"rwt_[a-z2-7]+\n", printed)
    assert token.redis_url == "redis://:pw@studio.invalid/0"
    assert Worker.objects.get().invitation == (token.salt, ("small", "large"), "")
    assert token.key.hex() not in str([*Worker.objects.values(), *Entry.objects.values()])
    assert (states(), list(workers_down([], can_judge=True))) == ({"mini": "invited"}, [])

    again = Token.decode(russet("workers", "invite", "MINI"))
    assert (again.name, again.key != token.key) == ("mini", True)
    assert Worker.objects.get().allowed_models == ["small", "large"]
    assert russet("workers", "set", "mini", "--all-models") == "mini may serve every model.\n"
    russet("workers", "revoke", "mini")
    assert (states(), drained_names()) == ({"mini": "revoked"}, {"mini"})
    russet("workers", "invite", "mini")
    assert (states(), drained_names()) == ({"mini": "invited"}, set())
    assert logged() == ["invite", "invite", "update", "revoke", "invite"]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["a:b"], "1 to 63 letters"),
        (["mini", "--models", "smal"], "no model 'smal'"),
        (["mini", "--models", ""], "at least one model"),
        (["mini", "--days", "366"], "at most 365"),
    ],
)
def test_a_bad_invitation_is_not_made(in_a_fleet, russet, arguments, told):
    with pytest.raises(CommandError, match=told):
        russet("workers", "invite", *arguments)
    assert not Worker.objects.exists()


def test_one_machine_invites_nobody(russet):
    with pytest.raises(CommandError, match=r"Only a fleet .* RUSSET_REDIS_URL"):
        russet("workers", "invite", "mini")


def test_only_a_token_that_was_not_used_in_time_expires(in_a_fleet, monkeypatch):
    salts = {name: invitations.invite(name, {}).worker.salt for name in ("late", "prompt")}
    invitations._note_use({"prompt": salts["prompt"], "late": "that of an earlier token"})
    later = timezone.now() + timedelta(days=8)
    monkeypatch.setattr(timezone, "now", lambda: later)
    refusals = {name: each.refusal for name, each in invitations._note_use(salts).items()}
    assert refusals == {"late": "Its invitation expired before it was used.", "prompt": ""}
    assert (states(), logged()) == ({"late": "expired", "prompt": "down"}, ["invite", "invite", "join"])


def test_the_api(in_a_fleet, api, cast):
    status, made = api("POST", "workers", {"name": "mini", "allowed_models": ["small"], "days": 1})
    assert (status, made["state"], Token.decode(made["token"]).name) == (200, "invited", "mini")
    assert "rwt_" not in str(api("GET", "workers"))
    for body in ({}, {"name": "x", "models": []}, {"name": "x", "allowed_models": []}, {"name": "\0"}):
        assert api("POST", "workers", body)[0] == 400
    assert api("POST", "workers", {"name": "x"}, secret=cast.secrets["member"])[0] == 403
    assert api("PATCH", "workers/mini", {"allowed_models": ["large"]})[1]["allowed_models"] == ["large"]
    assert [api("POST", "workers/mini/revoke")[1]["state"] for _ in range(2)] == ["revoked"] * 2
    assert api("POST", "workers/mini/resume")[0] == 409
    assert logged() == ["invite", "update", "revoke"]


def test_the_page(in_a_fleet, cast):
    admin, form = signed_in(cast.admin), {"name": "mini", "allowed_models": ["small"], "days": 7}
    assert "Tick the models" in words(admin.post("/admin/fleet/", form | {"allowed_models": []}))
    assert "1 to 63 letters" in words(admin.post("/admin/fleet/", form | {"name": "a b"}))
    shown = admin.post("/admin/fleet/", form)
    assert "no-store" in shown["Cache-Control"]
    assert Token.decode(re.search(r"--join (\w+)", shown.text)[1]).salt == Worker.objects.get().salt
    assert "invited already" in words(admin.post("/admin/fleet/", form))
    assert "every model" in words(
        admin.post("/admin/fleet/?worker=mini", {"allowed_models": ["*"]}, follow=True)
    )
    assert "no longer works" in words(admin.post("/admin/fleet/token/", {"target": "mini"}))
    assert "mini revoked" in words(admin.post("/admin/revoke/", {"target": "mini"}, follow=True))
    assert logged() == ["invite", "update", "invite", "revoke"]


def test_a_file_says_what_workers_may_serve_and_neither_invites_nor_revokes(in_a_fleet, russet, tmp_path):
    russet("workers", "invite", "studio")
    (file := tmp_path / "russet.toml").write_text('[workers.mini]\nallowed_models = ["small"]\n')
    assert '+ workers.mini.allowed_models = ["small"]' in russet("apply", file)
    assert states() == {"mini": "uninvited", "studio": "invited"}
    russet("workers", "invite", "mini")
    model = ServedModel.objects.get(name="small")
    model.name = "tiny"
    model.save()
    assert Worker.objects.get(name="mini").allowed_models == ["tiny"]

    model.delete()
    file.write_text(exported := russet("export"))
    Worker.objects.all().delete()
    russet("apply", file)
    assert russet("export") == exported
