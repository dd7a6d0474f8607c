"""Who gets in by single sign-on, and as whom."""

from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from django.core.management import CommandError
from django.db.models import F
from django.test import Client

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, Membership, RefreshToken, User
from hosting.audit.models import Entry
from hosting.core.sso_settings import SsoSettings
from hosting.operations.doctor.sso import check_sso
from inference.environment import SettingError, read_settings
from tests.administration.conftest import ROLES
from tests.administration.sso.conftest import configure, user_of, why_refused
from tests.dashboard.pages import LOGIN, PASSWORD, USERS, secret_on, signed_in, words


def with_password(name, password):
    return Client().post(LOGIN, {"username": name, "password": password})


def test_the_first_sign_in_makes_the_account_and_later_ones_find_it(sign_on, provider):
    first = sign_on("s1", given_name="Zoë", query={"next": "/playground/"})
    user = user_of(first)
    assert (first.url, user.username, user.first_name) == ("/playground/", "s1@example.com", "Zoë")
    assert (user.is_superuser, user.has_usable_password()) == (False, False)
    assert first.client.session.get_expiry_age() <= 12 * 3600
    again = user_of(sign_on("s1", email="renamed@example.com"))
    assert (again.pk, again.username, again.email) == (user.pk, user.username, "renamed@example.com")
    entries = Entry.objects.filter(channel="sso", via=provider.url, actor=user.username, actor_id=user.pk)
    assert [entry.action for entry in entries] == ["sign_in", "update", "sign_in", "create"]


@pytest.mark.parametrize("verified", [True, False])
@pytest.mark.parametrize("role", ROLES)
def test_a_matching_name_or_address_takes_over_nothing(sign_on, role, verified):
    name = f"{role}@example.com" if verified else role
    User.objects.filter(username=role).update(username=name, email=f"{role}@example.com")
    before = list(User.objects.filter(username=name).values())
    claims = {"email": f"{role}@example.com", "email_verified": verified, "preferred_username": role.upper()}
    response = sign_on("stranger", **claims)
    assert user_of(response).username.lower() == f"{name}-2"
    assert "was taken" in words(response.client.get("/account/"))
    assert response.client.get(USERS).status_code == 403
    assert list(User.objects.filter(username=name).values()) == before


def test_the_same_subject_of_another_issuer_is_somebody_else(sign_on, cast):
    User.objects.filter(username="admin").update(oidc_issuer="https://other.example", oidc_subject="s1")
    assert user_of(sign_on("s1")).username == "s1@example.com"


@pytest.mark.parametrize(
    ("given", "name"),
    [("team:research", "team-research"), ("<b>A\0 b", "b-A-b"), (7, "user"), ("x" * 999, "x" * 140)],
)
def test_any_name_becomes_a_valid_one(sign_on, given, name):
    user = user_of(sign_on("s1", email=None, preferred_username=given, family_name=given, groups={"a": 1}))
    user.full_clean()
    assert user.username == name


@pytest.mark.parametrize(
    ("claims", "told"),
    [
        ({"email": "a@EXAMPLE.com"}, None),
        ({"email_verified": "true", "groups": "All Staff"}, None),
        ({"email_verified": "false"}, "not verified"),
        ({"email_verified": None}, "not verified"),
        ({"email": "a@example.com@other.example"}, "not verified"),
        ({"email": "a@notexample.com"}, "not in a domain"),
        ({"email": "a@example.com.other.example"}, "not in a domain"),
        ({"groups": ["All", "Staff"]}, "in no group"),
        ({"groups": None}, "in no group"),
    ],
)
def test_allowed_domains_and_groups(sign_on, claims, told):
    configure(oidc_allowed_domains=("@Example.com",), oidc_allowed_groups="ops, All Staff")
    response = sign_on("s1", **{"groups": ["All Staff"]} | claims)
    assert user_of(response).is_authenticated == User.objects.filter(oidc_subject="s1").exists() == (not told)
    if told:
        assert response.status_code == 403
        assert told in response.text
        assert told in Entry.objects.get(action="sign_in_failed").note


def test_groups_set_the_role_and_the_teams_at_each_sign_in(sign_on, cast):
    configure(oidc_admin_groups="root", oidc_teams="ml=Research, /eng/ai = research, design")

    def standing(*groups):
        user = user_of(sign_on("s1", groups=groups))
        return user.is_superuser, [team.name for team in user.teams.all()]

    assert standing("root", "ml", "design", "sales") == (True, ["design", "research"])
    user = User.objects.get(oidc_subject="s1")
    Membership.objects.create(team=cast.sales, user=user)
    user.memberships.filter(team=cast.research).update(is_manager=True)
    secret = ApiKey.issue(user, team=cast.research)[1]
    assert standing("/eng/ai") == (False, ["research", "sales"])
    assert identify(secret).membership.is_manager
    assert standing() == (False, ["sales"])
    assert "left its team" in why_refused(secret)


@pytest.mark.parametrize("setting", ["ml=research", "ml=research, ai=lab"])
def test_a_mapped_team_keeps_its_people_when_renamed_and_stays_deleted(sign_on, cast, api, setting):
    configure(oidc_teams=setting)
    for old, new in (("research", "workshop"), ("workshop", "lab")):
        api("PATCH", f"teams/{old}", {"name": new, "token_budget": 9})
    for subject in ("s1", "s1", "s2"):
        assert user_of(sign_on(subject, groups=["ml"])).teams.get() == cast.research
    assert not user_of(sign_on("s2", groups=[])).teams.exists()
    api("DELETE", "teams/lab")
    assert user_of(sign_on("s1", groups=["ml", "ai"])).needs_team
    assert [team["name"] for team in api("GET", "teams")[1]["data"]] == ["sales"]
    api("POST", "teams", {"name": "Research"})
    assert user_of(sign_on("s1", groups=["ml"])).teams.get().name == "Research"


def test_groups_that_were_left_out_as_too_many_change_nothing(sign_on):
    configure(oidc_teams="research")
    user = user_of(sign_on("s1", groups=["research"]))
    assert sign_on("s1", _claim_names={"groups": "src1"}).status_code == 502
    assert user.teams.count() == 1


def test_a_deactivated_user_stays_out(sign_on, russet):
    russet("users", "deactivate", user_of(sign_on("s1")))
    response = sign_on("s1")
    assert "deactivated" in response.text
    assert user_of(response).is_anonymous


def test_a_leavers_keys_lapse_but_service_keys_and_others_do_not(sign_on, cast):
    secret = ApiKey.issue(user_of(sign_on("s1")))[1]
    service = ApiKey.issue(cast.research.service_user())[1]
    RefreshToken.objects.all().delete()  # As with a provider that gives none.
    User.objects.update(oidc_confirmed_at=F("oidc_confirmed_at") - timedelta(days=29, hours=23))
    assert identify(secret)
    User.objects.update(oidc_confirmed_at=F("oidc_confirmed_at") - timedelta(hours=1))
    assert "lapsed" in why_refused(secret)
    assert all(map(identify, [service, *cast.secrets.values()]))
    configure(oidc_key_days=0)
    assert identify(secret)
    configure(oidc_key_days=30)
    sign_on("s1")
    assert identify(secret)


def test_being_turned_away_stops_keys_and_sessions_at_once(sign_on):
    configure(oidc_allowed_groups="staff", oidc_key_days=0)
    earlier = sign_on("s1", groups=["staff"])
    secret = ApiKey.issue(user_of(earlier))[1]
    assert sign_on("s1", groups=[]).status_code == 403
    assert "lapsed" in why_refused(secret)
    assert user_of(earlier).is_anonymous


@pytest.mark.parametrize("role", ROLES)
def test_anyone_connects_their_own_account_and_gives_up_its_password(sign_on, cast, role):
    user = getattr(cast, role)
    user.set_password(PASSWORD)
    user.save()
    client = signed_in(user)
    assert "Connect single sign-on" in words(client.get("/account/"))
    assert user_of(sign_on("s1", connect=client)) == user_of(sign_on("s1")) == user
    assert client.get(USERS).status_code == (200 if role == "admin" else 403)
    assert identify(cast.secrets[role])
    assert "Use single sign-on" in words(with_password(role, PASSWORD))
    assert client.get("/account/password/").status_code == 403


def test_connecting_takes_nobodys_identity_and_costs_no_admin_their_role(sign_on, cast):
    configure(oidc_admin_groups="root")
    sign_on("s1")
    assert "has an account here already" in sign_on("s1", connect=signed_in(cast.member)).text
    assert "would end your admin role" in sign_on("s2", connect=signed_in(cast.admin)).text
    assert [user.username for user in User.objects.exclude(oidc_subject="")] == ["s1@example.com"]
    assert Client().post("/sso/").url == LOGIN


def test_signing_in_while_signed_in_connects_nothing(provider, cast):
    client = signed_in(cast.admin)
    provider.set_person("s1")
    assert (
        user_of(client.get(provider.answer(client.get("/sso/").url, sub="s1"))).username == "s1@example.com"
    )


def test_the_command_moves_an_identity_to_an_existing_user(sign_on, russet, cast):
    sign_on("s1")
    with pytest.raises(CommandError, match=r"russet sso unlink s1@example\.com"):
        russet("sso", "link", "member", "s1")
    russet("sso", "unlink", "s1@example.com")
    russet("sso", "link", "Member", " s1 ")
    assert Entry.objects.first().changes["oidc_subject"] == {"old": "", "new": "s1"}
    assert user_of(sign_on("s1")) == cast.member
    assert [line.split()[0] for line in russet("sso", "list").splitlines()] == ["USER", "member"]


@pytest.mark.parametrize("role", ROLES)
def test_with_passwords_off_only_a_fresh_one_from_the_command_works(cast, russet, role):
    user = getattr(cast, role)
    user.set_password(PASSWORD)
    user.save()
    link = secret_on(signed_in(cast.admin).post(f"{USERS}{user.pk}/password_link/"))
    configure(oidc_passwords=False)
    assert words(with_password(role, PASSWORD)) == words(with_password(role, "wrong"))
    assert "no longer works" in words(Client().get(link, follow=True))
    assert signed_in(cast.admin).post(f"{USERS}{user.pk}/password_link/").status_code == 302
    password = russet("password", role).strip()
    assert user_of(with_password(role, password)) == user
    User.objects.update(rescue_until=F("rescue_until") - timedelta(hours=1))
    assert user_of(with_password(role, password)).is_anonymous


def test_switching_passwords_off_ends_their_sessions_and_no_others(sign_on, cast):
    by_password, by_provider = signed_in(cast.admin), sign_on("s1").client
    assert by_password.get("/account/").status_code == 200
    configure(oidc_passwords=False)
    assert [client.get("/account/").status_code for client in (by_password, by_provider)] == [302, 200]


def test_an_answer_works_once_and_only_in_the_browser_that_asked(provider):
    provider.set_person("s1")
    client = Client()
    away = client.get("/sso/", {"next": "https://other.example/"}).url
    assert parse_qs(urlsplit(away).query)["code_challenge_method"] == ["S256"]
    back = provider.answer(away, sub="s1")
    assert Client().get(back).status_code == 400
    assert client.get(back).url == "/"
    assert client.get(back).status_code == 400


def test_a_denial_at_the_provider_is_explained(provider):
    client = Client()
    response = client.get(provider.answer(client.get("/sso/").url, action="deny"))
    assert response.status_code == 403
    assert "did not sign you in" in response.text


def test_the_provider_is_given_the_public_address(provider, settings):
    settings.PUBLIC_URL = "http://llm.example"
    configure(**provider.settings("http://llm.example/sso/callback/"))
    provider.set_person("s1")
    client = Client()
    back = provider.answer(client.get("/sso/").url, sub="s1")
    assert user_of(client.get(back.removeprefix(settings.PUBLIC_URL))).is_authenticated


def test_a_wrong_secret_or_issuer_is_logged_and_passwords_still_work(sign_on, provider, caplog, russet):
    assert [finding.level for finding in check_sso()] == ["ok"]
    configure(oidc_client_secret="not the secret")
    assert sign_on("s1").status_code == 502
    assert "invalid_client" in caplog.text
    assert "not the secret" not in caplog.text
    configure(oidc_issuer=f"{provider.url}/realm")
    assert Client().get("/sso/").status_code == 502
    assert next(check_sso()).level == "FAIL"
    assert user_of(with_password("admin", russet("password").strip())).is_superuser


@pytest.mark.parametrize(
    ("variables", "told"),
    [
        ({"CLIENT_SECRET": ""}, "needs RUSSET_OIDC_CLIENT_SECRET"),
        (
            {"ISSUER": "", "CLIENT_ID": "", "CLIENT_SECRET": "", "PASSWORDS": "off"},
            "needs RUSSET_OIDC_ISSUER",
        ),
        ({"ISSUER": "id.example"}, "RUSSET_OIDC_ISSUER is not valid"),
        ({"ISSUER": "http://id.example"}, "https://"),
        ({"ALLOWED_DOMAINS": "", "ALLOWED_GROUPS": " , "}, "Say who may sign in"),
        ({"TEAMS": "/eng/ai"}, "GROUP=TEAM"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variables, told):
    for name, value in (
        {"ISSUER": "https://id.example", "CLIENT_ID": "a", "CLIENT_SECRET": "b", "ALLOWED_DOMAINS": "*"}
        | variables
    ).items():
        monkeypatch.setenv(f"RUSSET_OIDC_{name}", value)
    with pytest.raises(SettingError, match=told):
        read_settings(SsoSettings)
