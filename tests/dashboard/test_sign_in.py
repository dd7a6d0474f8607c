from datetime import timedelta

import pytest
from django.db.models import F
from django.test import Client

from hosting.dashboard.access.throttle import TRIES_PER_ACCOUNT, TRIES_PER_SOURCE, WINDOW
from hosting.dashboard.models import SignInAttempt
from hosting.records.signals import expiry_due
from tests.dashboard.pages import LOGIN, PASSWORD, words

pytestmark = pytest.mark.usefixtures("admin_user")
HERE, ELSEWHERE = "192.0.2.1", "192.0.2.2"


def attempt(password=PASSWORD, address=HERE, username="admin", client=None):
    form = {"username": username, "password": password}
    return (client or Client()).post(LOGIN, form, REMOTE_ADDR=address)


def use_up_tries(address=HERE):
    for _ in range(TRIES_PER_ACCOUNT):
        assert "Wrong username or password" in words(attempt("wrong", address))


def test_a_member_signs_in_and_out(member, anonymous):
    attempt(username="member", client=anonymous)
    assert anonymous.get("/account/").status_code == 200
    anonymous.post("/admin/logout/")
    assert anonymous.get("/account/").status_code == 302


def test_signing_in_never_leads_to_another_site(anonymous):
    response = anonymous.post(LOGIN, {"username": "admin", "password": PASSWORD, "next": "//other.example"})
    assert response.url == "/"


def test_after_too_many_guesses_even_the_right_password_waits():
    use_up_tries()
    response = attempt()
    assert response.status_code == 429
    assert 0 < int(response["Retry-After"]) <= WINDOW.total_seconds()


def test_guesses_do_not_lock_the_admin_out_elsewhere():
    use_up_tries()
    assert attempt(address=ELSEWHERE).status_code == 302


def test_guesses_from_a_shared_address_do_not_lock_out_a_known_browser():
    browser = Client()
    attempt(client=browser)
    browser.post("/admin/logout/")
    use_up_tries()
    assert attempt(client=browser).status_code == 302


def test_a_browser_known_to_one_account_gets_no_extra_guesses_at_another(member):
    browser = Client()
    attempt(username="member", client=browser)
    use_up_tries()
    assert attempt(client=browser).status_code == 429


def test_an_address_that_tries_name_after_name_gets_fewer_tries_but_shuts_nobody_out(member, caplog):
    for number in range(TRIES_PER_SOURCE):
        assert attempt("wrong", username=f"name-{number}").status_code == 200
    for name in ("member", "nobody"):
        assert ["Wrong username" in attempt("wrong", username=name).text for _ in range(3)] == [
            True,
            True,
            False,
        ]
    assert attempt(username="member").status_code == 429
    assert [attempt(password).status_code for password in ("a typo", PASSWORD)] == [429, 302]
    assert caplog.text.count(f"come from {HERE}. If that is your proxy") == 1


def test_an_ipv6_network_counts_as_one_address():
    use_up_tries("2001:db8::1")
    assert attempt(address="2001:db8::2").status_code == 429
    assert attempt(address="2001:db8:1::1").status_code == 302


def test_refused_attempts_do_not_prolong_the_wait():
    use_up_tries()
    SignInAttempt.objects.update(created_at=F("created_at") - WINDOW + timedelta(minutes=5))
    assert {attempt().status_code for _ in range(TRIES_PER_ACCOUNT)} == {429}
    SignInAttempt.objects.update(created_at=F("created_at") - timedelta(minutes=5))
    assert attempt().status_code == 302


def test_resetting_the_password_lets_a_throttled_admin_in(admin_user):
    use_up_tries()
    assert attempt(admin_user.reset_password()).status_code == 302


def test_only_old_attempts_expire():
    attempt("wrong")
    SignInAttempt.objects.update(created_at=F("created_at") - WINDOW)
    attempt("wrong", ELSEWHERE)
    expiry_due.send(None)
    assert SignInAttempt.objects.get().source == ELSEWHERE


def test_a_member_changes_their_password(as_member, member):
    new = "another good password"
    as_member.post(
        "/account/password/", {"old_password": PASSWORD, "new_password1": new, "new_password2": new}
    )
    assert attempt(new, username="member").status_code == 302
