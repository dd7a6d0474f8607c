"""Who shares cached prefixes, and that a cache's key dies with whoever's text it may hold."""

import gzip
import io

import pytest

from hosting.accounts.callers import identify, mint_token
from hosting.accounts.editing import edit_team, team_values
from hosting.accounts.models import ApiKey, EndedCache, Team, User
from hosting.audit.models import Entry
from hosting.operations.backup.saving import save
from tests.support import tiny
from tests.support.deployment import Deployment
from tests.support.waiting import eventually


@pytest.fixture
def team(db):
    edit_team(team := Team(), {"name": "red", "members": ["ann", "bob"], "shared_cache": True})
    return team


def key_of(name):
    return ApiKey.issue(User.objects.get(username=name))[1]


def scope(secret, model="model"):
    return identify(secret).prefix_scope(model)


def test_members_share_only_while_their_team_says_so(team):
    ann, bob = key_of("ann"), key_of("bob")
    shared = scope(ann)
    assert scope(bob) == shared
    edit_team(team, {"shared_cache": False})
    assert len({scope(ann).key, scope(bob).key, shared.key}) == 3
    assert EndedCache.announced() == (shared.holder,)
    assert team_values(team)["shared_cache"] is False
    assert any("shared_cache" in str(entry.changes) for entry in Entry.objects.all())


def test_subjects_service_keys_and_models_each_have_a_key_of_their_own(team):
    ann = key_of("ann")
    tokens = [mint_token(identify(ann).key, subject, None, 2**40) for subject in "xy"]
    services = [ApiKey.issue(team.service_user())[1] for _ in range(2)]
    keys = [scope(secret).key for secret in (ann, *tokens, *services)]
    assert len({*keys, scope(ann, "another").key}) == 6


def test_only_the_first_use_costs_queries(team, django_assert_num_queries):
    scope(ann := key_of("ann"))
    with django_assert_num_queries(1):
        scope(ann)


ENDINGS = {
    "erased": lambda team: User.objects.filter(username="ann").delete(),
    "left": lambda team: edit_team(team, {"members": ["bob"]}),
    "team deleted": lambda team: team.delete(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_teams_key_dies_when_a_member_goes(team, ending):
    bob, shared = key_of("bob"), scope(key_of("ann"))
    ENDINGS[ending](team)
    assert EndedCache.announced() == (shared.holder,)
    assert scope(bob).key != shared.key


def test_erasing_a_person_ends_the_cache_of_a_front_end_that_they_used(cast, admit, russet):
    User.objects.create(username="ada", email="ada@example.com")
    front_ends = [ApiKey.issue(cast.research.service_user())[1] for _ in range(2)]
    for secret, named in zip(front_ends, ("ada@example.com", "alan@example.com"), strict=True):
        admit(secret, user=named)
    holder = scope(front_ends[0]).holder
    russet("users", "erase", "ada", "--yes")
    assert EndedCache.announced() == (holder,)


def test_a_member_who_left_while_being_admitted_is_kept_out_of_the_next_cache(team):
    caller = identify(key_of("ann"))
    edit_team(team, {"members": ["bob"]})
    assert caller.prefix_scope("model") != scope(key_of("bob"))


@pytest.mark.parametrize("end", [ApiKey.revoke, ApiKey.delete, lambda key: key.team.delete()])
def test_a_service_keys_cache_ends_with_it(team, end):
    key, secret = ApiKey.issue(team.service_user())
    holder = scope(secret).holder
    end(key)
    assert EndedCache.announced() == (holder,)
    assert not ApiKey.objects.exclude(cache_secret="").exists()


def test_saving_an_instance_that_was_read_earlier_revives_no_secret(team):
    before = scope(ann := key_of("ann"))
    stale = Team.objects.get()
    team.end_cache()
    stale.save()
    assert scope(ann).key != before.key


def test_a_backup_holds_no_secret(transactional_db):
    user = User.objects.create(username="ann")
    user.prefix_scope("model")
    save(file := io.BytesIO())
    content = gzip.decompress(file.getvalue())
    assert b'"ann"' in content
    assert User.objects.get().cache_secret.encode() not in content


def test_colleagues_read_once_and_a_deleted_persons_files_go(tmp_path, checkpoints):
    def cached_tokens(name, model="m"):
        reply = site.client(keys[name]).completions.create(model=model, prompt="word " * 80, max_tokens=1)
        return reply.usage.prompt_tokens_details.cached_tokens

    def folders():
        return {path.parent for path in tmp_path.glob("home/kv-cache/*/*.kv")}

    # With so little memory, everything goes to disk at once.
    models = dict.fromkeys(("m", "twin"), tiny.build(checkpoints, "attention"))
    with Deployment(tmp_path, models, prefix_cache_gb=1e-6) as site:
        site.start()
        keys = {name: site.new_key(name) for name in ("ann", "bob")}
        assert [cached_tokens(name) > 0 for name in ("ann", "bob", "ann")] == [False, False, True]
        (tmp_path / "team.toml").write_text('[teams.red]\nmembers = ["ann", "bob"]\nshared_cache = true\n')
        site.run("apply", tmp_path / "team.toml")
        assert [cached_tokens(name) > 0 for name in ("ann", "bob")] == [False, True]
        assert len(folders()) == 3
        site.run("manage", "shell", "-c", "User.objects.get(username='ann').delete()")
        eventually(lambda: len(folders()) == 1)
        assert [cached_tokens("bob") > 0 for _ in range(2)] == [False, True]
        # A worker that is invited for one model must not be handed the key to another's files.
        assert cached_tokens("bob", "twin") == 0
        eventually(lambda: len(folders()) == 3)
