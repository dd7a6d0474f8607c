"""A worker's maintenance from start to end, and the alerts about it, with real processes."""

import contextlib
import re

from inference.version import VERSION
from tests.fleet import scripts
from tests.monitoring.hook import Hook
from tests.support.waiting import eventually

UNSENT = "SELECT 1 FROM alerts_notice WHERE due_at IS NOT NULL"
OPEN = "SELECT 1 FROM alerts_alert WHERE subject = 'left' AND cleared_at IS NULL"


@contextlib.contextmanager
def further_gateway(cluster, **settings):
    gateway = cluster.start_gateway(**settings)
    try:
        eventually(lambda: gateway.answers("/readyz"))
        yield gateway
    finally:
        cluster.gateways.pop().stop()


def test_a_drain_moves_replies_and_outlasts_restarts(cluster, request):
    request.addfinalizer(lambda: cluster.sql("UPDATE workers_worker SET drained_at = NULL"))
    with cluster.midway("left", scripts.request("call")) as [stream]:
        # A command may take so long to start that the worker would replace its runner as frozen.
        cluster.sql("UPDATE workers_worker SET drained_at = now() WHERE name = 'left'")
        cluster.run("workers", "drain", "left", "--wait")
        assert cluster.worker_of(scripts.SHORT) == "right"
    assert stream.whole().text == scripts.REPLIES["call"]
    attempts = [(each["worker"], each["ended"]) for each in cluster.record(stream.id)["attempts"]]
    assert attempts == [("left", "The worker left was drained."), ("right", None)]

    cluster.named["left"].kill()
    cluster.redis.stop()
    cluster.redis.start()
    cluster.heal()
    assert re.search(rf"left +drained +0 .* {VERSION}", cluster.run("workers", "list").stdout)
    assert eventually(lambda: cluster.worker_of(scripts.SHORT)) == "right"
    cluster.run("workers", "resume", "left")
    cluster.await_reply_from("left")


def test_a_dead_worker_is_told_once_by_two_gateways_and_a_slow_receiver_holds_up_nothing(cluster):
    with Hook() as hook:
        settings = {"alert_urls": hook.url, "alert_seconds": 2}
        with further_gateway(cluster, **settings) as one, further_gateway(cluster, **settings) as another:
            eventually(lambda: not cluster.sql(OPEN))
            hook.answering.clear()
            cluster.named["left"].kill()
            eventually(lambda: cluster.sql(OPEN) and hook.posts)
            for gateway in (one, another):
                cluster.stream(scripts.request("prose", max_tokens=1), gateway).whole()
            hook.answering.set()
            doctor = cluster.run("doctor", check=False)
            assert "FAIL worker left: It is down, and was last seen at 20" in doctor.stdout
            cluster.heal()
            eventually(lambda: not (cluster.sql(OPEN) or cluster.sql(UNSENT)))
        assert hook.titles("left is down")[-2:] == [
            "The worker left is down",
            "Cleared: The worker left is down",
        ]
        assert hook.titles().count("The worker left is down") == 1
