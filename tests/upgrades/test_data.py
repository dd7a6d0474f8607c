"""An installation that a release filled is upgraded as an admin would, and found whole."""

import gzip
import json
import re
from contextlib import ExitStack
from functools import cache

import httpx
import openai
import pytest

from tests.batches import support as batches
from tests.support.asking import bearer
from tests.support.deployment import LOOPBACK, Deployment
from tests.support.services import PostgresServer
from tests.upgrades import data
from tests.upgrades.data import ask

# In format 1, stored responses have another shape, and are judged by their routes alone.
FORMAT_1_TABLES = [
    *("accounts_user", "accounts_apikey", "catalog_servedmodel", "catalog_alias"),
    *("records_request", "records_parserfailure", "records_excerpt", "records_usage"),
]
HISTORY = """
    INSERT INTO django_admin_log (action_time, user_id, object_repr, action_flag, change_message)
    SELECT date_joined, id, 'zoë', 2, '[{"changed": {"fields": ["Token budget"]}}]'
    FROM accounts_user WHERE username = 'admin'
"""
MIGRATIONS = "SELECT app, name FROM django_migrations ORDER BY id"
READERS = {
    (1, "sqlite"): ["requests", "--json"],
    (1, "postgresql"): ["keys", "list"],
    (2, "sqlite"): ["doctor"],
    (2, "postgresql"): ["export"],
}


def read_tables(site, tables):
    return {table: site.sql(f"SELECT * FROM {table}") for table in tables}


def archived_tables(database):
    """The number of rows of each table, by the backup that was taken of format 2."""
    counts = {}
    for line in map(json.loads, data.saved(2, f"{database}.backup.jsonl").split("\n")[2:-2]):
        if isinstance(line, dict):
            counts[table := line["name"]] = 0
        else:
            counts[table] += 1
    return counts


def holds(new, old):
    """Whether a value is the old one, but for further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    with PostgresServer() as postgres:

        def new_site(database, models):
            url = postgres.new_database() if database == "postgresql" else None
            return Deployment(
                tmp_path_factory.mktemp("upgraded"), models, database_url=url, **data.KEEP_FOR_GOOD
            )

        yield new_site


@pytest.fixture(scope="module")
def upgrade(checkpoints, new_site):
    """Gives an installation that was met by a reading command, migrated, and served. Each is made once."""
    with ExitStack() as stack:

        @cache
        def upgrade(format, database):
            site = stack.enter_context(new_site(database, {"orchard": data.build_checkpoint(checkpoints)}))
            site.facts = data.restore(site, database, format)
            site.key = site.facts["keys"]["laptop"]
            site.format, tables = format, FORMAT_1_TABLES if format == 1 else archived_tables(database)
            if format == 1:
                site.sql(HISTORY)
            site.tables_before, migrations = read_tables(site, tables), site.sql(MIGRATIONS)
            site.reader = site.run(*READERS[format, database], check=False)
            site.reader_migrated = site.sql(MIGRATIONS) != migrations
            site.run("manage", "migrate")
            site.tables_after = read_tables(site, tables)
            return site.start()

        yield upgrade


@pytest.fixture(params=READERS, ids=str)
def upgraded(request, upgrade):
    return upgrade(*request.param)


@pytest.fixture(params=data.DATABASES)
def second(request, upgrade):
    """For what format 1 lacks."""
    return upgrade(2, request.param)


def test_a_reading_command_says_how_to_migrate_it(upgraded):
    reader = upgraded.reader
    assert not upgraded.reader_migrated
    assert re.search(r"from an older release.*`russet manage migrate`", reader.stdout + reader.stderr)
    assert "Traceback" not in reader.stderr
    assert reader.returncode == (0 if "doctor" in reader.args else 1)


def test_migrations_keep_every_row(upgraded):
    assert all(upgraded.tables_before[table] for table in FORMAT_1_TABLES)
    for table, before in upgraded.tables_before.items():
        after = upgraded.tables_after[table]
        # An empty list allowed every model, which null does now.
        before = [
            row | {"allowed_models": None} if row.get("allowed_models") in ([], "[]") else row
            for row in before
        ]
        assert [row for row in before if not any(holds(new, row) for new in after)] == [], table


@pytest.mark.parametrize("upgraded", [(1, "postgresql"), (2, "sqlite")], indirect=True, ids=str)
def test_records_are_printed_as_they_were(upgraded):
    lines = upgraded.run("requests", "--json", "--last", "999").stdout.splitlines()
    printed = {record["id"]: record for record in map(json.loads, lines)}
    assert holds(printed, {record["id"]: record for record in upgraded.facts["records"]})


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
        "/account/": "first key",
    }
    if upgraded.format == 1:
        pages["/admin/audit/entry/?actor=admin&q=zoë"] = "Changed Token budget."
    else:
        pages["/admin/"] = "has used 100% of its budget"
        pages["/admin/accounts/team/"] = pages["/admin/audit/entry/"] = "pickers"
        pages["/admin/records/refusal/"] = "insufficient_quota"
    with httpx.Client(base_url=upgraded.url, follow_redirects=True, timeout=60, **LOOPBACK) as browser:
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get("/admin/login/").text)[1]
        form = {"username": "admin", "password": upgraded.facts["password"], "csrfmiddlewaretoken": token}
        browser.post("/admin/login/", data=form)
        for path, expected in pages.items():
            assert expected in browser.get(path).raise_for_status().text, path


def test_teams_keep_their_keys_and_shares(second):
    keys = second.facts["team_keys"]
    assert [ask(second, keys[name]).status_code for name in ("service", "share")] == [200, 429]
    assert ask(second, keys["flex"]).json()["service_tier"] == "flex"


def test_a_worker_is_remembered_with_its_drain(second):
    worker = second.http.get(
        "admin/workers/saved-mac", headers=bearer(second.facts["team_keys"]["admin"])
    ).json()
    assert (worker["state"], worker["drained"]) == ("down", True)


def test_a_finished_batch_keeps_its_results_and_a_waiting_one_finishes(second):
    client, facts = second.client(), second.facts
    batch, *results = batches.outcome(client, client.batches.retrieve(facts["batch"]["id"]))
    assert holds(batch.to_dict(), facts["batch"])
    assert results == facts["batch_results"]
    _, answers, _ = batches.outcome(client, client.batches.retrieve(facts["waiting_batch"]))
    replies = [each["response"]["body"]["choices"][0]["message"]["content"] for each in answers]
    assert replies == [data.REPLIES["plain"]] * 2


@pytest.mark.parametrize(("source", "target"), [data.DATABASES, data.DATABASES[::-1]])
def test_a_backup_of_format_2_is_restored_whole(new_site, source, target):
    site, facts = new_site(target, {}), json.loads(data.saved(2, f"{source}.json"))
    (site.folder / "backup").write_bytes(gzip.compress(data.saved(2, f"{source}.backup.jsonl").encode()))
    site.run("restore", site.folder / "backup")
    counts = archived_tables(source)
    restored = read_tables(site, counts)
    assert restored["django_session"] == []
    del counts["django_session"]
    assert [table for table, count in counts.items() if len(restored[table]) < count] == []
    assert site.run("export").stdout == facts["export"]
    assert (site.settings["home"] / "secret_key").read_text() != facts[
        "secret_key"
    ]  # Its readers know that one.
    stored = b"".join(row["data"] for row in restored["batches_chunk"])
    assert facts["batch_results"][0][0]["id"].encode() in stored
