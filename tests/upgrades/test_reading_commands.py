"""Commands that only read, on a database that is behind the code whatever migrations there are today."""

import json
from contextlib import ExitStack

import pytest

from tests.support.deployment import Deployment
from tests.support.services import PostgresServer
from tests.upgrades import data

AGEING = [
    "DELETE FROM django_migrations WHERE app = 'responses'",
    "DROP TABLE catalog_alias",
    "ALTER TABLE records_request DROP COLUMN notes",
    "ALTER TABLE records_request DROP COLUMN cached_tokens",
    "ALTER TABLE records_request DROP COLUMN queue_ms",
    "ALTER TABLE catalog_servedmodel DROP COLUMN pinned",
]


@pytest.mark.parametrize("database", data.DATABASES)
def test_they_answer_and_do_not_migrate(database, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(PostgresServer()).new_database() if database == "postgresql" else None
        site = Deployment(tmp_path, {}, database_url=url)
        facts = data.restore(site, database)
        for statement in AGEING:
            site.sql(statement)
        migrations = site.sql("SELECT * FROM django_migrations")

        record = json.loads(site.run("requests", "--json", "--last", "1").stdout)
        expected = facts["records"][0] | {"notes": [], "cached_tokens": 0, "queue_ms": None}
        assert {name: record[name] for name in expected} == expected
        assert "example/spare" in site.run("models", "list").stdout
        assert "`russet serve` applies them" in site.run("doctor", check=False).stdout
        assert site.sql("SELECT * FROM django_migrations") == migrations


def test_they_set_up_a_new_data_folder(tmp_path):
    site = Deployment(tmp_path, {})
    assert site.run("keys", "list").stdout.split()[0] == "PREFIX"
    assert site.sql("SELECT * FROM accounts_apikey") == []
