"""An installation that the release filled is upgraded as an admin would, and found whole."""

import re
from contextlib import ExitStack

import httpx
import openai
import pytest

from tests.support.asking import bearer
from tests.support.deployment import LOOPBACK, Deployment
from tests.support.services import PostgresServer
from tests.upgrades import data

# Every column that the release had keeps its values. Stored responses are judged by their routes alone.
TABLES = [
    *("accounts_user", "accounts_apikey", "catalog_servedmodel", "catalog_alias"),
    *("records_request", "records_parserfailure", "records_excerpt", "records_usage"),
]
HISTORY = """
    INSERT INTO django_admin_log (action_time, user_id, object_repr, action_flag, change_message)
    SELECT date_joined, id, 'zoë', 2, '[{"changed": {"fields": ["Token budget"]}}]'
    FROM accounts_user WHERE username = 'admin'
"""
MIGRATIONS = "SELECT app, name FROM django_migrations ORDER BY id"
READERS = {"requests": ("requests", "--json"), "keys": ("keys", "list"), "models": ("models", "list")}


def read_tables(site):
    return {table: site.sql(f"SELECT * FROM {table}") for table in TABLES}


def holds(new, old):
    """Whether a value is the old one, but for further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.fixture(scope="module", params=data.DATABASES)
def upgraded(request, checkpoints, tmp_path_factory):
    """Read by today's commands, then migrated, then served. It keeps what each step showed."""
    with ExitStack() as stack:
        url = stack.enter_context(PostgresServer()).new_database() if request.param == "postgresql" else None
        models = {"orchard": data.build_checkpoint(checkpoints)}
        folder = tmp_path_factory.mktemp("upgraded")
        site = stack.enter_context(Deployment(folder, models, database_url=url, **data.KEEP_FOR_GOOD))
        site.facts = data.restore(site, request.param)
        site.key = site.facts["keys"]["laptop"]
        site.sql(HISTORY)
        site.tables_before, migrations = read_tables(site), site.sql(MIGRATIONS)
        site.printed = {name: site.run(*command, check=False).stderr for name, command in READERS.items()}
        site.readers_migrated = site.sql(MIGRATIONS) != migrations
        site.run("manage", "migrate")
        site.tables_after = read_tables(site)
        yield site.start()


def ask(site, key, model="gpt-4o"):
    body = {"model": model, "messages": [{"role": "user", "content": "script:plain"}]}
    return site.http.post("chat/completions", json=body, headers=bearer(key))


def test_reading_commands_say_how_to_migrate_it(upgraded):
    assert not upgraded.readers_migrated
    assert all("russet manage migrate" in text for text in upgraded.printed.values())


@pytest.mark.parametrize("table", TABLES)
def test_migrations_keep_every_row(upgraded, table):
    before, after = upgraded.tables_before[table], upgraded.tables_after[table]
    assert before
    assert [row for row in before if not any(holds(new, row) for new in after)] == []


def test_a_key_reaches_a_model_by_its_alias(upgraded):
    assert ask(upgraded, upgraded.key).json()["choices"][0]["message"]["content"] == data.REPLIES["plain"]


@pytest.mark.parametrize(
    ("key", "why"), [("revoked", "revoked"), ("expired", "expired"), ("left", "deactivated")]
)
def test_a_dead_key_stays_dead(upgraded, key, why):
    refusal = ask(upgraded, upgraded.facts["keys"][key])
    assert refusal.status_code == 401
    assert why in refusal.text


def test_limits_still_hold(upgraded):
    key = upgraded.facts["keys"]["limited"]
    assert [ask(upgraded, key, x).status_code for x in ("spare", "orchard", "orchard")] == [404, 200, 429]


def test_a_browser_token_keeps_its_model_and_its_own_responses(upgraded):
    token, ids = upgraded.facts["token"], upgraded.facts["responses"]
    assert [ask(upgraded, token, model).status_code for model in ("orchard", "spare")] == [200, 404]
    assert upgraded.client(token).responses.retrieve(ids["visitors"]).output_text == data.REPLIES["plain"]
    for key, name in [(token, "first"), (upgraded.key, "visitors"), (upgraded.key, "deleted")]:
        with pytest.raises(openai.NotFoundError):
            upgraded.client(key).responses.retrieve(ids[name])


def test_stored_responses_read_back_as_they_did(upgraded):
    for path, answer in upgraded.facts["answers"].items():
        assert holds(upgraded.http.get(path).json(), answer), path
    events = upgraded.client().responses.retrieve(upgraded.facts["responses"]["background"], stream=True)
    assert holds([event.to_dict() for event in events], upgraded.facts["events"])


@pytest.mark.parametrize("name", ["last", "branch", "background"])
def test_a_stored_conversation_continues_with_all_its_history(upgraded, name):
    responses, previous = upgraded.client().responses, upgraded.facts["responses"][name]
    answers, more = upgraded.facts["answers"], {"role": "user", "content": "Thanks."}
    history = answers[f"responses/{previous}/input_items?order=asc"]["data"]
    history = [*history, *answers[f"responses/{previous}"]["output"]]
    request = {"model": "orchard", "max_output_tokens": 1}
    continued = responses.create(**request, input=[more], previous_response_id=previous)
    sent_whole = responses.create(**request, input=[*history, more])
    assert continued.usage.input_tokens == sent_whole.usage.input_tokens
    listed = [item.id for item in responses.input_items.list(continued.id, order="asc")]
    assert listed[:-1] == [item["id"] for item in history]


def test_an_old_conversation_is_shared_by_new_turns_until_the_last_is_deleted(upgraded):
    responses, old = (
        upgraded.client(upgraded.facts["token"]).responses,
        upgraded.facts["responses"]["visitors"],
    )
    new = responses.create(model="orchard", input="Thanks.", previous_response_id=old, max_output_tokens=1)
    query = "SELECT parent_id FROM responses_storedinput WHERE response_id IN (?, ?)"
    assert {row["parent_id"] for row in upgraded.sql(query, old, new.id)} == {None, old}
    responses.delete(old)
    assert len(list(responses.input_items.list(new.id))) == 3
    responses.delete(new.id)
    assert upgraded.sql(query, old, new.id) == []


def test_the_admin_signs_in_and_the_pages_show_it(upgraded):
    [failure, *_] = upgraded.tables_before["records_parserfailure"]
    pages = {
        "/admin/": "Overview",
        "/admin/accounts/user/": "zoë",
        "/admin/accounts/apikey/": upgraded.key[:12],
        "/admin/catalog/servedmodel/": "spare",
        "/admin/records/request/": "orchard",
        f"/admin/records/request/{failure['request_id']}/change/": "member",
        f"/admin/records/parserfailure/{failure['id']}/change/": "no call at all",
        "/admin/audit/entry/?actor=admin&q=zoë": "Changed Token budget.",
        "/account/": "first key",
    }
    with httpx.Client(base_url=upgraded.url, follow_redirects=True, timeout=60, **LOOPBACK) as browser:
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get("/admin/login/").text)[1]
        form = {"username": "admin", "password": upgraded.facts["password"], "csrfmiddlewaretoken": token}
        browser.post("/admin/login/", data=form)
        for path, expected in pages.items():
            assert expected in browser.get(path).raise_for_status().text, path
