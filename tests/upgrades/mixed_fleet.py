"""Runs a worker of the release under today's gateway, beside one of today's. Exits with 1 on any fault.

python -m tests.upgrades.mixed_fleet ../released
"""

import tempfile
from pathlib import Path

from tests.fleet import scripts
from tests.fleet.cluster import Cluster, is_serving
from tests.fleet.test_maintenance import check_drain
from tests.support.checkpoints import Checkpoints
from tests.support.services import PostgresServer, RedisServer
from tests.support.waiting import eventually
from tests.upgrades import release


def check_replies(cluster):
    for script, text in scripts.REPLIES.items():
        stream = cluster.stream(scripts.request(script)).whole()
        assert (stream.text, cluster.record(stream.id)["worker"]) == (text, "old")
        print(f"{script}: whole in {len(stream.pieces)} pieces, ending with {stream.finish_reasons[0]}")


def check_cancel(cluster):
    with cluster.client().chat.completions.create(**scripts.request("prose", n=8), stream=True) as stream:
        first = next(stream)
    assert cluster.record(first.id)["status"] == "cancelled"
    eventually(lambda: cluster.status("old")["jobs"] == 0)
    print("cancel: recorded, and the worker holds no job")


def check_failover(cluster, source, target):
    with cluster.midway(source, scripts.request("call", cluster.opening_on(source))) as [stream]:
        cluster.named[source].kill()
    assert (stream.whole().text, len(stream.call_ids)) == (scripts.REPLIES["call"], 1)
    first, *_, last = cluster.record(stream.id)["attempts"]
    assert (first["worker"], last["worker"], last["from_token"] > 0) == (source, target, True)
    print(f"failover from {source} to {target}: a tool call is whole, resumed at token {last['from_token']}")


def main(programs, folder):
    def join(name):
        cluster.named[name] = cluster.start_worker(name)
        eventually(lambda: is_serving(cluster.status(name)), 180)
        assert ("capabilities" in cluster.status(name)) == (name == "new"), "it runs the wrong release"

    def join_old():
        with release.running(programs):
            join("old")

    models = {scripts.MODEL: scripts.build(Checkpoints(folder))}
    with (
        RedisServer() as redis,
        PostgresServer() as postgres,
        Cluster(folder, models, redis, postgres, {}) as cluster,
    ):
        cluster.start()
        join_old()
        check_replies(cluster)
        check_cancel(cluster)
        join("new")
        print(cluster.run("doctor").stdout, end="")
        check_failover(cluster, "old", "new")
        eventually(lambda: not cluster.status("old"))
        join_old()
        check_drain(cluster, "old", "new", restart=join_old)
        print("drain: its reply moved, and it stayed drained across its own and Redis's restart")
        check_failover(cluster, "new", "old")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(release.programs_from_arguments(__doc__), Path(scratch))
