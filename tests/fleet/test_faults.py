"""Everything else that can go wrong in a fleet, through HTTP and with real processes."""

import json
import signal
import socket
import time

import httpx
import psutil

from tests.fleet import scripts
from tests.fleet.cluster import SILENCE
from tests.fleet.scripts import SHORT
from tests.support.deployment import LONG_AGO, LOOPBACK
from tests.support.waiting import eventually

LONG = scripts.request("prose")


def refusal(cluster):
    """The message of the 503 that a new request gets, if it gets one."""
    response = cluster.http.post("/chat/completions", json=SHORT)
    if response.status_code == 503:
        assert int(response.headers["retry-after"]) > 0
        return response.json()["error"]["message"]
    return ""


def test_a_conversation_returns_to_the_worker_that_has_its_prefix(cluster):
    for name in ("left", "right"):
        body = scripts.request("prose", f"Tell me about the {name} orchard.", max_tokens=3)
        cluster.await_reply_from(name, body)
        assert {cluster.worker_of(body) for _ in range(4)} == {name}


def test_a_model_whose_folder_no_worker_has_is_refused_with_the_reason(cluster):
    cluster.run("models", "add", "elsewhere", str(cluster.folder / "on-another-mac"))
    eventually(lambda: all(cluster.status(name).get("lacking") for name in ("left", "right")))
    reason = "left lacks the model's folder; right lacks the model's folder"
    eventually(lambda: reason in cluster.stream(SHORT | {"model": "elsewhere"}).ended().error["message"])
    report = cluster.run("doctor", check=False)
    cluster.sql("DELETE FROM catalog_servedmodel WHERE name = 'elsewhere'")
    assert report.returncode == 1
    assert f"FAIL model elsewhere: No worker can serve elsewhere now: {reason}" in report.stdout
    assert "ok   model long: can go to left, right" in report.stdout


def test_redis_restarts_empty(cluster):
    with cluster.midway("right", LONG) as [stream]:
        cluster.redis.stop()
    try:
        eventually(lambda: "cannot reach Redis" in refusal(cluster))
        time.sleep(1.5 * SILENCE)
    finally:
        cluster.redis.start()
    assert stream.whole().text == scripts.PROSE
    assert cluster.record(stream.id)["status"] == "completed"
    cluster.await_reply_from("left")
    cluster.await_reply_from("right")


def test_a_task_is_delivered_twice(cluster):
    with cluster.midway("right", LONG) as [stream]:
        task = cluster.cables["right"].latest_task
        assert stream.id.encode() in task
        queue = json.loads(task)["properties"]["delivery_info"]["routing_key"]
        cluster.redis.client.lpush(queue, task)
        eventually(lambda: not cluster.redis.client.exists(queue))
    assert stream.whole().text == scripts.PROSE
    record = cluster.record(stream.id)
    assert (len(record["attempts"]), record["completion_tokens"]) == (1, stream.usage["completion_tokens"])


def test_a_gateway_is_killed(cluster):
    doomed = cluster.start_gateway()
    eventually(lambda: doomed.answers("/readyz"))
    endless = scripts.request("prose", n=16)
    stream = cluster.stream(endless, doomed).begun()
    runners = [runner for worker in cluster.named.values() for runner in worker.runners()]
    for runner in runners:
        runner.suspend()  # Or the reply might end by itself.
    doomed.kill()
    eventually(lambda: any("1 jobs are stopped" in worker.log for worker in cluster.named.values()))
    for runner in runners:
        runner.resume()
    assert stream.ended().error
    lapse = "UPDATE records_gatewaylease SET renewed_at = ? WHERE id = ?"
    [record] = cluster.sql("SELECT gateway FROM records_request WHERE id = ?", stream.id)
    cluster.sql(lapse, LONG_AGO, record["gateway"])  # Or it would take ten seconds.
    assert cluster.record(stream.id)["status"] == "interrupted"
    eventually(lambda: [cluster.status(name).get("jobs") for name in ("left", "right")] == [0, 0])
    eventually(lambda: len(cluster.redis.client.keys("russet:gateways:*")) == 1)


def test_the_database_is_briefly_away(cluster):
    with cluster.midway("right", LONG) as [stream]:
        cluster.postgres.stop()
    try:
        assert stream.whole().text == scripts.PROSE
        assert "database" in refusal(cluster)
        assert not cluster.gateway.answers("/readyz")
        report = cluster.run("doctor", check=False)
    finally:
        cluster.postgres.start()
    record = cluster.record(stream.id)
    assert (record["status"], record["completion_tokens"]) == ("completed", stream.usage["completion_tokens"])
    eventually(lambda: not refusal(cluster))
    assert "FAIL database: Cannot use PostgreSQL" in report.stdout
    assert "ok   worker left" in report.stdout


def test_a_terminated_gateway_takes_nothing_new_and_finishes_its_replies(cluster):
    leaving = cluster.start_gateway(drain_seconds=120)
    eventually(lambda: leaving.answers("/readyz"))
    with cluster.midway("right", LONG, gateway=leaving) as [stream]:
        leaving.popen.terminate()
        eventually(lambda: not leaving.answers("/readyz"))
        assert cluster.stream(SHORT, leaving).ended().error == {"code": "ConnectError"}
    assert stream.whole().text == scripts.PROSE
    assert leaving.popen.wait(60) in (0, -signal.SIGTERM)
    assert cluster.record(stream.id)["status"] == "completed"
    assert len(cluster.redis.client.keys("russet:gateways:*")) == 1


def test_a_client_stops_reading(cluster):
    body = json.dumps(scripts.request("prose", stream=True, n=5, logprobs=True, top_logprobs=20)).encode()
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {cluster.key}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", cluster.gateway.port))
        stalled.sendall(head.encode() + body)
        assert cluster.stream(scripts.request("fruit")).whole().text == scripts.REPLIES["fruit"]
        eventually(lambda: not is_connected(cluster.gateway, stalled))
    eventually(lambda: not cluster.sql("SELECT id FROM records_request WHERE status = 'running'"))


def is_connected(gateway, client):
    return any(each.raddr == client.getsockname() for each in psutil.Process(gateway.pid).net_connections())


def test_a_worker_speaks_another_protocol_version(cluster):
    redis = cluster.redis.client
    cluster.invite("future")
    heartbeat = {"address": "future:1", "protocol": 99, "beat": 1, "body": "{}"}
    password = cluster.run("password", "admin").stdout.split()[-1]
    with httpx.Client(base_url=cluster.url, follow_redirects=True, **LOOPBACK) as admin:
        token = admin.get("/admin/login/").cookies["russet_csrf"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": token, "next": "/admin/"}
        admin.post("/admin/login/", data=form)
        redis.hset("russet:workers:future", mapping=heartbeat)
        redis.sadd("russet:workers", "future")
        try:
            eventually(lambda: "It speaks protocol 99" in admin.get("/admin/").text)
            bodies = (scripts.request("prose", str(number), max_tokens=1) for number in range(8))
            records = [cluster.record(cluster.stream(body).whole().id) for body in bodies]
        finally:
            redis.delete("russet:workers:future")
            cluster.run("workers", "forget", "future", check=False)
    assert {each["worker"] for record in records for each in record["attempts"]} <= {"left", "right"}


def test_a_terminated_worker_takes_nothing_new_and_finishes_its_replies(cluster):
    with cluster.midway("right", LONG) as [stream]:
        cluster.named["right"].popen.terminate()
        eventually(lambda: cluster.status("right").get("draining"))
        next_turn = cluster.stream(SHORT).whole()
    assert cluster.record(next_turn.id)["worker"] == "left"
    assert stream.whole().text == scripts.PROSE
    assert [attempt["worker"] for attempt in cluster.record(stream.id)["attempts"]] == ["right"]
    assert cluster.named["right"].popen.wait(60) == 0
    assert cluster.redis.client.keys("*right*") == []
