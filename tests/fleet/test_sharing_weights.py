"""Real workers, each with a cache of its own, and a hub on loopback that counts what it sends."""

import re

from tests.fleet.cluster import heartbeats, is_serving
from tests.support import tiny
from tests.support.deployment import Deployment
from tests.support.hub import REPO, Hub
from tests.support.waiting import eventually


def test_weights_leave_the_hub_once_and_are_pruned_everywhere(checkpoints, tmp_path, own_redis, monkeypatch):
    files = {path.name: path.read_bytes() for path in tiny.build(checkpoints, "attention").iterdir()}
    weights = files["model.safetensors"]
    with Hub(files) as hub, Deployment(tmp_path, {}, redis_url=own_redis.url, disk_cache_gb=0) as site:

        def start(name):
            monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / name))
            worker = site.start_worker(name)
            monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "gateway"))
            return worker

        def blob_once_serving(name):
            eventually(lambda: is_serving(heartbeats(own_redis).get(name, {}), "m"), 120)
            return tmp_path / name / "models--team--model/blobs" / hub.etag("model.safetensors")

        hub.stand_in(monkeypatch, tmp_path / "gateway")
        first, second = start("first"), start("second")
        site.start_gateway()
        eventually(lambda: "has joined" in first.log and "has joined" in second.log)
        site.run("models", "add", "m", REPO, "--pin")
        assert [blob_once_serving(name).read_bytes() for name in ("first", "second")] == [weights] * 2
        assert hub.weights_sent == len(weights)
        assert not list(tmp_path.glob("gateway/*/blobs/*"))

        second.stop()
        blob_once_serving("first").write_bytes(bytes(len(weights)))
        third = start("third")
        assert blob_once_serving("third").read_bytes() == weights
        assert re.search(r"Fetched .* of team/model from first.*is damaged", third.log, re.DOTALL)
        assert hub.weights_sent == 2 * len(weights)

        assert re.search(
            r"third +team/model +cccccccccccc +[\d.]+ .B +m\n", site.run("workers", "disks").stdout
        )
        site.sql("DELETE FROM catalog_servedmodel")
        pruned = site.run("models", "prune")
        assert re.findall(r"(\w+) +team/model", pruned.stdout) == ["first", "third"]
        assert "second was left out" in pruned.stderr
        assert [path.parent.name for path in tmp_path.glob("*/models--*")] == ["second"]
        assert len(site.sql("SELECT 1 FROM audit_entry WHERE action = 'prune'")) == 2
