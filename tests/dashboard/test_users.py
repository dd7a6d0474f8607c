import pytest
from django.contrib.auth.tokens import default_token_generator
from django.core.management import call_command
from django.test import Client
from django.utils.http import urlsafe_base64_encode

from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.records.models import Request
from tests.dashboard.pages import KEYS, LOGIN, PASSWORD, USERS, secret_on, signed_in, words

DEAD_LINK = "This link no longer works"


def user_form(username, **fields):
    return {"username": username, "is_active": "on", "budget_period": "month"} | fields


@pytest.fixture
def link(as_admin):
    return secret_on(as_admin.post(f"{USERS}add/", user_form("newcomer")))


def new_link(as_admin, user):
    return secret_on(as_admin.post(f"{USERS}{user.pk}/password_link/"))


def follow(link, password=PASSWORD, client=None):
    client = client or Client()
    form_address = client.get(link).url
    client.get(form_address)
    return client.post(form_address, {"new_password1": password, "new_password2": password}, follow=True)


def test_a_link_sets_the_password_and_signs_the_member_in(link):
    assert "Your API keys" in words(follow(link))
    newcomer = User.objects.get(username="newcomer")
    assert newcomer.check_password(PASSWORD)
    assert not newcomer.is_superuser


def test_a_link_works_once(link, anonymous):
    follow(link)
    assert DEAD_LINK in words(anonymous.get(link))


def test_opening_a_link_does_not_use_it_up(link, anonymous):
    assert "Choose a password for newcomer" in words(anonymous.get(link, follow=True))
    assert "Your API keys" in words(follow(link))


def test_a_link_expires(link, anonymous, settings):
    settings.PASSWORD_RESET_TIMEOUT = -1
    assert DEAD_LINK in words(anonymous.get(link))


def test_a_new_invitation_voids_the_last(link, as_admin, anonymous):
    newer = secret_on(as_admin.post(f"{USERS}{User.objects.get(username='newcomer').pk}/password_link/"))
    assert DEAD_LINK in words(anonymous.get(link))
    assert "Your API keys" in words(follow(newer))


def test_a_deactivated_users_link_is_dead(link, anonymous):
    User.objects.filter(username="newcomer").update(is_active=False)
    assert DEAD_LINK in words(anonymous.get(link))


def test_a_new_link_ends_the_old_password_and_its_sessions_at_once(as_admin, as_member, member, anonymous):
    link = new_link(as_admin, member)
    assert as_member.get("/account/").status_code == 302
    assert "Wrong username" in words(anonymous.post(LOGIN, {"username": "member", "password": PASSWORD}))
    assert "Your API keys" in words(follow(link, "something else entirely"))


def test_links_use_the_public_address(as_admin, member, settings):
    settings.PUBLIC_URL = "https://llm.example.com"
    assert secret_on(as_admin.post(f"{USERS}{member.pk}/password_link/")).startswith(
        "https://llm.example.com/welcome/"
    )


@pytest.mark.parametrize(
    ("password", "complaint"),
    [
        ("zq8-kx", "too short"),
        ("qwertyuiop", "too common"),
        ("newcomer12", "too similar"),
        ("maria12345", "too common"),
        ("!Sunshine2031", "too common"),
        ("7-NewComer-4815", "too similar"),
        ("83620194755", "numeric"),
    ],
)
def test_weak_passwords_are_refused(link, password, complaint):
    assert complaint in words(follow(link, password))


def test_an_admin_sets_limits(as_admin, member):
    ServedModel.objects.create(name="small", source="owner/small")
    form = user_form("member", allowed_models=["small"], requests_per_minute=5, token_budget=20_000)
    page = words(as_admin.post(f"{USERS}{member.pk}/change/", form, follow=True))
    member.refresh_from_db()
    assert (member.allowed_models, member.requests_per_minute) == (["small"], 5)
    assert "5 requests a minute · 20k tokens a month · only small" in page


def test_unticking_the_last_model_allows_none_and_only_a_box_allows_all(as_admin, member):
    User.objects.filter(pk=member.pk).update(allowed_models=["small"])
    as_admin.post(f"{USERS}{member.pk}/change/", user_form("member"))
    member.refresh_from_db()
    assert not member.allows_model("small")
    assert "no model" in words(as_admin.get(USERS))
    assert "Only the ticked models" in words(as_admin.get(f"{USERS}{member.pk}/change/"))
    for form in (user_form("member", allowed_models="*"), user_form("member")):
        as_admin.post(f"{USERS}{member.pk}/change/", form)
        member.refresh_from_db()
        assert member.allowed_models is None


def test_a_removed_model_stays_ticked(as_admin, member):
    User.objects.filter(pk=member.pk).update(allowed_models=["gone"])
    box, _ = as_admin.get(f"{USERS}{member.pk}/change/").context["adminform"].form["allowed_models"]
    assert (box.choice_label, box.data["selected"]) == ("gone (not registered)", True)


def test_an_admin_promotes_a_member(as_admin, as_member, member):
    as_admin.post(f"{USERS}{member.pk}/change/", user_form("member", is_superuser="on"))
    assert as_member.get(USERS).status_code == 200


def test_admins_cannot_remove_themselves(as_admin, admin_user):
    as_admin.post(f"{USERS}{admin_user.pk}/change/", {"username": "boss", "budget_period": "day"})
    assert as_admin.post(f"{USERS}{admin_user.pk}/delete/", {"post": "yes"}).status_code == 403
    assert User.objects.filter(username="boss", is_active=True, is_superuser=True).exists()


def test_a_deleted_users_records_stay(as_admin, member, key, record):
    record(key=key)
    as_admin.post(f"{USERS}{member.pk}/delete/", {"post": "yes"})
    assert Request.objects.get().user is None
    assert "Top users tokens deleted" in words(as_admin.get("/admin/"))


def test_a_reply_that_ends_after_its_user_is_deleted_stays_in_the_totals(as_admin, member, record):
    record(prompt_tokens=100)
    member.delete()
    record(user=None, prompt_tokens=20)
    assert "Top users tokens deleted 120" in words(as_admin.get("/admin/"))


def test_a_newer_link_voids_that_of_a_user_with_a_password(as_admin, member, anonymous):
    older, newer = new_link(as_admin, member), new_link(as_admin, member)
    assert DEAD_LINK in words(anonymous.get(older))
    assert "Your API keys" in words(follow(newer))


def test_a_link_that_was_never_issued_is_dead(member, anonymous):
    user_id = urlsafe_base64_encode(str(member.pk).encode())
    link = f"/welcome/{user_id}/{default_token_generator.make_token(member)}/"
    assert DEAD_LINK in words(anonymous.get(link))


@pytest.mark.parametrize("session", ["own", "outdated", "another's"])
def test_a_link_works_whatever_session_the_browser_has(as_admin, member, outsider, session):
    link = new_link(as_admin, member)
    client = signed_in(member if session == "own" else outsider)
    if session == "outdated":
        outsider.reset_password()
    assert follow(link, "something else entirely", client).context["user"] == member
    assert User.objects.get(pk=member.pk).check_password("something else entirely")


def test_sessions_and_links_do_not_return_with_a_reactivated_user(as_admin, as_member, member, anonymous):
    link = new_link(as_admin, member)
    for is_active in ("", "on"):
        as_admin.post(f"{USERS}{member.pk}/change/", user_form("member", is_active=is_active))
    assert User.objects.get(pk=member.pk).is_active
    assert as_member.get("/account/").status_code == 302
    assert DEAD_LINK in words(anonymous.get(link))


def test_a_deactivated_user_is_told_so_only_with_the_right_password(as_admin, member, key, anonymous):
    User.objects.filter(pk=member.pk).update(is_active=False)
    assert "is deactivated" in words(anonymous.post(LOGIN, {"username": "member", "password": PASSWORD}))
    assert "Wrong username" in words(anonymous.post(LOGIN, {"username": "member", "password": "wrong"}))
    assert "laptop member deactivated" in words(as_admin.get(KEYS))


@pytest.mark.parametrize(("first", "second"), [("Ada", "ada"), ("zoë", "ZOË")])
def test_letter_case_makes_no_second_user(as_admin, anonymous, first, second):
    user = User.objects.create_user(first, password=PASSWORD)
    assert f"There is a user {first}" in words(as_admin.post(f"{USERS}add/", user_form(second)))
    call_command("keys", "create", second)
    assert user.keys.count() == 1
    assert anonymous.post(LOGIN, {"username": second, "password": PASSWORD}).status_code == 302


def test_existing_users_who_differ_by_letter_case_sign_in_and_can_be_edited(as_admin):
    for user in [User.objects.create_user(name, password=f"{name} {PASSWORD}") for name in ("Ada", "ada")]:
        form = {"username": user.username, "password": f"{user} {PASSWORD}"}
        assert Client().post(LOGIN, form, follow=True).context["user"] == user
        assert as_admin.post(f"{USERS}{user.pk}/change/", user_form(user.username)).status_code == 302
