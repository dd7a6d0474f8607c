"""Times the dashboard over a million records: `python -m tests.benchmarks.dashboard [--postgres]`.

Fails if any page takes a second.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

import django
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client

from tests.support.services import PostgresServer

DAYS = 90
REPEATS = 5
EARLIER = {
    "sqlite": "datetime(TIME, '-{days} days') || substr(TIME, 20)",
    "postgresql": "TIME - interval '{days} days'",
}
LIST = "/admin/records/request/"
PAGES = {
    "overview, 24 hours": "/admin/",
    "overview, 7 days": "/admin/?period=7d",
    "overview, 90 days": "/admin/?period=90d",
    "list": LIST,
    "list, page 200": f"{LIST}?p=200",
    "list, by user": f"{LIST}?user=1",
    "list, by key": f"{LIST}?key=20",
    "list, by model": f"{LIST}?model=llama-3.1-8b",
    "list, by worker": f"{LIST}?worker=mini-1",
    "list, by status": f"{LIST}?status=failed",
    "list, by finish reason": f"{LIST}?finish_reason=length",
    "list, by parser failure": f"{LIST}?parser_failure=yes",
    "list, by id": f"{LIST}?q=chatcmpl-0",
    # Each filter matches many records, but together they match none, so the search cannot stop early.
    "list, no match: model and worker": f"{LIST}?model=qwen3-coder-30b&worker=mini-1",
    "list, no match: user, model and worker": f"{LIST}?user=1&model=qwen3-coder-30b&worker=mini-1",
    "list, no match: status and error": f"{LIST}?status=completed&error_code=overloaded",
    "list, five minutes": f"{LIST}?from=40+days+ago&to=57595+minutes+ago",
    "search, no match": f"{LIST}?q=no-such-text",
    "search, part of an id": f"{LIST}?q=abcdef",
    "search, a pasted error": f"{LIST}?q=Error+code:+400+-+{{'error':+{{'message':+'Unknown.'}}}}",
    "search, a busy user": f"{LIST}?q=ci-agent",
    "search, a user and a status": f"{LIST}?q=member-20+failed",
    "search, an HTTP status": f"{LIST}?q=503",
    "search, a user or a model": f"{LIST}?q=code",
    "capacity, 7 days": "/admin/capacity/",
    "capacity, 90 days": "/admin/capacity/?period=90d",
    "refusals": "/admin/records/refusal/",
    "parser failures": "/admin/records/parserfailure/",
}


def seconds(work):
    timings = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return statistics.median(timings)


def fill(records):
    """Generates one day, and has the database copy it to the days before."""
    from hosting.dashboard.models import Tally
    from hosting.dashboard.overview import tallies
    from hosting.records.models import ParserFailure, Request
    from tests.dashboard import traffic

    call_command("migrate", verbosity=0)
    traffic.fill(math.ceil(records / DAYS), days=1)
    with transaction.atomic():
        copy_back(Request, "created_at", id="id || '-{days}'")
        copy_back(
            ParserFailure, "created_at", id="id + {days} * 1000000", request_id="request_id || '-{days}'"
        )
        # The generated day spans two dates, so its copies meet.
        copy_back(Tally, "start", on_conflict=tallies.UPSERT.partition("{rows}")[2])
    tallies.expire()
    traffic.fill_load(DAYS)
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # As autovacuum would have by now.


def copy_back(model, time_column, on_conflict="", **changes):
    table, columns = model._meta.db_table, [field.column for field in model._meta.concrete_fields]
    changes[time_column] = EARLIER[connection.vendor].replace("TIME", time_column)
    values = ", ".join(changes.get(column, column) for column in columns)
    insert = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM day WHERE true {on_conflict}"
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE day AS SELECT * FROM {table}")
        for days in range(DAYS - 1, 0, -1):
            cursor.execute(insert.format(days=days))
        cursor.execute("DROP TABLE day")


def measure():
    from hosting.accounts.models import User
    from hosting.dashboard.overview import tallies
    from hosting.records.models import Request

    client = Client()
    client.force_login(User.objects.get_or_create(username="admin", is_superuser=True)[0])

    def fetch(address):
        assert client.get(address).status_code == 200, address

    print(f"{connection.vendor}, {Request.objects.count():,} records, median of {REPEATS}")
    timings = {name: seconds(lambda address=address: fetch(address)) for name, address in PAGES.items()}
    latest = list(Request.objects.all()[:1])
    with transaction.atomic():
        timings["tallying one request"] = seconds(lambda: tallies.add_requests(latest))
    for name, taken in timings.items():
        print(f"{name:42}{1000 * taken:8.1f} ms")
    return max(timings.values()) < 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="on a private PostgreSQL, not SQLite")
    parser.add_argument("--records", type=int, default=1_000_000)
    args = parser.parse_args()
    with ExitStack() as stack:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="hosting.settings",
            RUSSET_HOME=stack.enter_context(tempfile.TemporaryDirectory()),
            RUSSET_DATABASE_URL=stack.enter_context(PostgresServer()).new_database() if args.postgres else "",
        )
        django.setup()
        fill(args.records)
        return int(not measure())


if __name__ == "__main__":
    sys.exit(main())
