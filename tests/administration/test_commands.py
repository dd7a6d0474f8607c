"""`russet users`, and the keys that `russet keys create` makes for admins and teams."""

import pytest
from django.core.management import CommandError

from hosting.accounts.callers import identify
from hosting.accounts.models import User
from hosting.core.errors import ApiError


def test_a_role_and_limits_are_set_and_lifted(cast, russet):
    russet("users", "add", "ada", "--token-budget=1,000,000", "--allowed-models=small, large")
    russet("users", "set", "ADA", "--role=Admin", "--requests-per-minute=0")
    assert "ada admin active - 0 - 1000000 a month small, large" in " ".join(russet("users", "list").split())
    russet("users", "set", "ada", "--token-budget=none", "--allowed-models=all")
    ada = User.named("ada")
    assert (ada.token_budget, ada.allowed_models, ada.requests_per_minute, ada.is_staff) == (
        None,
        None,
        0,
        True,
    )


def test_deactivation_stops_keys_until_it_is_undone(cast, russet):
    russet("users", "deactivate", "member")
    with pytest.raises(ApiError, match="deactivated"):
        identify(cast.secrets["member"])
    russet("users", "activate", "member")
    assert identify(cast.secrets["member"]).user == cast.member


def test_admin_and_service_keys(cast, russet, api):
    assert api("GET", "users", secret=russet("keys", "create", "ops", "--admin").strip())[0] == 200
    assert api("GET", "users", secret=russet("keys", "create", "ops").strip())[0] == 403
    key = identify(russet("keys", "create", "--service", "--team=Sales").strip()).key
    assert (key.is_service, key.team) == (True, cast.sales)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("users deactivate admin", "only active admin"),
        ("users set nobody --role=admin", "There is no user"),
        ("users set member", "Say what to set"),
        ("users set member --token-budget=1,5", "not a whole number"),
        ("users add Member", "letter case"),
        ("keys create member --admin", "users set member --role admin"),
        ("keys create newcomer --team=sales", "is not in the team"),
        ("keys create member --service --team=sales", "in place of one"),
    ],
)
def test_a_refused_command_says_why_and_changes_nothing(cast, russet, line, message):
    before = russet("export"), russet("keys", "list")
    with pytest.raises(CommandError, match=message):
        russet(*line.split())
    assert (russet("export"), russet("keys", "list")) == before
