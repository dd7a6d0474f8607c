import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from hosting.transport.bounds import MAX_SOCKET_STREAMS
from tests.api.servers import both_servers, everywhere
from tests.support.asking import bearer, case_request, content, endless, prose, sse_events
from tests.support.sockets import ChatSocket


@everywhere
def test_streams_run_side_by_side_with_the_chunks_of_sse(site):
    body = case_request("hermes-text-around-calls", stream=True, stream_options={"include_usage": True})
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.create("long", endless())
        socket.create("short", body)
        chunks, last = socket.read("short")
        assert last == {"type": "done", "stream_id": "short"}
        socket.send({"type": "cancel", "stream_id": "long"})
        cut, last = socket.read("long")
    assert last["type"] == "done"
    assert site.record(cut[0]["id"])["status"] == "cancelled"
    with site.http.stream("POST", "chat/completions", json=body) as response:
        by_sse = list(sse_events(response))
    assert len(chunks) == len(by_sse)
    assert content(chunks) == content(by_sse)
    assert chunks[-1]["usage"]["completion_tokens"] == by_sse[-1]["usage"]["completion_tokens"]


@everywhere
def test_closing_the_socket_cancels_its_streams(site):
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.create("a", endless())
        request_id = socket.receive()["chunk"]["id"]
    record = site.record(request_id)
    assert (record["status"], record["transport"]) == ("cancelled", "websocket")


@pytest.mark.parametrize(
    "frame",
    [
        "not json",
        "[]",
        b"\xff",
        " " * (33 * 2**20),
        json.dumps({"type": "create", "request": prose()}),
        json.dumps({"type": "dance", "stream_id": "b"}),
        json.dumps({"type": "create", "stream_id": "b", "request": 5}),
        json.dumps({"type": "create", "stream_id": "b", "request": prose(temperature=9)}),
        json.dumps({"type": "create", "stream_id": "b", "request": prose(model="none")}),
    ],
    ids=lambda frame: repr(frame[:60]),
)
@both_servers
def test_a_bad_frame_gets_an_error_and_leaves_the_socket_open(site, frame):
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.connection.send(frame)
        answer = socket.receive()
        assert (answer["type"], answer["error"]["type"]) == ("error", "invalid_request_error")
        assert socket.ask(prose(1, padding="x" * 2**21)) == "Once"


@both_servers
def test_a_pong_follows_the_errors_of_earlier_frames(site):
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.connection.send("not json" * 100_000)
        socket.send({"type": "ping", "stream_id": "a"})
        assert socket.receive()["type"] == "error"
        assert socket.receive() == {"type": "pong", "stream_id": "a"}


def test_an_id_that_is_in_use_is_refused_without_ending_its_stream(site):
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.create("a", prose(300))
        socket.create("a", prose(1))
        assert socket.read(None)[1]["error"]["code"] == "stream_id_in_use"
        chunks, last = socket.read("a")
        assert (len(content(chunks).split(" ")), last["type"]) == (300, "done")


def test_a_socket_has_a_bounded_number_of_streams(site):
    with ChatSocket(site, bearer(site.key)) as socket:
        for number in range(MAX_SOCKET_STREAMS + 1):
            socket.create(str(number), endless())
        assert str(MAX_SOCKET_STREAMS) in socket.read(str(MAX_SOCKET_STREAMS))[1]["error"]["message"]


def test_limits_and_revocation_bite_on_an_open_socket(site):
    key = site.new_key(key_requests_per_minute=1)
    with ChatSocket(site, bearer(key)) as socket:
        assert socket.ask(prose(1)) == "Once"
        assert socket.ask(prose(1)) == "rate_limit_exceeded"
        site.run("keys", "revoke", key)
        assert socket.ask(prose(1)) == "invalid_api_key"


@both_servers
def test_a_socket_needs_a_credential_outside_the_url(site):
    url = f"{site.gateway.socket_url}/v1/chat/completions?api_key={site.key}"
    with pytest.raises(InvalidStatus) as refusal, connect(url, proxy=None):
        pass
    assert refusal.value.response.status_code == (403 if site.daphne else 401)
