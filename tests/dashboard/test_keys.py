import html
import json
import re
import shlex
import tomllib
from datetime import timedelta

import pytest
from django.utils import timezone

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, User
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from tests.dashboard.pages import KEYS, secret_on, words


def test_a_members_new_key_works_and_is_shown_once(as_member, member):
    secret = secret_on(as_member.post("/account/", {"name": "laptop", "days": 7}))
    caller = identify(secret)
    assert (caller.user, caller.key.name) == (member, "laptop")
    assert timedelta(days=6) < caller.key.expires_at - timezone.now() <= timedelta(days=7)
    assert secret not in as_member.get("/account/").text + str(dict(as_member.session)) + str(
        as_member.cookies
    )


def setups_on(response):
    return list(map(html.unescape, re.findall(r'id="setup-\d[^>]*>([^<]*)', response.text)))


def test_a_new_key_comes_with_each_clients_setup(as_member, member, settings):
    settings.PUBLIC_URL = "https://llm.example.com"
    for name, context in {"short": 8000, "long": 131_072, "forbidden": 10**6}.items():
        ServedModel.objects.create(name=name, source="/far", reported={"context_length": context})
    ServedModel.objects.create(name="vectors", source="/far", kind="embedding")
    User.objects.filter(pk=member.pk).update(allowed_models=["short", "long", "vectors"])
    response = as_member.post("/account/", {"name": "laptop"})
    assert re.findall("<option>([^<]*)", response.text) == ["long", "short"]
    claude, codex, key, opencode, *_ = setups = setups_on(response)
    variables = dict(word.split("=") for word in shlex.split(claude) if "=" in word)
    assert len(variables) == 9
    assert (variables["ANTHROPIC_BASE_URL"], variables["ANTHROPIC_AUTH_TOKEN"]) == (
        settings.PUBLIC_URL,
        secret_on(response),
    )
    assert (variables["ANTHROPIC_DEFAULT_OPUS_MODEL"], variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == (
        "long",
        "131072",
    )
    config = tomllib.loads(codex)
    assert (config["model"], config["model_context_window"]) == ("long", 131_072)
    assert config["model_providers"]["russet"]["base_url"] == "https://llm.example.com/v1"
    assert key == f"export {config['model_providers']['russet']['env_key']}={secret_on(response)}"
    assert json.loads(opencode)["provider"]["russet"]["models"]["long"]["limit"]["context"] == 131_072
    assert "CLAUDE_CODE_MAX_OUTPUT_TOKENS=2000\n" in setups[len(setups) // 2]


def test_a_setup_invents_no_context(as_member):
    ServedModel.objects.create(name="far", source="/far")
    response = as_member.post("/account/", {"name": "laptop"})
    assert "context is not known" in words(response)
    assert setups_on(response)
    assert "context" not in "".join(setups_on(response)).lower()


def test_a_member_cannot_make_a_key_for_another(as_member, member, outsider):
    assert identify(secret_on(as_member.post("/account/", {"name": "x", "user": outsider.pk}))).user == member


def test_a_name_that_is_too_long_makes_no_key(as_member):
    assert "at most 100 characters" in words(as_member.post("/account/", {"name": "x" * 101}))
    assert not ApiKey.objects.exists()


def test_a_member_revokes_only_their_own_key(as_member, key, outsider):
    others, _ = ApiKey.issue(outsider)
    assert as_member.post(f"/account/keys/{others.pk}/revoke/").status_code == 404
    as_member.post(f"/account/keys/{key.pk}/revoke/")
    assert list(ApiKey.objects.filter(revoked_at=None)) == [others]


def test_a_keys_name_stays_text_in_messages(as_member, as_admin, member):
    key, _ = ApiKey.issue(member, "<img src=x>")
    for response in (
        as_member.post(f"/account/keys/{key.pk}/revoke/", follow=True),
        as_admin.post(f"{KEYS}{key.pk}/revoke/", follow=True),
    ):
        assert "<img src=x> is revoked" in words(response)
        assert "<img src=x>" not in response.text


def test_an_admin_issues_a_key_with_limits(as_admin, member):
    form = {"user": member.pk, "concurrent_requests": 2, "budget_period": "day"}
    secret = secret_on(as_admin.post(f"{KEYS}add/", form))
    assert identify(secret).key.concurrent_requests == 2
    assert secret not in str(list(Entry.objects.values())) + as_admin.get(KEYS).text


def test_an_admin_changes_and_revokes_a_key(as_admin, key, member, outsider):
    as_admin.post(f"{KEYS}{key.pk}/change/", {"user": outsider.pk, "token_budget": 9, "budget_period": "day"})
    as_admin.post(f"{KEYS}{key.pk}/revoke/")
    key.refresh_from_db()
    assert (key.user, key.token_budget, key.state) == (member, 9, "revoked")


def test_an_admin_lists_one_users_keys(as_admin, key, outsider):
    ApiKey.issue(outsider)
    assert list(as_admin.get(KEYS, {"user": key.user_id}).context["cl"].result_list) == [key]


def test_a_member_sees_their_own_usage_and_budget(as_member, member, key, outsider, record):
    User.objects.filter(pk=member.pk).update(token_budget=1000, budget_period="day")
    record(key=key, prompt_tokens=100, completion_tokens=20)
    record(prompt_tokens=7, created_at=timezone.now() - timedelta(days=2))
    record(user=outsider, model="secret-model", prompt_tokens=500)
    page = words(as_member.get("/account/"))
    assert "2 requests, 127 tokens" in page
    assert "120 of 1,000 tokens used today" in page
    assert "secret-model" not in page


def test_the_playground_offers_only_allowed_models(as_member, member):
    for name in ("small", "large"):
        ServedModel.objects.create(name=name, source=f"owner/{name}")
    User.objects.filter(pk=member.pk).update(allowed_models=["small"])
    assert as_member.get("/playground/").context["models"] == ["small"]


def test_an_admin_marks_a_key_flex(as_admin, key):
    as_admin.post(f"{KEYS}{key.pk}/change/", {"flex": "on", "budget_period": "month"})
    assert ApiKey.objects.get(pk=key.pk).flex
    assert "flex" in words(as_admin.get(KEYS))


def add_expiring(client, user, day, time=""):
    form = {"user": user.pk, "expires_at_0": day, "expires_at_1": time, "budget_period": "day"}
    return client.post(f"{KEYS}add/", form)


@pytest.mark.parametrize(
    ("day", "time", "expected"),
    [
        *((day, "", "23:59:59") for day in (" 2091-03-25 ", "2091/3/25", "25.03.2091", "3/25/2091")),
        *((day, "", "23:59:59") for day in ("25/3/2091", "25 mar 2091", "March 25th, 2091")),
        ("2091-03-25", "5 pm", "17:00:00"),
        ("25 March 2091", "9:30", "09:30:00"),
        ("2091-03-25T12:00+02:00", "", "10:00:00"),
    ],
)
def test_an_expiry_is_read_as_people_type_it(as_admin, member, day, time, expected):
    add_expiring(as_admin, member, day, time)
    assert ApiKey.objects.get().expires_at.isoformat() == f"2091-03-25T{expected}+00:00"


@pytest.mark.parametrize(
    ("day", "time", "complaint"),
    [
        ("2020-01-01", "10:00", "has passed"),
        ("3/4/2091", "", "Write 2091-03-04 or 2091-04-03"),
        ("2091-02-30", "", "is not a date"),
        ("", "10:00", "is not a date"),
        ("9999-12-31", "", "out of range"),
    ],
)
def test_a_wrong_expiry_is_refused_with_the_reason(as_admin, member, day, time, complaint):
    assert complaint in words(add_expiring(as_admin, member, day, time))
    assert not ApiKey.objects.exists()


def test_a_member_sees_what_spent_the_budget_and_when_it_renews(as_member, member, key, record):
    User.objects.filter(pk=member.pk).update(token_budget=100, budget_period="day")
    record(key=key, prompt_tokens=90)
    assert "blocked" not in words(as_member.get("/account/"))
    record(prompt_tokens=10)
    page, tomorrow = words(as_member.get("/account/")), timezone.localdate() + timedelta(days=1)
    assert f"blocked: the budget is spent. It renews on {tomorrow.day} {tomorrow:%b %Y}, 00:00 UTC" in page
    assert f"Spent by {key} 90 Playground 10" in page


def test_a_member_sees_a_keys_own_budget_and_a_limit_of_zero(as_member, member, key, record):
    ApiKey.objects.update(token_budget=50)
    record(key=key, prompt_tokens=60)
    assert re.search(
        r"60 of 50 tokens used this month\. Renews on .* UTC\. blocked", words(as_member.get("/account/"))
    )
    User.objects.filter(pk=member.pk).update(concurrent_requests=0)
    assert "limit of concurrent requests to 0" in words(as_member.get("/account/"))
