"""Invitations and revocations with real processes, and what Redis gets to see meanwhile."""

import base64
import json
import socket

from tests.fleet import scripts
from tests.support.waiting import eventually


def test_redis_sees_no_prompt_no_reply_and_no_model(cluster):
    address = ("127.0.0.1", cluster.redis.port)
    with cluster.routed_to("right"), socket.create_connection(address, timeout=30) as monitor:
        monitor.sendall(b"MONITOR\r\n")
        stream = cluster.stream(scripts.request("prose", "Confidential.", max_tokens=40)).whole()
        cluster.redis.client.echo("That is all.")
        seen = b""
        while b"That is all." not in seen:
            seen += monitor.recv(2**20)
    assert b'"XADD"' in seen
    assert b"russet.generate" in seen
    seen += base64.b64decode(json.loads(cluster.cables["right"].latest_task)["body"])
    words = [word for word in stream.text.split() if len(word) > 5]
    assert words
    assert [
        each for each in ("Confidential", str(cluster.models["long"]), *words) if each.encode() in seen
    ] == []


def test_a_revoked_workers_replies_carry_on_and_only_a_new_token_brings_it_back(cluster):
    left = cluster.named["left"]
    try:
        with cluster.midway("left", scripts.request("call")) as [stream]:
            # A command may take so long to start that the worker would replace its runner as frozen.
            cluster.sql("UPDATE workers_worker SET revoked_at = now() WHERE name = 'left'")
            eventually(lambda: "Worker left is gone: it was revoked" in cluster.gateway.log)
        assert stream.whole().text == scripts.REPLIES["call"]
        attempts = [(each["worker"], each["ended"]) for each in cluster.record(stream.id)["attempts"]]
        assert attempts == [("left", "The worker left was revoked."), ("right", None)]
        assert left.popen.wait(60) == 1
        assert "An admin has revoked it" in left.log.splitlines()[-1]
    finally:
        printed = cluster.run("workers", "invite", "left").stdout
        cluster.use_token(printed)
    assert printed == f"{cluster.tokens['left']}\n"
    cluster.heal()
    cluster.await_reply_from("left")
    logged = cluster.sql("SELECT action FROM audit_entry WHERE target = 'left' ORDER BY id")
    assert [row["action"] for row in logged][-2:] == ["invite", "join"]
