"""A model that two real workers serve together. `split_soak.py` does more of this, on every layout."""

import pytest

from tests.fleet import groups
from tests.fleet.cluster import is_gone
from tests.support.services import RedisServer
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(checkpoints, tmp_path_factory):
    folder, checkpoint = tmp_path_factory.mktemp("group"), groups.build(checkpoints, "dense")
    with (
        RedisServer() as redis,
        groups.GroupSite(folder, redis, checkpoint, "ba", failover_seconds=5) as site,
    ):
        yield site.start()


def test_a_group_serves_what_neither_worker_can_hold_and_outlives_its_faults(site):
    site.add("big", "--workers", "b,a")
    refusal = site.ask("big", "Hello").ended().error["message"]
    assert f"russet models add big {site.checkpoint} --workers A,B --split pipeline" in refusal

    site.split("pipeline")
    assert site.check_same(site.ask("big", "Hello " * 100))["worker"] == "b"
    copies = eventually(lambda: len(found := site.copies()) == 2 and found["a"]["state"] == "ready" and found)
    assert [copies[name]["share"] for name in "ba"] == ["layers 1 to 3", "layers 4 to 6"]
    assert all(each["weights_bytes"] < 0.6 * site.weights for each in copies.values())
    ends = {
        end.ip for rank in site.ranks() for each in rank.net_connections() for end in (each.laddr, each.raddr)
    }
    assert ends == {"127.0.0.1"}
    report = site.run("doctor", check=False).stdout
    assert all(f"link of big from {pair}: " in report for pair in ("b to a", "a to b"))
    assert report.count("Gbit/s") == 2

    stream, _ = site.interrupt(lambda ranks: ranks[1].kill(), "Tell me of pears.")
    first, *_ = attempts = site.check_same(stream)["attempts"]
    assert "on a, its runner was ended by signal 9" in first["ended"]
    assert attempts[-1]["from_token"] > 0

    site.sql("UPDATE workers_worker SET drained_at = '2026-01-01 00:00:00' WHERE name = 'a'")
    refused = eventually(lambda: site.ask("big", "Hello", tokens=1).ended().error)
    assert "needs every worker of its group: a is drained" in refused["message"]
    site.sql("UPDATE workers_worker SET drained_at = NULL")
    eventually(lambda: not site.ask("big", "Hello", tokens=1).ended().error)

    stream, _ = site.interrupt(lambda ranks: site.named["a"].kill(), "Tell me of plums.")
    assert "a is not connected" in stream.ended().error["message"]
    assert all(map(is_gone, site.seen))
