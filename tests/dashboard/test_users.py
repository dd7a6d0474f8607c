import pytest
from django.test import Client

from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.records.models import Request
from tests.dashboard.pages import PASSWORD, USERS, secret_on, words

DEAD_LINK = "This link no longer works"


def user_form(username, **fields):
    return {"username": username, "is_active": "on", "budget_period": "month"} | fields


@pytest.fixture
def link(as_admin):
    return secret_on(as_admin.post(f"{USERS}add/", user_form("newcomer")))


def follow(link, password=PASSWORD):
    client = Client()
    form_address = client.get(link).url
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


def test_a_password_stays_until_its_link_is_used(as_admin, as_member, member):
    link = secret_on(as_admin.post(f"{USERS}{member.pk}/password_link/"))
    assert as_member.get("/account/").status_code == 200
    follow(link, "something else entirely")
    assert as_member.get("/account/").status_code == 302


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


def test_unticking_every_model_allows_all(as_admin, member):
    User.objects.filter(pk=member.pk).update(allowed_models=["small"])
    as_admin.post(f"{USERS}{member.pk}/change/", user_form("member"))
    member.refresh_from_db()
    assert member.allowed_models == []


def test_a_removed_model_stays_ticked_so_that_saving_does_not_allow_everything(as_admin, member):
    User.objects.filter(pk=member.pk).update(allowed_models=["gone"])
    (box,) = as_admin.get(f"{USERS}{member.pk}/change/").context["adminform"].form["allowed_models"]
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
