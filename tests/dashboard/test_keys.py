from datetime import timedelta

from django.contrib.admin.models import LogEntry
from django.utils import timezone

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, User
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
    assert secret not in str(list(LogEntry.objects.values())) + as_admin.get(KEYS).text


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
