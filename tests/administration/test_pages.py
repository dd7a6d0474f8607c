"""The pages of teams and usage, for each of the cast."""

import csv
from datetime import date

import pytest

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, Membership, Team
from hosting.records.models import Usage
from tests.administration.conftest import ROLES
from tests.dashboard.pages import KEYS, REQUESTS, USERS, secret_on, signed_in, words

TEAMS = "/admin/accounts/team/"
MONTHLY = {"budget_period": "month"}


@pytest.fixture
def home(cast):
    return f"/teams/{cast.research.pk}/"


@pytest.mark.parametrize("role", ROLES)
def test_only_its_managers_and_admins_reach_a_team(cast, home, role):
    client, key, allowed = signed_in(getattr(cast, role)), cast.keys["member"], role in ("admin", "manager")
    member, limits = f"{home}members/{cast.member.pk}/", f"{home}keys/{key.pk}/"
    pages = [
        home,
        member,
        limits,
        f"/usage/?team={cast.research.pk}",
        f"/usage/?team={cast.research.pk}&csv=1",
    ]
    assert {client.get(page).status_code for page in pages} == {200 if allowed else 404}
    for address in (home, member, limits, f"{limits}revoke/"):
        client.post(address, MONTHLY | {"token_budget": 5})
    key.refresh_from_db()
    effects = [
        cast.research.keys.count() == 3,
        cast.member.memberships.get().token_budget == 5,
        key.token_budget == 5,
        key.state == "revoked",
    ]
    assert effects == [allowed] * 4
    for address in (TEAMS, f"{TEAMS}{cast.research.pk}/change/", REQUESTS):
        assert client.get(address).status_code == (200 if role == "admin" else 403)


def test_a_manager_reaches_nothing_else_through_their_own_team(cast, home, admit):
    Membership.objects.create(team=cast.sales, user=cast.member)
    Membership.objects.create(team=cast.research, user=cast.admin)
    others = [ApiKey.issue(cast.member, "for sales", team=cast.sales), ApiKey.issue(cast.admin, admin=True)]
    admit(others[0][1], tokens=777)
    admit(cast.secrets["outsider"], tokens=777)
    client = signed_in(cast.manager)
    for key in (cast.keys["outsider"], *(key for key, _ in others)):
        assert client.post(f"{home}keys/{key.pk}/revoke/").status_code == 404
    assert client.get(f"{home}members/{cast.outsider.pk}/").status_code == 404
    for page in (words(client.get(home)), words(client.get("/usage/")), client.get("/usage/?csv=1").text):
        assert not any(text in page for text in ("sales", "outsider", " 777", ",777"))


def test_a_members_limits_stay_within_the_teams(cast, home):
    Team.objects.filter(name="research").update(token_budget=100, allowed_models=["small"])
    client, address = signed_in(cast.manager), f"{home}members/{cast.member.pk}/"
    assert "allow at most 100" in words(client.post(address, MONTHLY | {"token_budget": 101}))
    assert "Select a valid choice" in words(client.post(address, MONTHLY | {"allowed_models": "large"}))
    assert client.post(address, MONTHLY | {"token_budget": 100, "is_manager": "on"}).status_code == 302
    place = cast.member.memberships.get()
    assert (place.token_budget, place.is_manager, place.user.token_budget) == (100, False, None)
    assert "0 of 100 tokens used this month" in words(signed_in(cast.member).get("/account/"))


def test_a_service_key_outlives_its_maker(cast, home, admit):
    secret = secret_on(signed_in(cast.manager).post(home, {"name": "ci"}))
    cast.manager.delete()
    assert admit(secret).team == cast.research
    assert "team:research" not in words(signed_in(cast.admin).get(USERS))
    assert signed_in(cast.admin).get(f"{USERS}{identify(secret).user.pk}/change/").url == home


def test_a_user_in_two_teams_chooses_one_of_their_own(cast):
    Membership.objects.create(team=cast.sales, user=cast.member)
    client, foreign = signed_in(cast.member), Team.objects.create(name="legal")
    assert "required" in words(client.post("/account/", {}))
    assert "Select a valid choice" in words(client.post("/account/", {"team": foreign.pk}))
    assert identify(secret_on(client.post("/account/", {"team": cast.sales.pk}))).team == cast.sales
    refused = signed_in(cast.admin).post(f"{KEYS}add/", MONTHLY | {"user": cast.member.pk})
    assert "Choose one of research, sales" in words(refused)


def test_an_admin_makes_a_team_with_its_members_and_deletes_it(cast):
    client = signed_in(cast.admin)
    form = MONTHLY | {"memberships-TOTAL_FORMS": 1, "memberships-INITIAL_FORMS": 0}
    form |= {"memberships-0-user": cast.admin.pk, "memberships-0-is_manager": "on"}
    assert "more than letter case" in words(client.post(f"{TEAMS}add/", form | {"name": "Sales"}))
    assert client.post(f"{TEAMS}add/", form | {"name": "legal"}).status_code == 302
    team = identify(cast.secrets["admin"]).team
    ApiKey.issue(team.service_user())
    assert client.post(f"{TEAMS}{team.pk}/delete/", {"post": "yes"}).status_code == 302
    assert identify(cast.secrets["admin"]).team is None


@pytest.mark.parametrize(
    ("role", "seen"),
    [
        ("admin", ROLES),
        ("manager", ("manager", "member")),
        ("member", ("member",)),
        ("outsider", ("outsider",)),
    ],
)
def test_each_sees_their_part_of_a_month(cast, role, seen):
    ApiKey.objects.update(name="=1+1")
    for key in cast.keys.values():
        for day in (
            date(2024, 1, 31),
            date(2024, 2, 1),
            date(2024, 2, 29),
            date(2024, 3, 1),
            date(2025, 2, 1),
        ):
            counts = {"requests": 1, "prompt_tokens": 10, "completion_tokens": 3}
            Usage.objects.create(day=day, user=key.user, key=key, team=key.team, model="small", **counts)
    client = signed_in(getattr(cast, role))
    rows = list(csv.DictReader(client.get("/usage/?month=2024-02&csv=1").text.splitlines()))
    assert sorted((row["user"], row["key_name"], row["total_tokens"]) for row in rows) == [
        (name, "'=1+1", "26") for name in seen
    ]
    assert f"small {2 * len(seen)} {20 * len(seen)}" in words(client.get("/usage/?month=2024/2&by=Model"))


@pytest.mark.parametrize("query", ["month=2024-13", "month=0000-01", "by=colour"])
def test_a_wrong_month_or_grouping_is_explained(cast, query):
    response = signed_in(cast.admin).get(f"/usage/?{query}")
    assert response.status_code == 400
    assert query.partition("=")[2] in response.text
