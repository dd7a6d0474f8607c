"""`russet apply` and `russet export`."""

import re
import tomllib

import pytest
from django.core.management import CommandError

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.catalog.models import Alias, ServedModel

FILE = '''
[models."example/chat.v2"]
source = "example/chat"
aliases = ["gpt-4o"]
temperature = 0
chat_template = """
{{ messages }}
"""

[teams.research]
members = ["ada", "Zoë"]
managers = ["grace"]
token_budget = 5e6
budget_period = "Day"
allowed_models = ["example/chat.v2"]
member_limits.ada.requests_per_minute = 5

[users.grace]
is_superuser = true
concurrent_requests = 0
'''


@pytest.fixture
def apply(russet, tmp_path):
    def apply(text, *flags):
        (path := tmp_path / "russet.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return russet("apply", path, *flags)

    return apply


def test_a_dry_run_shows_what_a_run_does_and_a_second_does_nothing(apply, russet):
    planned = apply(FILE, "--dry-run").splitlines()
    assert russet("export") == ""
    assert apply(FILE).splitlines()[:-1] == planned[:-1]
    assert '+ models."example/chat.v2".temperature = 0.0' in planned
    assert '+ teams.research.members = ["Zoë", "ada", "grace"]' in planned
    assert apply(FILE) == apply(FILE, "--prune") == "No changes.\n"
    assert apply(FILE.replace("5e6", "7")).startswith("~ teams.research.token_budget: 5000000 -> 7\n")
    assert User.named("grace").is_staff


def test_a_file_as_editors_save_it_is_the_same_file(apply):
    apply(FILE)
    assert apply(FILE.replace("\n", "\r\n").replace('"ada"', '" ADA"').encode("utf-8-sig")) == "No changes.\n"


def test_an_export_rebuilds_the_installation_and_holds_no_secret(cast, apply, russet):
    apply(FILE)
    ApiKey.issue(cast.research.service_user())
    cast.admin.reset_password()
    ServedModel.objects.filter(name="small").update(chat_template="as a browser\r\nsends it")
    russet("users", "deactivate", "outsider")
    exported = russet("export")
    assert not any(text in exported for text in ("password", "rsk_", "md5", "salt", "team:"))
    for model in (Team, User, ServedModel):
        model.objects.all().delete()
    apply(exported)
    assert russet("export") == exported


def test_an_export_applies_though_its_values_have_outlived_a_rule(cast, apply, russet):
    shares = 'member_limits.member = {token_budget = 9, allowed_models = ["small"]}'
    apply(f'[users.member]\nallowed_models = ["large"]\n[teams.research]\n{shares}')
    apply('[teams.research]\ntoken_budget = 5\nallowed_models = ["large"]')
    apply('[teams.sales.member_limits.outsider]\nallowed_models = ["large"]')
    ServedModel.objects.get(name="large").delete()
    Membership.objects.create(team=cast.sales, user=User.objects.create_user("Member"))
    exported = russet("export")
    assert apply(exported, "--prune") == "No changes.\n"
    for model in (Team, User, ServedModel):
        model.objects.all().delete()
    with pytest.raises(CommandError, match="There is no model 'large'"):
        apply(re.sub(r"unchecked = \[[^]]*]", "", exported))
    apply(exported)
    assert russet("export") == exported


def test_a_name_is_found_without_reading_the_others(cast, apply, steps):
    apply('[users."Straße"]')
    few = steps(lambda: User.named("STRASSE"))
    User.objects.bulk_create(User(username=f"u{n}", folded_name=f"u{n}") for n in range(1000))
    assert steps(lambda: User.named("STRASSE")) < 2 * few
    assert User.named("STRASSE").username == "Straße"


def test_a_team_of_over_a_thousand_is_exported_and_applied(cast, apply, russet, api):
    users = User.objects.bulk_create(User(username=f"user-{number}") for number in range(1100))
    Membership.objects.bulk_create(Membership(team=cast.sales, user=user) for user in users)
    assert apply(russet("export"), "--prune") == "No changes.\n"
    assert len(api("GET", "teams")[1]["data"][1]["members"]) == 1101
    assert len(api("GET", "users?limit=1000")[1]["data"]) == 1000


def test_only_prune_removes(cast, apply, russet, capsys):
    apply(FILE)
    smaller = '[models."example/chat.v2"]\nsource = "example/chat"\n[teams.research]\nmembers = ["grace"]'
    assert apply(smaller) == "No changes.\n"
    assert "leaves out is kept" in capsys.readouterr().err
    assert f"! The key {cast.keys['member'].prefix} (member) stops working." in apply(smaller, "--prune")
    left = tomllib.loads(russet("export"))
    assert {section: left[section] for section in ("models", "teams")} == tomllib.loads(smaller)
    assert left["users"].pop("ada") == {"is_active": False, "needs_team": True}
    assert {name: user for name, user in left["users"].items() if user != {"is_active": False}} == {
        "admin": {"is_superuser": True},
        "grace": {"is_superuser": True},
    }
    assert apply(smaller, "--prune") == "No changes.\n"
    apply("[users.member]", "--prune")
    assert not User.named("member").is_active
    with pytest.raises(CommandError, match="would remove everything"):
        apply("# Nothing.", "--prune")


def test_an_alias_moves_and_a_renamed_teams_keys_follow(cast, apply):
    apply('[models.small]\naliases = ["chat"]')
    apply('[models.large]\naliases = ["chat"]')
    assert Alias.objects.get().model.name == "large"
    apply('[teams.lab]\nmembers = ["member"]', "--prune")
    assert identify(cast.secrets["member"]).team.name == "lab"


def test_the_only_admin_can_hand_over_but_not_leave(cast, apply):
    with pytest.raises(CommandError, match=r"users\.admin\.is_superuser: admin is the only active admin"):
        apply("[users.admin]\nis_superuser = false")
    apply("[users.admin]\nis_superuser = false\n[users.member]\nis_superuser = true")
    assert [user.username for user in User.objects.filter(is_superuser=True)] == ["member"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[team.x]", "team: This key is unknown. Did you mean teams?"),
        (
            "[teams.x]\ntoken_buget = 1",
            "teams.x.token_buget: This key is unknown. Did you mean token_budget?",
        ),
        ('[teams.x]\ntoken_budget = "5M"', "teams.x.token_budget: Expected a whole number, but got '5M'"),
        ('[teams.x]\nmembers = "ada"', "teams.x.members: Expected a list"),
        ('[teams.x]\nbudget_period = "week"', "Use one of day, month"),
        ("[teams.x]\n[teams.X]", "teams.X: This is teams.x again"),
        (
            '[teams.x]\nmembers = ["a"]\ntoken_budget = 1\nmember_limits.a.token_budget = 2',
            "teams.x.member_limits.a.token_budget: The limits of the team x allow at most 1",
        ),
        ("[users.x]\ntoken_budget = -1\n[users.y]\ntoken_budget = 1979-05-27", "users.y.token_budget: Exp"),
        ('[users.x]\npassword = "secret"', "users.x.password: This key is unknown"),
        ('[users."a b"]', 'users."a b".username: Enter a valid username'),
        ('[users."a\\u0000"]', "NUL"),
        ('[users.x]\nunchecked = ["email"]', "users.x.unchecked.email: This key is unknown"),
        pytest.param(f"[users.x]\ntoken_budget = {'9' * 5000}", "is not valid TOML", id="digits"),
        ("[users]\nada = 1", "users.ada: Expected a table"),
        ("[models.x]", "models.x.source: This field cannot be blank"),
        ('[models.x]\nsource = "./absent"', "models.x.source: "),
        ("[models.small]\ntemperature = nan", "models.small.temperature: Expected a number"),
        ('[models.small]\naliases = ["a"]\n[models.large]\naliases = ["a"]', "models.large.aliases: 'a'"),
        ("[teams.x]\n\nbudget 5", "at line 4"),
    ],
)
def test_a_fault_is_named_with_its_place_and_nothing_changes(cast, apply, russet, text, fault):
    before = russet("export")
    with pytest.raises(CommandError) as error:
        apply(f"{'' if '[users]' in text else '[users.new]'}\n{text}")
    assert fault in str(error.value)
    assert russet("export") == before


def test_a_team_is_renamed_only_in_so_many_words_and_keeps_its_keys(cast, apply, russet):
    service = ApiKey.issue(cast.research.service_user())[1]
    renamed = russet("export").replace("teams.research", "teams.lab")
    with pytest.raises(CommandError, match='If lab is its new name, write `renamed_from = "research"`'):
        apply(renamed, "--prune")
    stated = renamed.replace("[teams.lab]", '[teams.lab]\nrenamed_from = "Research"')
    assert apply(stated, "--prune") == "~ teams.research -> teams.lab\nMade 1 change.\n"
    assert apply(stated, "--prune") == "No changes.\n"
    assert identify(service).team == identify(cast.secrets["member"]).team == cast.research
    with pytest.raises(CommandError, match="Both sales and lab exist"):
        apply('[teams.lab]\nrenamed_from = "sales"')


def test_a_rename_in_two_steps_is_refused_too_but_a_plain_removal_is_not(cast, apply, russet):
    ApiKey.issue(cast.research.service_user())
    renamed = russet("export").replace("teams.research", "teams.lab")
    apply(renamed)
    with pytest.raises(CommandError, match="Pruning would delete this team"):
        apply(renamed, "--prune")
    assert "(team:research) stops working" in apply('[teams.sales]\nmembers = ["outsider"]', "--prune")


def test_an_empty_list_of_models_allows_none_and_is_exported(cast, apply, russet):
    apply("[users.member]\nallowed_models = []")
    assert not identify(cast.secrets["member"]).may_use("small")
    exported = russet("export")
    assert apply(exported, "--prune") == "No changes.\n"
    apply(exported.replace("allowed_models = []", ""), "--prune")
    assert identify(cast.secrets["member"]).may_use("small")


@pytest.mark.parametrize(("stated", "needs_team"), [("", True), ("needs_team = false", False)])
def test_only_the_file_itself_frees_whom_it_takes_out_of_a_team(cast, apply, stated, needs_team):
    apply("[teams.research]\ntoken_budget = 9")
    text = f"[teams.research]\ntoken_budget = 9\n[users.member]\n{stated}"
    apply(text, "--prune")
    assert apply(text, "--prune") == "No changes.\n"
    assert User.named("member").needs_team == needs_team
