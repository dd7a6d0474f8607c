"""One batch on PostgreSQL, which loses its gateway three times and every worker once."""

import signal
import time
from contextlib import contextmanager

from tests.batches.support import assert_charged_once, chats, outcome, start
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer, RedisServer
from tests.support.waiting import eventually

LINES = 240


def test_each_line_is_answered_and_charged_once_whatever_dies(checkpoints, tmp_path):
    models = {"firehose": checkpoints.firehose()}
    with (
        PostgresServer() as database,
        RedisServer() as redis,
        Deployment(
            tmp_path, models, database_url=database.new_database(), redis_url=redis.url, batch_size=4
        ) as site,
    ):
        first = site.start().gateway
        batch = start(site.client(), chats(LINES, max_tokens=24))

        def row():
            return site.sql("SELECT * FROM batches_batch")[0]

        def wait_for_progress():
            before = row()["completed"]
            eventually(lambda: row()["completed"] >= before + 8)
            assert row()["completed"] < LINES - 8

        def wait_for_takeover():
            holder = row()["gateway"]
            site.sql("DELETE FROM records_gatewaylease WHERE id = ?", holder)  # Sooner than it would lapse.
            eventually(lambda: row()["gateway"] != holder)

        # The worker goes, for as long as it takes to start another gateway.
        wait_for_progress()
        site.workers[0].kill()
        second = site.start_gateway()
        site.start_worker("worker-2")
        wait_for_progress()

        # Its gateway is given up for dead, and comes back with replies in hand.
        with paused_between_transactions(site, first):
            wait_for_takeover()
            wait_for_progress()
        wait_for_progress()

        second.kill()
        wait_for_takeover()
        wait_for_progress()

        first.stop()
        client = site.client(gateway=site.start_gateway())
        batch, answers, _ = outcome(client, batch)
        assert (batch.status, len(answers)) == ("completed", LINES)
        assert len({each["response"]["body"]["choices"][0]["message"]["content"] for each in answers}) == 1
        eventually(lambda: not site.sql("SELECT id FROM records_request WHERE status = 'running'"))
        assert site.sql("SELECT id FROM records_request WHERE status = 'interrupted'")
        assert_charged_once(site, batch, answers)
        assert not any("Traceback" in gateway.log for gateway in site.gateways)


@contextmanager
def paused_between_transactions(site, gateway):
    """Within one it would hold locks, for which the others wait until the database drops its connection."""
    gateway.popen.send_signal(signal.SIGSTOP)
    while site.sql(
        "SELECT pid FROM pg_stat_activity WHERE xact_start IS NOT NULL AND pid != pg_backend_pid()"
    ):
        gateway.popen.send_signal(signal.SIGCONT)
        time.sleep(0.01)
        gateway.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        gateway.popen.send_signal(signal.SIGCONT)
