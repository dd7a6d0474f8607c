"""`russet backup` and `russet restore`, as commands, within and between SQLite and PostgreSQL."""

import gzip
import io
import json
import os
import subprocess

import pytest
from django.core.management import CommandError
from websockets.exceptions import InvalidStatus

from hosting.operations.backup import archive
from tests.support.asking import bearer
from tests.support.deployment import LONG_AGO, RUSSET, Deployment, environment
from tests.support.services import PostgresServer
from tests.support.sockets import ChatSocket
from tests.support.waiting import eventually
from tests.upgrades import data

# Values that are easily changed on the way, and a user whose id must never be given out again.
FILL = r"""
from datetime import UTC, datetime, timedelta
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.db.models import JSONField, Value
from hosting.accounts.models import ApiKey, Team, User
from hosting.batches.models import Batch, Chunk, File
from hosting.catalog.models import ServedModel

call_command("migrate", verbosity=0)
user, then = User.objects.get(username="admin"), datetime(2026, 3, 29, 1, 30, 0, 1, UTC)
Team.objects.create(name="pickers", token_budget=2**63 - 1).members.add(user)
ApiKey.objects.update(created_at=then)
ServedModel.objects.update(temperature=0.1 + 0.2, top_p=float("inf"), chat_template="a\r\n\u2028🍎\\%s\n")
file = File.objects.create(id="file-1", user=user, expires_at=then)
Chunk.objects.bulk_create(Chunk(file=file, number=n, data=bytes(range(256)) * 1500 * n) for n in range(4))
for n, value in enumerate([None, Value(None, JSONField()), "null", {"é": [2**70, 0.1, True, ""]}]):
    kept = timedelta(days=30, microseconds=n)
    Batch.objects.create(id=f"batch_{n}", user=user, metadata=value, results_kept_for=kept, expires_at=then)
Session.objects.create(session_key="an-admins-cookie", expire_date=then)
User.objects.create(id=9000, username="gone").delete()
"""
# Through today's models, and so by another way than a backup's.
READ = """
import json
from django.apps import apps
from hosting.accounts.models import User
from hosting.batches.models import Batch

def text(value):
    return bytes(value).hex() if isinstance(value, bytes | memoryview) else repr(value)

rows = {
    model._meta.db_table: sorted(
        json.dumps(row, default=text, sort_keys=True) for row in model._base_manager.values()
    )
    for model in apps.get_models(include_auto_created=True)
}
rows["no metadata"] = [batch.pk for batch in Batch.objects.filter(metadata__isnull=True)]
print(json.dumps(rows))
"""


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    with PostgresServer() as postgres:

        def new_site(database, **settings):
            url = postgres.new_database() if database == "postgresql" else None
            return Deployment(tmp_path_factory.mktemp("backup"), {}, database_url=url, **settings)

        yield new_site


@pytest.fixture(scope="module")
def filled(new_site):
    """The release's data, migrated and added to, and its backup."""
    site = new_site("sqlite")
    site.facts = data.restore(site, "sqlite", 1)
    site.rows, site.file = read(site, after=FILL), site.folder / "russet.backup"
    site.run("backup", site.file)
    return site


def read(site, after=""):
    return json.loads(site.run("manage", "shell", "--no-imports", "-c", after + READ).stdout)


def table_names(site):
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if site.settings["database_url"]:
        query = "SELECT tablename AS name FROM pg_tables WHERE schemaname = 'public'"
    return {row["name"] for row in site.sql(query)}


def last_entry(site):
    [entry] = site.sql("SELECT action, target FROM audit_entry ORDER BY id DESC LIMIT 1")
    return entry["action"], entry["target"]


def next_user_id(site):
    site.new_key("next")
    return site.sql("SELECT id FROM accounts_user WHERE username = 'next'")[0]["id"]


def altered(file, folder, old, new):
    content = gzip.decompress(file.read_bytes())
    assert old in content
    (folder / "altered").write_bytes(gzip.compress(content.replace(old, new, 1), 1))
    return folder / "altered"


def refusal(site, *arguments):
    result = site.run(*arguments, check=False)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    return result.stderr


def test_every_value_survives_the_way_to_postgresql_and_back(filled, new_site):
    fleet, mac = new_site("postgresql"), new_site("sqlite")
    assert "russet restore --release" in fleet.run("restore", filled.file).stdout
    assert last_entry(fleet) == ("restore", str(filled.file))

    piped = subprocess.check_output([RUSSET, "backup", "-"], env=environment(**fleet.settings))
    subprocess.run(
        [RUSSET, "restore", "-", "--release"], input=piped, env=environment(**mac.settings), check=True
    )

    rows = read(mac)
    added = set(rows["audit_entry"]) - set(filled.rows["audit_entry"])
    assert sorted(json.loads(row)["action"] for row in added) == ["release", "restore", "restore"]
    rows["audit_entry"] = [row for row in rows["audit_entry"] if row not in added]
    assert rows == filled.rows | {"django_session": []} != filled.rows
    assert mac.sql("PRAGMA auto_vacuum") == [{"auto_vacuum": 2}]
    assert rows["no metadata"] == ["batch_0"]
    assert [next_user_id(site) for site in (fleet, mac)] == [9001, 9001]


@pytest.mark.parametrize(("source", "target"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_an_older_release_is_saved_as_it_is_and_migrated_when_restored(source, target, new_site, filled):
    old, new = new_site(source), new_site(target)
    data.restore(old, source, 1)
    file = old.folder / "old"
    old.sql(
        "INSERT INTO django_admin_log (action_time, user_id, object_repr, action_flag, change_message) "
        "SELECT date_joined, id, 'pear', 2, 'Revoked.' FROM accounts_user WHERE username = 'admin'"
    )
    old.sql(
        "UPDATE sqlite_sequence SET seq = 70 WHERE name = 'accounts_user'"
        if source == "sqlite"
        else "SELECT setval('accounts_user_id_seq', 70)"
    )
    before = table_names(old), old.sql("SELECT * FROM django_migrations")
    assert "no audit log yet" in old.run("backup", file).stderr
    assert (table_names(old), old.sql("SELECT * FROM django_migrations")) == before

    if target == "sqlite":  # Either way, it is migrated past the backup, and still empty.
        new.migrated()
    else:
        assert new.run("keys", "list").stdout.startswith("PREFIX")
    new.run("restore", file)
    assert table_names(new) >= table_names(filled) - {"sqlite_sequence"}
    assert new.sql("SELECT action FROM audit_entry WHERE target = 'pear'") == [{"action": "revoke"}]
    records = "SELECT id, user_id, prompt_tokens, duration_ms FROM records_request ORDER BY created_at"
    assert new.sql(records) == old.sql(records) != []
    assert next_user_id(new) == 71


@pytest.mark.parametrize("database", data.DATABASES)
def test_it_shows_one_moment_and_holds_up_no_writer(database, new_site):
    """A backup into a pipe that is not read stands still, with some tables read and others to come."""
    site = new_site(database)
    site.migrated().run("users", "add", "first")
    site.sql("UPDATE accounts_user SET password = 'before'")
    columns = "id, user_id, scope, name, purpose, size, is_whole, created_at, expires_at"
    values = "'file', 1, '', 'before', '', 0, true, ?, ?"
    site.sql(f"INSERT INTO batches_file ({columns}) VALUES ({values})", LONG_AGO, LONG_AGO)
    site.sql("INSERT INTO batches_chunk (file_id, number, data) VALUES ('file', 0, ?)", os.urandom(2**20))
    site.sql("INSERT INTO records_gatewaylease VALUES ('before', ?)", LONG_AGO)
    command = [RUSSET, "backup", "-"]
    with subprocess.Popen(command, env=environment(**site.settings), stdout=subprocess.PIPE) as backup:
        content = backup.stdout.read(2**17)
        site.sql("UPDATE accounts_user SET password = 'after'")
        site.sql("UPDATE batches_file SET name = 'after'")
        site.sql("UPDATE records_gatewaylease SET id = 'after'")
        assert backup.poll() is None
        content = gzip.decompress(content + backup.stdout.read())
    assert content.index(b'"batches_chunk"') < content.index(b'"records_gatewaylease"')
    assert (backup.returncode, content.count(b'"before"'), content.count(b'"after"')) == (0, 3, 0)


@pytest.mark.parametrize(
    ("database", "old", "new", "said"),
    [
        ("sqlite", b'["file-1",', b'["file-2",', "file-1"),
        ("postgresql", b'"pickers"', b'"%s"' % (b"x" * 999), "row of accounts_team with id 1"),
        ("sqlite", b'"migrations":[', b'"migrations":["accounts.0999_next",', "release: accounts.0999_next"),
    ],
    ids=["a lost row", "an unfit value", "a newer release"],
)
def test_a_restore_that_fails_leaves_nothing(database, old, new, said, filled, new_site):
    site = new_site(database)
    assert said in refusal(site, "restore", altered(filled.file, site.folder, old, new))
    assert table_names(site) == set()


def test_it_is_private_and_logged_and_nothing_is_overwritten(filled):
    content = filled.file.read_bytes()
    assert filled.file.stat().st_mode & 0o777 == 0o600
    assert "overwrites nothing" in refusal(filled, "backup", filled.file)
    assert "not empty" in refusal(filled, "restore", filled.file)
    assert filled.file.read_bytes() == content
    assert last_entry(filled) == ("backup", str(filled.file))
    assert sorted(path.name for path in filled.folder.iterdir()) == ["home", "russet.backup"]


def test_it_holds_no_secret_key_and_no_session(filled):
    content = gzip.decompress(filled.file.read_bytes()).decode()
    assert [x for x in (filled.facts["secret_key"], "an-admins-cookie") if x in content] == []


@pytest.mark.parametrize("daphne", [False, True], ids=["uvicorn", "daphne"])
def test_nobody_gets_in_until_an_admin_releases_it(daphne, filled, new_site):
    """On a new machine, which has another secret key."""
    with new_site("sqlite", daphne=daphne) as site:
        site.run("restore", filled.file)
        site.key, leaked = filled.facts["keys"]["laptop"], filled.facts["keys"]["limited"]
        gateway = site.start_gateway()
        for path in ("/v1/models", "/admin/login/", "/readyz"):
            answer = site.http.get(gateway.url + path)
            assert (answer.status_code, "russet restore --release" in answer.text) == (503, True)
        with pytest.raises(InvalidStatus):
            ChatSocket(site, bearer(site.key)).__enter__()
        assert site.sql("SELECT * FROM records_gatewaylease") == []  # So it claims no batch either.

        site.run("keys", "revoke", leaked[:12])
        site.run("restore", "--release")
        eventually(lambda: site.sql("SELECT * FROM records_gatewaylease"))
        statuses = [site.http.get("models", headers=bearer(key)).status_code for key in (site.key, leaked)]
        assert (statuses, "Traceback" in gateway.log) == ([200, 401], False)


def test_an_unpacked_backup_is_read_as_the_packed_one_is(filled):
    def content(data):
        header, batches = archive.read(io.BytesIO(data))
        return header, list(batches)

    packed = filled.file.read_bytes()
    bare = gzip.decompress(packed)
    edited = b"\xef\xbb\xbf" + bare.replace(b"\n", b"\r\n") + b"\r\n"
    assert content(packed) == content(bare) == content(edited) == content(bare.rstrip())
    with pytest.raises(CommandError, match="damaged or incomplete"):
        content(bare[: len(bare) // 2])


def test_damage_is_found_wherever_it_is(filled):
    whole = filled.file.read_bytes()
    places = [*range(12, len(whole) - 12, len(whole) // 20), len(whole) - 5, len(whole) - 1]
    cut = [whole[:place] for place in places]
    blotted = [whole[:place] + b"blot" + whole[place + 4 :] for place in places]
    given_up = gzip.compress(gzip.decompress(whole).removesuffix(b"end\n"), 1)
    for content in [b"", b"SQLite format 3\0", gzip.compress(b"notes"), given_up, *cut, *blotted]:
        with pytest.raises(CommandError, match="damaged"):
            archive.read(io.BytesIO(content))
