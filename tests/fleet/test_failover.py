"""A reply outlives its worker or its runner, and the client sees one unbroken stream."""

import json
import signal

import pytest

from tests.fleet import scripts
from tests.fleet.cluster import is_gone
from tests.fleet.streams import Stream
from tests.support.deployment import Deployment
from tests.support.waiting import eventually

DELICATE = ("document", "call", "fruit")  # In a grammar, in a tool call, and in a multi-byte character.
FAULTS = {
    "frozen": lambda cluster: cluster.named["left"].popen.send_signal(signal.SIGSTOP),
    "cut off": lambda cluster: cluster.cables["left"].plugged.clear(),
    "bereft of its runner": lambda cluster: cluster.named["left"].runners()[0].kill(),
    "terminated": lambda cluster: cluster.named["left"].stop(),
    "killed": lambda cluster: cluster.named["left"].kill(),
}


def assert_delicate_replies_are_whole(site, streams):
    document, call, _ = (stream.whole() for stream in streams)
    assert (document.finish_reasons, call.finish_reasons) == (["stop"], ["tool_calls"])
    assert len(call.call_ids) == 1
    lengths = json.loads((site.models[scripts.MODEL] / "scripts.json").read_text())
    for script, stream in zip(DELICATE, streams, strict=True):
        assert stream.text == scripts.REPLIES[script]
        record = site.record(stream.id)
        assert record["status"] == "completed"
        assert stream.usage["completion_tokens"] == record["completion_tokens"] == lengths[script] + 1


@pytest.mark.parametrize("fault", FAULTS)
def test_replies_continue_when_their_worker_is(cluster, fault):
    cluster.await_reply_from("left", scripts.request("document", max_tokens=1))  # Compiles the grammar.
    runners = cluster.named["left"].runners()
    with cluster.midway("left", *map(scripts.request, DELICATE)) as streams:
        FAULTS[fault](cluster)
    assert_delicate_replies_are_whole(cluster, streams)
    records = [cluster.record(stream.id) for stream in streams]
    moved = [record["attempts"] for record in records if len(record["attempts"]) > 1]
    assert moved
    for first, *_, last in moved:
        assert (first["worker"], bool(first["ended"]), last["ended"]) == ("left", True, None)
        assert last["from_token"] > 0
    for record in records:
        assert ("failover" in record["phases_ms"]) == (len(record["attempts"]) > 1)
        assert sum(record["phases_ms"].values()) == pytest.approx(record["duration_ms"], abs=1)

    if fault in ("terminated", "killed"):
        assert cluster.named["left"].popen.wait(60) == (0 if fault == "terminated" else -signal.SIGKILL)
        eventually(lambda: all(map(is_gone, runners)))
    else:
        # The old worker wakes up, with jobs that are no longer its own.
        cluster.heal()
        eventually(lambda: cluster.status("left").get("jobs") == 0)
        cluster.await_reply_from("left")
        assert [cluster.record(stream.id) for stream in streams] == records


def test_a_seeded_reply_is_the_same_after_a_failover(cluster):
    body = {"model": "tiny", "messages": [{"role": "user", "content": "Hello."}], "max_tokens": 500}
    body |= {"temperature": 0.9, "seed": 7, "frequency_penalty": 0.3, "ignore_eos": True}
    cluster.pin("tiny")
    cluster.await_model("tiny")
    undisturbed = cluster.stream(body).whole()
    with cluster.midway("left", body) as [stream]:
        cluster.pin("tiny", False)
        cluster.cables["left"].plugged.clear()
    assert stream.whole().text == undisturbed.text
    first, *_, last = cluster.record(stream.id)["attempts"]
    assert (first["worker"], last["worker"]) == ("left", "right")
    assert 0 < last["from_token"] < stream.usage["completion_tokens"] == 500


@pytest.fixture(scope="module")
def one_machine(checkpoints, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("one"), {scripts.MODEL: scripts.build(checkpoints)}) as site:
        yield site.start()


def test_on_one_machine_a_frozen_runner_is_replaced_and_its_reply_continues(one_machine):
    stream = Stream(one_machine.gateway, one_machine.key, scripts.request("fruit")).begun()
    [runner] = one_machine.gateway.runners()
    runner.suspend()
    assert stream.whole().text == scripts.REPLIES["fruit"]
    assert "froze" in one_machine.record(stream.id)["attempts"][0]["ended"]
    eventually(lambda: is_gone(runner))


def kill_the_runner_that_speaks_for(stream, gateway):
    def has_started():
        """By then, all that its predecessor said has reached the client."""
        return any(runner.cpu_times().user > 0.5 for runner in gateway.runners())

    eventually(lambda: stream.error or has_started())
    heard = len(stream.pieces)
    eventually(lambda: stream.error or len(stream.pieces) > heard)
    if not stream.error:
        [runner] = gateway.runners()
        runner.kill()
        eventually(lambda: is_gone(runner))


def test_a_request_that_keeps_killing_runners_fails_alone(one_machine):
    mate = Stream(one_machine.gateway, one_machine.key, scripts.request("prose"))
    poison = Stream(one_machine.gateway, one_machine.key, scripts.request("prose", n=4))
    while not poison.error:
        kill_the_runner_that_speaks_for(poison, one_machine.gateway)
    assert poison.ended().error["code"] == "runner_crashed"
    assert mate.whole().text == scripts.PROSE
    assert len(one_machine.record(mate.id)["attempts"]) > 1
    assert one_machine.record(poison.id)["status"] == "failed"
