"""Registering outside models and fallbacks, by every way in."""

import io

import pytest
from django.core.management import CommandError, call_command

from hosting.accounts.callers import identify, identify_without_key
from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.catalog.models import ServedModel
from hosting.catalog.plan import Plan
from hosting.dashboard.people.account import NewKeyForm
from hosting.gateway.planning import replan
from hosting.operations.doctor.outside import check_outside
from inference.upstream.service import Service, ServiceError, checked_url
from tests.outside.service import HELLO, MockService

pytestmark = pytest.mark.django_db

URL = "http://127.0.0.1:9/v1"  # Nothing is ever sent to it.


def russet(*arguments):
    call_command(*arguments, stdout=(out := io.StringIO()), stderr=out)
    return out.getvalue()


def add(name, *options, source="vendor/model"):
    russet("models", "add", name, source, "--no-download", *options)
    return ServedModel.objects.get(name=name)


@pytest.mark.parametrize("typed", [f" {URL}/\r\n", f"{URL}/chat/completions", "HTTP://127.0.0.1:9"])
def test_an_address_as_people_copy_it(typed):
    assert checked_url(typed) == URL


@pytest.mark.parametrize(
    ("options", "field"),
    [
        *(
            (["--upstream", x], "upstream")
            for x in ("127.0.0.1/v1", "http://a:hunter2@127.0.0.1", f"{URL}?k=hunter2")
        ),
        *(
            (["--upstream", URL, "--key-env", name], "key_env")
            for name in ("RUSSET_SECRET_KEY", "russet_database_url", "HF_TOKEN", "PGPASSWORD", "gsk_hunter2")
        ),
        (["--key-env", "PROVIDER_KEY"], "key_env"),
        (["--upstream", URL, "--pin"], "pinned"),
        (["--fallbacks", "m"], "fallbacks"),
        (["--fallbacks", "absent"], "fallbacks"),
        (["--fallback-on", "tuesday"], "fallback_on"),
        (["--fallback-wait", "nan"], "fallback_wait"),
    ],
)
def test_bad_options_are_refused_by_name_without_repeating_a_secret(options, field):
    with pytest.raises(CommandError, match=f"^{field}: ") as refusal:
        add("m", *options)
    assert "hunter2" not in str(refusal.value)


def test_a_password_from_one_of_russets_urls_is_no_key(monkeypatch):
    monkeypatch.setenv("RUSSET_DATABASE_URL", "postgres://russet:pw1@127.0.0.1/russet")
    monkeypatch.setenv("DB_PASSWORD", "pw1")
    with pytest.raises(ServiceError, match="own secrets"):
        Service(URL, "DB_PASSWORD").read_key()


def test_a_key_does_not_follow_its_model_to_another_host():
    add("m", "--upstream", URL, "--key-env", "PROVIDER_KEY")
    assert add("m", "--upstream", f"{URL}/", source="another").key_env == "PROVIDER_KEY"
    assert add("m", "--upstream", "http://127.0.0.1:10/v1").key_env == ""


def test_a_model_moves_outside_and_back_at_once_and_no_host_hears_of_it():
    model = add("m", "--pin")
    model.plan = Plan(has_loaded=True)
    ServedModel.objects.update(stored_plan=model.stored_plan)
    assert add("m", "--upstream", URL, source="gpt").served.source == "gpt"
    assert replan([]) == []
    with pytest.raises(CommandError, match="outside model"):
        russet("models", "update", "m")
    assert add("m", "--upstream", "").served.source == "vendor/model"


def test_lists_of_fallbacks_follow_a_rename_and_a_removal():
    spare = add("spare", "--upstream", URL)
    add("m", "--fallbacks", "SPARE, spare")
    spare.name = "other"
    spare.save()
    assert ServedModel.objects.get(name="m").fallbacks == ["other"]
    russet("models", "remove", "other")
    assert ServedModel.objects.get(name="m").fallbacks == []


def test_an_export_applies_to_an_empty_database(tmp_path):
    add("z", "--upstream", URL, "--key-env", "PROVIDER_KEY")
    add("a", "--fallbacks", "z", "--fallback-on", "Busy,context", "--fallback-wait", "2")
    add("z", "--fallbacks", "a")
    russet("users", "add", "ada", "--local-only")
    Team.objects.create(name="legal", local_only=True)
    (file := tmp_path / "russet.toml").write_text(exported := russet("export"))
    for kind in (ServedModel, Team, User):
        kind.objects.all().delete()
    russet("apply", str(file))
    assert russet("export") == exported
    assert exported.count("local_only = true") == 2


def test_a_mark_outlasts_a_new_key_and_binds_the_playground():
    russet("keys", "revoke", russet("keys", "create", "ada", "--local-only"))
    ada, form = User.named("ada"), NewKeyForm({})
    assert form.is_valid()
    assert identify(form.issue(ada, maker=ada)[1]).is_local_only
    assert not identify(ApiKey.issue(ada)[1]).is_local_only
    place = Membership.objects.create(user=ada, team=Team.objects.create(name="legal", local_only=True))
    assert identify_without_key(ada).is_local_only
    assert identify(form.issue(Team.objects.create(name="open").service_user(), maker=ada)[1]).is_local_only
    place.delete()
    assert User.named("ada").needs_team


def test_doctor_asks_the_service(monkeypatch):
    monkeypatch.setenv("RIGHT", "right")
    monkeypatch.setenv("WRONG", "wrong")
    cases = [("gpt", "RIGHT"), ("typo", "RIGHT"), ("gpt", "WRONG"), ("gpt", "NOT_SET_ANYWHERE")]
    with MockService() as service:
        service.answers["gpt"] = []
        found = list(
            check_outside([ServedModel(source=x, key_env=y, upstream=service.url) for x, y in cases])
        )
        service.shutdown()
    assert [each.level for each in found] == ["ok", "warn", "FAIL", "FAIL"]


def test_a_speech_model_cannot_stand_in_for_one_that_replies(front):
    speech, text = front.outside(HELLO, kind="speech"), front.outside(HELLO, kind="text")
    refused = front.admin("PATCH", f"models/{text}", 400, fallbacks=[speech])
    assert "cannot stand in" in refused["error"]["message"]
