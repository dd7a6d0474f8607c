"""The provider is asked again about everybody, and only its refusal ends their access."""

from datetime import timedelta

import pytest
from django.utils import timezone

from hosting.accounts.callers import Spender, identify, identify_for_batch, refusals_of
from hosting.accounts.models import ApiKey, RefreshToken, User
from hosting.audit.models import Entry
from hosting.core.errors import ApiError
from hosting.dashboard.access.sso.grants import unseal
from hosting.dashboard.access.sso.provider import Provider
from hosting.dashboard.access.sso.rechecks import ask_about_next
from hosting.operations.doctor.sso import check_rechecks
from hosting.operations.models import Hold
from tests.administration.sso.conftest import METADATA, TOKEN, an_hour_passes, configure, user_of, why_refused


def a_year_passes():
    User.objects.filter(oidc_subject="s1").update(oidc_confirmed_at=timezone.now() - timedelta(days=365))
    an_hour_passes()


@pytest.fixture
def tab(sign_on):
    configure(oidc_allowed_groups="staff")
    return sign_on("s1", groups=["staff"])


@pytest.fixture
def secret(tab):
    return ApiKey.issue(user_of(tab))[1]


@pytest.mark.parametrize("how", ["removed", "regrouped", "groupless", "dex", "new secret key"])
def test_a_refusal_ends_keys_sessions_and_work_until_the_next_sign_in(
    tab, secret, sign_on, provider, settings, how
):
    user, bystander = user_of(tab), ApiKey.issue(User.named("admin"))[1]
    dex = {"error": "invalid_request", "error_description": "Refresh token expired."}
    {
        "removed": lambda: provider.remove_person("s1"),
        "regrouped": lambda: provider.set_person("s1", groups=["alumni"]),
        "groupless": lambda: provider.set_person("s1"),
        "dex": lambda: provider.guards.update({TOKEN: lambda _: (dex, 400)}),
        "new secret key": lambda: setattr(settings, "SECRET_KEY", "as after a restore"),
    }[how]()
    assert not ask_about_next()
    an_hour_passes()
    assert "lapsed" in why_refused(secret)
    assert tab.client.post("/account/", {}).status_code == 302
    with pytest.raises(ApiError, match="no longer vouches"):
        identify_for_batch(user.pk, None)
    assert refusals_of([Spender(user.pk, None, None)])
    assert identify(bystander)
    entry = Entry.objects.get(action="lapse")
    assert (entry.channel, entry.target_id, RefreshToken.objects.count()) == ("sso", user.pk, 0)
    provider.guards.clear()
    sign_on("s1", groups=["staff"])
    assert identify(secret)


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        (METADATA, ("", 503)),
        (TOKEN, ({"error": "invalid_grant"}, 500)),
        (TOKEN, ({"error": "invalid_client"}, 401)),
        (TOKEN, ({"error": "temporarily_unavailable"}, 400)),
        (TOKEN, ("<h1>Slow down</h1>", 429)),
        (TOKEN, ({}, 200)),
        ("/userinfo", ("", 401)),
        ("/userinfo", ({"sub": "s2"}, 200)),
    ],
    ids=str,
)
def test_an_outage_locks_nobody_out_and_the_asking_goes_on(tab, secret, provider, caplog, path, answer):
    provider.guards[path] = lambda _: answer
    a_year_passes()
    assert identify(secret).user == user_of(tab)
    assert "Cannot ask" in caplog.text
    provider.guards.clear()
    provider.remove_person("s1")
    an_hour_passes()
    assert "lapsed" in why_refused(secret)


@pytest.mark.parametrize("has_old_key", [True, False])
def test_a_restore_does_not_bring_a_leaver_back(secret, settings, russet, provider, has_old_key):
    Hold.objects.create(backup_taken_at=timezone.now())
    settings.SECRET_KEY += "" if has_old_key else "a new machine's"
    provider.remove_person("s1")
    russet("restore", "--release")
    an_hour_passes()
    assert "lapsed" in why_refused(secret)


def test_answers_that_cannot_be_used_keep_nobody_in_for_good(secret, provider):
    provider.set_person("s1", _claim_names={"groups": "too many"})
    an_hour_passes()
    assert identify(secret)
    a_year_passes()
    assert "lapsed" in why_refused(secret)


def test_roles_and_teams_follow_without_a_sign_in(tab, provider, russet, cast):
    configure(oidc_admin_groups="root", oidc_teams="research")
    provider.set_person("s1", groups=["staff", "root", "research"])
    an_hour_passes()
    assert (user_of(tab).is_superuser, user_of(tab).teams.get()) == (True, cast.research)
    logged = Entry.objects.count()
    an_hour_passes()
    assert Entry.objects.count() == logged
    provider.set_person("s1", groups=["staff"])
    an_hour_passes()
    assert (user_of(tab).is_superuser, user_of(tab).teams.count()) == (False, 0)
    russet("users", "set", "s1@example.com", "--role", "admin")
    russet("password", "s1@example.com")
    an_hour_passes()
    assert User.named("s1@example.com").is_superuser


def test_a_rotated_token_is_kept_encrypted_even_if_the_rest_fails(tab, provider):
    provider.edits[TOKEN] = lambda tokens: tokens | {"refresh_token": "the successor"}
    provider.guards["/userinfo"] = lambda _: ("", 503)
    an_hour_passes()
    assert unseal(RefreshToken.objects.get().sealed).refresh_token == "the successor"
    assert "successor" not in str(RefreshToken.objects.values().get())


def test_a_token_in_use_is_left_alone_and_a_late_refusal_undoes_no_sign_in(
    secret, sign_on, provider, monkeypatch
):
    refresh, others_found_work = Provider.refresh, []

    def slowly(self, grant):
        others_found_work.append(ask_about_next())
        provider.remove_person("s1")
        sign_on("s1", groups=["staff"])
        return refresh(self, grant)

    monkeypatch.setattr(Provider, "refresh", slowly)
    an_hour_passes()
    assert others_found_work == [False]
    assert identify(secret)


def test_another_issuer_is_never_shown_the_token(secret, provider):
    seen = []
    provider.guards[TOKEN] = seen.append
    User.objects.filter(oidc_subject="s1").update(oidc_issuer="https://other.example")
    a_year_passes()
    assert not seen
    assert "lapsed" in why_refused(secret)


def test_a_refusal_stands_when_single_sign_on_is_switched_off(secret, provider):
    provider.remove_person("s1")
    an_hour_passes()
    configure(oidc_issuer="")
    assert "lapsed" in why_refused(secret)


def test_the_doctor_counts_those_who_cannot_be_asked_about(tab, sign_on, provider):
    assert not list(check_rechecks())
    provider.edits[TOKEN] = lambda tokens: {name: tokens[name] for name in tokens if name != "refresh_token"}
    sign_on("s2", groups=["staff"])
    assert "cannot be asked about 1 of" in next(check_rechecks()).text
