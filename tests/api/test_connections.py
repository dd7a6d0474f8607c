"""What a connection can cost before its key is known, and what one user's bodies can cost the others."""

import http.client
import json
import select
import socket
import time
from contextlib import ExitStack

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.asking import bearer
from tests.support.deployment import RUSSET, Deployment, Gateway, environment
from tests.support.waiting import eventually

MIB = 2**20
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def strict(checkpoints, tmp_path_factory):
    """One host name, bodies of 1 MiB, and 256 files. It has two models, so that it loads neither."""
    with Deployment(tmp_path_factory.mktemp("strict"), {}, allowed_hosts="127.0.0.1", max_body_mb=1) as site:
        models = [f"--model={name}={checkpoints.firehose()}" for name in "ab"]
        command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", RUSSET, "serve", *models]
        site.gateways.append(Gateway(command, environment(**site.settings), site.folder / "gateway.log"))
        eventually(lambda: site.gateway.answers("/healthz"))
        site.start_gateway(stalled_client_seconds=0.5)
        yield site
        assert not any("Traceback" in gateway.log for gateway in site.gateways)


@pytest.fixture
def dial(strict):
    """Opens a connection and sends these bytes."""
    with ExitStack() as stack:

        def dial(data, gateway=strict.gateway):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), 20))
            connection.sendall(data)
            return connection

        yield dial


def head(path=CHAT, size=MIB, key=None, more=""):
    credential = f"Authorization: Bearer {key}\r\n" if key else ""
    headers = f"Host: 127.0.0.1\r\n{credential}{more}Content-Length: {size}\r\n"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def refusal(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        assert response.headers["x-request-id"]
        return response.status, json.loads(response.read())["error"]["code"]


def status_of(site, key, size):
    return site.http.post("chat/completions", content=b" " * size, headers=bearer(key)).status_code


@pytest.mark.parametrize("key", [None, "rsk_wrong"])
@pytest.mark.parametrize("size", [10, MIB])
def test_a_key_is_checked_before_any_of_the_body_comes(dial, key, size):
    assert refusal(dial(head(size=size, key=key))) == (401, "invalid_api_key")


def test_a_route_that_does_not_exist_reads_no_body(dial):
    assert refusal(dial(head("/v1/nothing"))) == (404, "unknown_url")


@pytest.mark.parametrize("more", ["", "Connection: close\r\n"])
def test_a_client_that_sends_everything_before_it_reads_still_learns_why(dial, more):
    assert refusal(dial(head(size=20 * MIB, more=more) + bytes(20 * MIB))) == (401, "invalid_api_key")


def test_a_key_that_is_revoked_during_an_upload_is_refused(strict, dial):
    key = strict.new_key()
    connection = dial(head(size=2, key=key, more="Expect: 100-continue\r\n"))
    assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
    strict.sql("DELETE FROM accounts_apikey WHERE prefix = ?", key[:12])
    time.sleep(0.3)
    connection.sendall(b"{}")
    assert refusal(connection) == (401, "invalid_api_key")


@pytest.mark.parametrize(
    "data",
    [
        b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 8 * MIB,
        b"GET /healthz HTTP/1.1\r\n" + b"X: y\r\n" * 11_000 + b"\r\n",
        b"GET /" + b"x" * MIB,
        b"POST /admin/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: " + b"x" * MIB,
    ],
    ids=["one header", "many headers", "url", "trailer"],
)
def test_headers_are_bounded(dial, data):
    assert refusal(dial(data)) == (431, "headers_too_large")


def test_large_cookies_pass(strict):
    assert strict.http.get("models", headers={"cookie": "a=" + "b" * 60_000}).is_success


def test_pipelining_is_bounded(dial):
    with pytest.raises(ConnectionError):
        refusal(dial(b"GET /healthz HTTP/1.1\r\n\r\n" * 1000))


def test_a_connection_that_stalls_anywhere_is_closed(strict, dial):
    impatient, half = strict.gateways[1], b"GET /healthz HTTP/1.1\r\nHo"
    silent, refused, reused = dial(b"", impatient), dial(head(), impatient), dial(head(size=0), impatient)
    assert refusal(refused)[0] == refusal(reused)[0] == 401
    reused.sendall(half)
    stalled = [dial(data, impatient) for data in (half, head(key=strict.key) + b"{", head("/admin/login/"))]
    assert {refusal(each) for each in (*stalled, reused)} == {(408, "request_timeout")}
    assert {each.recv(1) for each in (silent, refused, reused, *stalled)} == {b""}


@pytest.mark.parametrize(
    "start", [b"GET /healthz HTTP/1.1\r\nX: ", head("/admin/login/")], ids=["header", "body"]
)
def test_a_trickle_does_not_keep_a_connection(strict, dial, start):
    connection = dial(start, strict.gateways[1])
    for _ in range(400):
        if select.select([connection], [], [], 0.05)[0]:
            break
        connection.sendall(b"x")
    else:
        pytest.fail("the connection is still open")
    assert refusal(connection) == (408, "request_timeout")


@pytest.mark.parametrize(
    "data", [b"", b"GET / HT", head("/admin/login/", 100)], ids=["silent", "header", "body"]
)
def test_waiting_connections_lock_nobody_out(strict, dial, data):
    for _ in range(300):
        dial(data)
    assert strict.gateway.answers("/healthz")
    assert strict.client().models.list().data
    assert psutil.Process(strict.gateway.pid).num_fds() < 256


def test_bytes_in_flight_are_bounded_for_each_user_and_for_all(strict, dial):
    def begin(key, count):
        uploads = [dial(head(key=key, more="Expect: 100-continue\r\n")) for _ in range(count)]
        assert all(each.recv(100).startswith(b"HTTP/1.1 100 ") for each in uploads)
        return uploads

    first, second, third = (strict.new_key() for _ in range(3))
    uploads = begin(first, 4)
    assert refusal(dial(head(key=first))) == (429, "rate_limit_exceeded")
    assert status_of(strict, first, 1000) == status_of(strict, second, MIB) == 400
    uploads += begin(second, 2)
    assert refusal(dial(head(key=second))) == (503, "overloaded")
    assert status_of(strict, third, MIB) == 400
    for each in uploads:
        each.close()
    eventually(lambda: status_of(strict, first, MIB) == 400)


def test_forms_share_one_bound_and_a_short_one_always_passes(strict, dial):
    assert dial(head("/admin/login/", more="Expect: 100-continue\r\n")).recv(100).startswith(b"HTTP/1.1 100 ")
    assert refusal(dial(head("/admin/login/"))) == (429, "rate_limit_exceeded")
    assert strict.http.post(f"{strict.url}/admin/login/", data={"username": "a"}).status_code == 403  # CSRF.


def test_unfinished_websocket_messages_count_as_bytes_in_flight(strict):
    key = strict.new_key()
    options = {"additional_headers": bearer(key), "proxy": None}
    unfinished = b"\x81\xff" + (2 * MIB).to_bytes(8) + bytes(4) + b" " * (2 * MIB - 1)
    with ExitStack() as stack:
        *first, last = (
            stack.enter_context(connect(strict.gateway.socket_url + CHAT, **options)) for _ in range(3)
        )
        for each in first:
            each.socket.sendall(unfinished)
        eventually(lambda: status_of(strict, key, 100_000) == 429)
        last.socket.sendall(unfinished[:100_000])
        with pytest.raises(ConnectionClosed, match="1013"):
            last.recv(20)
        for each in first:
            each.socket.shutdown(socket.SHUT_RDWR)
    eventually(lambda: status_of(strict, key, MIB) == 400)


def test_daphne_closes_silent_connections_and_bounds_headers(tmp_path, dial):
    with Deployment(tmp_path, {}, daphne=True, stalled_client_seconds=0.5) as site:
        gateway = site.start_gateway()
        with connect(gateway.socket_url + CHAT, additional_headers=bearer(site.key), proxy=None) as quiet:
            stalled = [dial(data, gateway) for data in (b"", b"GET / HT", head() + b"{")]
            assert {each.recv(1) for each in stalled} == {b""}
            quiet.send("{}")
            assert json.loads(quiet.recv(20))["type"] == "error"
        crowded = b"GET /healthz HTTP/1.1\r\n" + b"X: yyyyyyyyyy\r\n" * 1500
        assert dial(crowded, gateway).recv(100).startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize("path", [CHAT, "/v1/responses"])
def test_websockets_keep_to_the_allowed_hosts(strict, dial, path):
    with connect(f"ws://127.0.0.1{path}", sock=dial(b""), additional_headers=bearer(strict.key)):
        pass
    with (
        pytest.raises(InvalidStatus) as caught,
        connect(f"ws://other.example{path}", sock=dial(b""), additional_headers=bearer(strict.key)),
    ):
        pass
    assert b"RUSSET_ALLOWED_HOSTS" in caught.value.response.body
