"""Limits outlast every change of a team: nobody gets out of them unless an admin says so."""

import pytest
from django.core.exceptions import ValidationError

from hosting.accounts.callers import Spender, identify, identify_for_batch, refusals_of
from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.audit.models import Entry
from hosting.batches.pace import can_wait_out
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError
from tests.dashboard.pages import signed_in, words

LIMITED = ["teams/research", "teams/research/members/member"]


def limit(api, address, **limits):
    assert api("PUT" if "members" in address else "PATCH", address, limits)[0] == 200


@pytest.mark.parametrize("limited", LIMITED)
@pytest.mark.parametrize("deleted", LIMITED)
def test_whoever_loses_a_limited_team_spends_nothing_until_an_admin_frees_them(
    cast, api, russet, limited, deleted
):
    limit(api, limited, token_budget=1000)
    api("DELETE", deleted)
    with pytest.raises(ApiError, match=r"has left its team|has no team"):
        identify(cast.secrets["member"])
    with pytest.raises(ApiError, match="only through a team"):
        identify_for_batch(cast.member.pk, None)
    assert "only through a team" in words(signed_in(cast.member).post("/account/", {}))
    assert api("POST", "keys", {"user": "member"})[0] == 400
    assert cast.member.keys.count() == 1
    russet("users", "set", "member", "--no-needs-team")
    assert Entry.objects.first().changes == {"needs_team": {"old": True, "new": False}}
    assert identify(api("POST", "keys", {"user": "member"})[1]["secret"]).team is None


def test_leaving_a_team_that_limited_nothing_takes_nothing_away(cast):
    cast.member.memberships.get().delete()
    assert identify(ApiKey.issue(User.named("member"))[1]).team is None


@pytest.mark.parametrize("cure", [("keys/{}", {"team": "sales"}), ("users/member", {"needs_team": False})])
def test_a_deleted_teams_key_does_not_slip_into_a_freer_team(cast, api, cure):
    Membership.objects.create(team=cast.sales, user=cast.member)
    limit(api, "teams/research", allowed_models=["small"])
    api("DELETE", "teams/research")
    with pytest.raises(ApiError, match="has no team"):
        identify(cast.secrets["member"])
    api("PATCH", cure[0].format(cast.keys["member"].pk), cure[1])
    assert identify(cast.secrets["member"]).team == cast.sales


@pytest.mark.parametrize(
    "way_back",
    [
        lambda api, cast: api("PUT", "teams/research/members/member", {"requests_per_minute": 9}),
        lambda api, cast: api("PATCH", "teams/research", {"members": ["member"]}),
        lambda api, cast: Membership(team=cast.research, user=cast.member).save(),
    ],
)
def test_a_share_waits_for_its_member_but_their_role_does_not(cast, api, admit, way_back):
    limit(api, LIMITED[1], token_budget=50, budget_period="day", allowed_models=["large"], is_manager=True)
    admit(cast.secrets["member"], tokens=50, model="large")
    api("DELETE", LIMITED[1])
    model = ServedModel.objects.get(name="large")
    model.name = "huge"
    model.save()
    way_back(api, cast)
    with pytest.raises(ApiError, match="spent its budget of 50 tokens a day"):
        admit(cast.secrets["member"], model="huge")
    assert not cast.member.memberships.get().is_manager


def test_a_manager_has_no_way_around_their_share(cast, api):
    limit(api, "teams/research/members/manager", token_budget=50)
    limit(api, "teams/research/members/member", is_manager=True)
    for user, status in ((cast.manager, 403), (cast.member, 200)):
        assert signed_in(user).post(f"/teams/{cast.research.pk}/", {}).status_code == status
    address, cleared = f"/teams/{cast.research.pk}/members/{cast.manager.pk}/", {"budget_period": "month"}
    for user, status, budget in ((cast.manager, 403, 50), (cast.member, 403, 50), (cast.admin, 302, None)):
        assert signed_in(user).post(address, cleared).status_code == status
        assert cast.manager.memberships.get().token_budget == budget


@pytest.mark.parametrize("holder", ["share", "key"])
def test_a_manager_can_only_tighten_what_an_admin_has_set(cast, api, holder):
    row = cast.keys["member"] if holder == "key" else cast.member.memberships.get()
    address = f"keys/{row.pk}" if holder == "key" else LIMITED[1]
    page = f"/teams/{cast.research.pk}/" + (address if holder == "key" else f"members/{cast.member.pk}") + "/"
    limit(api, address, token_budget=1000, allowed_models=["small"])
    form, manager = (
        {"token_budget": 1000, "allowed_models": ["small"], "budget_period": "month"},
        signed_in(cast.manager),
    )

    def is_allowed(**changes):
        if (response := manager.post(page, form | changes)).status_code == 302:
            form.update(changes)
        else:
            assert "An admin" in words(response)
        return response.status_code == 302

    assert not any(is_allowed(token_budget=wider) for wider in (1001, ""))
    assert not any(is_allowed(allowed_models=wider) for wider in (["small", "large"], ["*"]))
    assert not is_allowed(budget_period="day")
    assert all(is_allowed(token_budget=budget) for budget in (10, 500, 1000, 700))
    assert all(is_allowed(requests_per_minute=own) for own in (5, 50, ""))
    assert not is_allowed(token_budget=1001)
    limit(api, address, token_budget=20)
    assert not is_allowed(token_budget=700)
    row.refresh_from_db()
    assert (row.token_budget, row.allowed_models, row.budget_period) == (20, ["small"], "month")


@pytest.mark.parametrize("address", [*LIMITED, "users/member", "keys/{}"])
def test_an_empty_list_allows_no_model_and_null_allows_all(cast, api, address):
    for models, expected in ((["small"], True), ([], False), (None, True), ([], False)):
        newest = Entry.objects.first()
        limit(api, address.format(cast.keys["member"].pk), allowed_models=models)
        assert identify(cast.secrets["member"]).may_use("small") == expected
        assert Entry.objects.first() != newest


def test_a_key_cannot_be_taken_out_of_every_team(cast):
    User.objects.filter(username="admin").update(needs_team=True)
    with pytest.raises(ValidationError, match="only through a team"):
        ApiKey.issue(User.named("admin"))
    assert identify(ApiKey.issue(User.named("admin"), admin=True)[1]).key.admin


def test_work_from_the_dashboard_ends_with_its_own_team_and_not_with_another(cast):
    Membership.objects.create(team=cast.sales, user=cast.member)
    here, there = (Spender(cast.member.pk, None, team.pk) for team in Team.objects.all())
    assert identify_for_batch(*there).team == cast.sales
    cast.member.memberships.get(team=cast.research).delete()
    assert refusals_of([here, there]).keys() == {here}


def test_a_demoted_admins_key_comes_under_their_teams_limits(cast, api):
    api("PATCH", "users/member", {"is_superuser": True})
    secret = ApiKey.issue(User.named("member"), admin=True)[1]
    assert identify(secret).team is None
    api("PATCH", "users/member", {"is_superuser": False})
    assert identify(secret).team == cast.research


def test_a_request_whose_team_is_deleted_as_it_is_admitted_can_be_tried_again(transactional_db, cast, admit):
    caller = identify(cast.secrets["member"])
    cast.research.delete()
    with pytest.raises(ApiError, match="just deleted") as refusal:
        admit(caller)
    assert can_wait_out(refusal.value)
    assert admit(cast.secrets["member"]).team is None
