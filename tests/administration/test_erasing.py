"""Erasing a person, judged by searching every byte that Russet has written."""

import json
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from django.apps import apps
from django.core.management import CommandError
from django.db.models import Sum

from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.audit.models import Entry
from hosting.records.closing import Outcome, close_records
from hosting.records.models import Request, Usage
from tests.batches import support as batches
from tests.support.asking import bearer, content, endless, prose, sse_events
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer, RedisServer
from tests.support.waiting import eventually

NAME, FORMER_NAME, ADDRESS, TEXT = "quillon", "vexmoor", "q.thistledown@example.com", "marzipanowl"
# The last is the name of a tool that the model makes up, which a parser failure's excerpt keeps.
TRACES = (NAME, FORMER_NAME, "thistledown", TEXT, "unheard_of")
SLIP = '<tool_call>\n{"name": "unheard_of", "arguments": {}}\n</tool_call>'
TOTALS = (
    "SELECT SUM(requests) AS requests, SUM(prompt_tokens + completion_tokens) AS tokens FROM records_usage"
)


def traces_in(*folders):
    """Each trace that is in any file, with that file."""
    found = set()
    for path in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
        try:
            data = path.read_bytes().lower()
        except FileNotFoundError:  # The servers are running.
            continue
        found |= {(trace, str(path)) for trace in TRACES if trace.encode() in data}
    return found


def live_a_life(site, admin):
    """Leaves traces in every way that a person can. Returns their key."""

    def manage(method, path, **body):
        return site.http.request(method, f"admin/{path}", json=body, headers=admin).raise_for_status().json()

    manage("POST", "users", username=FORMER_NAME, email=ADDRESS, last_name="Thistledown")
    manage("PATCH", f"users/{FORMER_NAME}", username=NAME.title())
    manage("POST", "teams", name="pickers", members=[NAME])
    key = manage("POST", "keys", user=NAME, name=f"{TEXT}'s laptop", token_budget=10**6)
    client = site.client(key["secret"])
    tools = [{"type": "function", "function": {"name": TEXT, "parameters": {"type": "object"}}}]
    client.chat.completions.create(**prose(None, model="slip", tools=tools, user=TEXT))
    site.run("aliases", "set", "hose", "firehose")
    client.chat.completions.create(**prose(2, model="hose"))
    client.responses.create(model="firehose", input=TEXT, instructions=f"{TEXT} " * 99, max_output_tokens=2)
    lines = batches.line(TEXT, prose(2)).encode()
    batches.ended(client, batches.start(client, lines, metadata={"about": TEXT}))
    batches.upload(client, lines * 3000, name=f"{TEXT}.jsonl")
    site.http.post("chat/completions", json=prose(user=TEXT, tool_choice=TEXT), headers=bearer(key["secret"]))
    site.http.patch(
        "admin/teams/pickers", json={"member_limits": {NAME: {"token_budget": -1}}}, headers=admin
    )
    # Through somebody else's front end.
    token = site.http.post("tokens", json={"subject": NAME}).json()["token"]
    for secret, naming in ((site.key, {"user": ADDRESS}), (token, {})):
        site.client(secret).responses.create(
            model="firehose", input="Hi", instructions=TEXT, max_output_tokens=2, **naming
        )
        site.http.post("chat/completions", json=prose(tool_choice=TEXT, **naming), headers=bearer(secret))
    spare = manage("POST", "keys", user=NAME, name=TEXT, token_budget=1)
    site.client(spare["secret"]).chat.completions.create(**prose())
    eventually(lambda: site.sql("SELECT id FROM alerts_alert WHERE kind = 'budget_spent'"))
    return key["secret"]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.long)])
def test_no_byte_of_them_is_left_and_totals_stay(database, checkpoints, tmp_path):
    """On SQLite it is embedded, and the command erases. On PostgreSQL it is a fleet, and the API does."""
    slip = checkpoints.scripted("slip", "hermes", [{"id": "prose", "output": SLIP}])
    with ExitStack() as stack:
        folders, settings, redis = [tmp_path], {"alert_seconds": 1}, None
        if database == "postgresql":
            postgres, redis = stack.enter_context(PostgresServer()), stack.enter_context(RedisServer())
            settings |= {"database_url": postgres.new_database(), "redis_url": redis.url}
            folders.append(postgres.folder)
        site = Deployment(tmp_path, {"firehose": checkpoints.firehose(), "slip": slip}, **settings)
        stack.enter_context(site).start()
        admin = bearer(site.run("keys", "create", "admin", "--admin").stdout.strip())
        key = live_a_life(site, admin)
        kept = site.client().responses.create(
            model="firehose", input="Mine.", max_output_tokens=2, user=f"{NAME} Smith"
        )
        site.record(kept.id)
        if redis:
            site.sql("ANALYZE")
            site.sql("CHECKPOINT")
        else:
            (site.settings["home"] / "snapshots").mkdir()
            site.sql("VACUUM INTO ?", str(site.settings["home"] / "snapshots/earlier.sqlite3"))
        assert {trace for trace, _ in traces_in(*folders)} == set(TRACES)
        [before] = site.sql(TOTALS)

        with site.http.stream(
            "POST", "chat/completions", json=endless(user=TEXT), headers=bearer(key)
        ) as reply:
            events = sse_events(reply)
            running = next(event for event in events if content([event]))["id"]
            if redis:
                answer = site.http.post(f"admin/users/{NAME}/erase", headers=admin)
                assert answer.json() == {"erased": True, "remains": None}
            else:
                assert site.run("users", "erase", NAME, "--yes").stderr == ""
            assert list(events)[-1]["error"]["code"] == "invalid_api_key"
        record = site.record(running)
        assert site.http.get(f"admin/users/{NAME}", headers=admin).status_code == 404
        eventually(lambda: site.sql("SELECT id FROM records_refusal WHERE status = 404"))
        if redis:
            redis.client.config_set("rdbcompression", "no")
            dumps = (name + (redis.client.dump(name) or b"") for name in redis.client.scan_iter())
            (tmp_path / "redis").write_bytes(b"".join(dumps))
        assert traces_in(*folders) == set()
        assert site.sql("SELECT conversation FROM records_request WHERE alias = 'hose'") == [
            {"conversation": None}
        ]
        spent = record["prompt_tokens"] + record["completion_tokens"]
        assert site.sql(TOTALS) == [{"requests": before["requests"] + 1, "tokens": before["tokens"] + spent}]
        assert site.client().responses.retrieve(kept.id).output_text == kept.output_text


def everything():
    rows = [list(model._base_manager.values()) for model in apps.get_models()]
    return json.dumps(rows, default=str).lower()


def test_somebody_who_was_deleted_earlier_is_erased_by_name(cast, admit, russet):
    user = User.objects.create_user(NAME, ADDRESS, first_name="Vexmoor")
    Membership.objects.create(team=cast.research, user=user)
    admit(ApiKey.issue(user, TEXT)[1], 7, user=TEXT)
    user.delete()
    Entry.objects.record("backup", "backup", f"/backups/before_{NAME}-left.gz")
    with pytest.raises(CommandError, match="add --yes"):
        russet("users", "erase", NAME)
    assert all(trace in everything() for trace in TRACES[:4])
    entries = Entry.objects.count()

    russet("users", "erase", NAME.upper(), "--yes")
    assert [trace for trace in TRACES if trace in everything()] == []
    assert Entry.objects.count() == entries + 1
    assert Usage.objects.filter(team=cast.research).aggregate(n=Sum("prompt_tokens")) == {"n": 7}
    with pytest.raises(CommandError, match="There is no user"):
        russet("users", "erase", NAME, "--yes")


def test_others_with_a_like_name_lose_nothing(cast, admit, russet):
    Team.objects.create(name="ada")
    for name in ("adam", "ada.b", "ada@example.com"):
        admit(ApiKey.issue(User.objects.create_user(name), name)[1], 1, user=name)
    entries, records = list(Entry.objects.values()), list(Request.objects.values())
    User.objects.create_user("ada")
    russet("users", "erase", "ada", "--yes")
    assert list(Entry.objects.filter(pk__lte=entries[0]["id"]).values()) == entries
    assert list(Request.objects.values()) == records


def test_a_reply_that_ends_afterwards_brings_no_text_back(cast, admit, russet):
    record = admit(cast.secrets["member"])
    russet("users", "erase", "member", "--yes")
    record.status, record.duration_ms, record.error_message, record.notes = "failed", 1, TEXT, [TEXT]
    close_records([Outcome(record)])
    assert (Request.objects.get().status, TEXT in everything()) == ("failed", False)


def test_the_last_admin_stays_and_only_admins_erase(cast, api, russet):
    with pytest.raises(CommandError, match="only active admin"):
        russet("users", "erase", "admin", "--yes")
    assert "themselves" in api("POST", "users/admin/erase")[1]["error"]["message"]
    assert api("POST", "users/member/erase", secret=cast.secrets["manager"])[0] == 403
    assert api("POST", "users/nobody/erase")[0] == 404
    assert User.objects.count() == 4


def test_the_dashboard_erases_once_the_name_is_typed(cast, client):
    client.force_login(cast.admin)
    address = f"/admin/accounts/user/{cast.member.pk}/erase/"
    assert address in client.get(address.replace("erase", "change")).text
    assert "for good?" in client.post(address).text
    assert "nothing was erased" in client.post(address, {"name": "manager"}).text
    assert "The person is erased." in client.post(address, {"name": "Member"}, follow=True).text
    assert User.named("member") is None
    assert Entry.objects.values_list("actor", "target").get(action="erase") == ("admin", "[erased]")


def test_files_that_a_reader_kept_from_being_wiped_are_wiped_by_a_gateway(tmp_path, checkpoints):
    site = Deployment(tmp_path, {"a": checkpoints.firehose(), "b": checkpoints.firehose()}).migrated()
    site.run("users", "add", NAME)
    database = site.settings["home"] / "russet.sqlite3"
    with site, closing(sqlite3.connect(database, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM accounts_user").fetchall()
        site.settings["database_url"] = f"sqlite:///{database}?timeout=1"
        assert "still hold erased rows" in site.run("users", "erase", NAME, "--yes").stderr
        del site.settings["database_url"]
        reader.execute("ROLLBACK")
        site.start()
        eventually(lambda: site.sql("SELECT id FROM audit_entry WHERE action = 'erase' AND note = ''"))
        assert traces_in(tmp_path) == set()
