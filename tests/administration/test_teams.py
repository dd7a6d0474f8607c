"""What a request is charged to, and what then limits it."""

from unittest.mock import Mock

import pytest
from django.core.exceptions import ValidationError
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from hosting.accounts.callers import Caller, identify, mint_token
from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError
from hosting.records.models import Request, Usage


def change(row, **fields):
    type(row).objects.filter(pk=row.pk).update(**fields)


@pytest.mark.parametrize("limit", ["requests_per_minute", "concurrent_requests"])
def test_members_service_keys_and_the_playground_share_a_teams_limit(cast, admit, limit):
    change(cast.research, **{limit: 3})
    service = ApiKey.issue(cast.research.service_user())[1]
    callers = [cast.secrets["member"], service, Caller(cast.manager)]
    assert [admit(caller).team for caller in callers] == [cast.research] * 3
    with pytest.raises(ApiError, match="The team research may"):
        admit(cast.secrets["manager"])
    assert admit(cast.secrets["outsider"]).team == cast.sales


def test_a_budget_stays_spent_when_its_spender_is_deleted(cast, admit):
    change(cast.research, token_budget=100)
    admit(cast.secrets["member"], tokens=100)
    cast.member.delete()
    with pytest.raises(ApiError, match="The team research has spent its budget"):
        admit(cast.secrets["manager"])


def test_a_members_share_counts_only_in_its_team(cast, admit):
    change(cast.member.memberships.get(), token_budget=50)
    Membership.objects.create(team=cast.sales, user=cast.member)
    elsewhere = ApiKey.issue(cast.member, team=cast.sales)[1]
    admit(elsewhere, tokens=500)
    admit(cast.secrets["member"], tokens=50)
    with pytest.raises(ApiError, match=r"Your share of the team research .* a manager can raise it"):
        admit(cast.secrets["member"])
    assert [admit(key).team for key in (elsewhere, cast.secrets["manager"])] == [cast.sales, cast.research]


def test_a_teams_models_bind_its_keys_and_tokens_and_follow_a_rename(cast, admit):
    change(cast.research, allowed_models=["large"])
    for credential in (cast.secrets["member"], mint_token(cast.keys["member"], "visitor", None, 2**40)):
        with pytest.raises(ApiError, match="does not exist, or you may not"):
            admit(credential)
    model = ServedModel.objects.get(name="large")
    model.name = "huge"
    model.save()
    assert admit(cast.secrets["member"], model="huge").model == "huge"


def test_a_key_needs_a_choice_only_among_several_teams(cast):
    assert [cast.keys[role].team for role in ("admin", "member")] == [None, cast.research]
    with pytest.raises(ValidationError, match="member is not in the team sales"):
        ApiKey.issue(cast.member, team=cast.sales)
    Membership.objects.create(team=cast.sales, user=cast.member)
    with pytest.raises(ValidationError, match="Choose one of research, sales"):
        ApiKey.issue(cast.member)
    assert identify(cast.secrets["member"]).team == cast.research


def test_older_keys_join_with_their_user_and_stop_while_the_user_is_away(cast):
    admin_key = ApiKey.issue(cast.admin, admin=True)[1]
    place = Membership.objects.create(team=cast.sales, user=cast.admin)
    assert identify(cast.secrets["admin"]).team == cast.sales
    place.delete()
    with pytest.raises(ApiError, match="has left its team, sales"):
        identify(cast.secrets["admin"])
    assert identify(admin_key).team is None
    Membership.objects.create(team=cast.sales, user=cast.admin)
    assert identify(cast.secrets["admin"]).team == cast.sales


def test_deleting_a_team_ends_its_service_keys_frees_the_others_and_revives_none(cast, admit):
    service = ApiKey.issue(cast.research.service_user())[1]
    running = admit(cast.secrets["member"])
    Membership.objects.create(team=cast.sales, user=cast.member)
    cast.manager.memberships.get().delete()
    cast.research.delete()
    assert identify(cast.secrets["member"]).team == cast.sales
    for secret in (service, cast.secrets["manager"]):
        with pytest.raises(ApiError, match="API key is"):
            identify(secret)
    assert Request.objects.get(pk=running.pk).team is None


def test_service_keys_share_no_stored_data_and_their_account_is_no_person(cast):
    first, second = (identify(ApiKey.issue(cast.research.service_user())[1]) for _ in range(2))
    assert first.user == second.user
    assert first.scope != second.scope
    assert User.named(first.user.username) is None
    team = Team.named(" RESEARCH ")
    team.name = "lab"
    team.save()
    assert team.service_user().username == "team:lab"


@pytest.mark.parametrize(
    ("fields", "subject"),
    [
        ({"user": "ada"}, "ada"),
        ({"user": "ada", "safety_identifier": "a1b2"}, "a1b2"),
        ({"metadata": {"user_id": "ada"}}, "ada"),
        ({"user": 7}, "7"),
        ({"user": "\0" + "x" * 300}, "␀" + "x" * 199),
        ({"user": {"name": "ada"}, "metadata": "ada"}, ""),
    ],
)
def test_the_end_user_is_recorded(cast, admit, fields, subject):
    assert Request.objects.get(pk=admit(cast.secrets["member"], **fields).pk).subject == subject


def test_a_page_cannot_claim_another_subject_than_its_tokens(cast, admit):
    assert admit(mint_token(cast.keys["member"], "visitor", None, 2**40), user="ada").subject == "visitor"


def test_a_request_takes_three_queries_with_a_team_or_without(cast, admit):
    def tables_read(role):
        with CaptureQueriesContext(connection) as queries:
            admit(cast.secrets[role])
        return [query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]]

    for role in ("admin", "member"):
        admit(cast.secrets[role])  # A user's first request also makes the secret of their cache.
    assert len(tables_read("admin")) == 3  # The key, the model and the record.
    assert len(tables_read("member")) == 3
    change(cast.admin, requests_per_minute=9)
    change(cast.research, requests_per_minute=9)
    assert len(tables_read("admin")) == len(tables_read("member")) == 4  # Also the limit's count.
    change(cast.research, token_budget=10**6)
    with connection.cursor() as cursor:
        reads = [query for query in tables_read("member") if query.startswith("SELECT")]
        plan = str([cursor.execute(f"EXPLAIN QUERY PLAN {query}").fetchall() for query in reads])
    assert all(index in plan for index in ("request_team_running", "request_team_created", "usage_team_day"))


def test_usage_stays_with_the_team_that_was_charged(cast, admit):
    admit(cast.secrets["member"], tokens=5)
    Membership.objects.create(team=cast.sales, user=cast.member)
    change(cast.keys["member"], team=cast.sales)
    admit(cast.secrets["member"], tokens=7)
    assert dict(Usage.objects.values_list("team__name", "prompt_tokens")) == {"research": 5, "sales": 7}


def test_a_team_is_found_in_any_case_without_reading_the_others(cast, steps):
    cast.sales.name = "Straße"
    cast.sales.save(update_fields=["name"])
    few = steps(lambda: Team.named("STRASSE"))
    Team.objects.bulk_create(Team(name=f"t{n}", folded_name=f"t{n}") for n in range(1000))
    assert steps(lambda: Team.named("STRASSE")) < 2 * few
    assert (Team.named("STRASSE"), Team.named("sales"), Team.named("\0")) == (cast.sales, None, None)


@pytest.mark.parametrize("limit", [None, 9])
def test_a_request_whose_client_was_refused_meanwhile_leaves_no_record(cast, admit, monkeypatch, limit):
    change(cast.research, requests_per_minute=limit)
    monkeypatch.setattr("hosting.gateway.admission.confirm_awaited", Mock(side_effect=OperationalError))
    with pytest.raises(OperationalError):
        admit(cast.secrets["member"])
    assert not Request.objects.exists()
