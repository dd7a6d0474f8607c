"""A gateway that is stopping makes way for its successor."""

import ctypes
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosedOK

from hosting.operations import listening
from inference.environment import SettingError
from tests.benchmarks import restart
from tests.support.asking import bearer, content, endless, sse_events
from tests.support.deployment import LOOPBACK, RUSSET, Deployment, environment
from tests.support.services import RedisServer
from tests.support.sockets import ChatSocket
from tests.support.waiting import eventually


@pytest.mark.parametrize("is_fleet", [False, True], ids=["embedded", "fleet"])
def test_a_restart_fails_no_request_of_a_client_with_the_default_retries(is_fleet, checkpoints, tmp_path):
    with ExitStack() as stack:
        redis_url = stack.enter_context(RedisServer()).url if is_fleet else None
        site = Deployment(tmp_path, {"firehose": checkpoints.firehose()}, redis_url=redis_url)
        seen = restart.measure(stack.enter_context(site).start(), choices=1)
        assert (seen["failed"], seen["the stream is whole"]) == ([], True)
        assert seen["the old gateway's exit status"] == 0
        assert site.sql("SELECT id FROM records_request WHERE status IN ('interrupted', 'failed')") == []
        assert not any("Traceback" in gateway.log for gateway in site.gateways)


def test_a_reply_outlasts_the_drain_for_as_long_as_a_successor_serves(checkpoints, tmp_path):
    with Deployment(tmp_path, {"firehose": checkpoints.firehose()}, drain_seconds=2) as site:
        old = site.start().gateway
        with (
            ChatSocket(site, bearer(site.key)) as idle,
            site.http.stream("POST", "chat/completions", json=endless(n=32)) as response,
        ):
            events = sse_events(response)
            next(event for event in events if content([event]))
            old.popen.terminate()
            successor = site.start_gateway(port=old.port)
            with pytest.raises(ConnectionClosedOK):
                idle.receive()
            eventually(lambda: "Russet is serving" in successor.log)
            with pytest.raises(subprocess.TimeoutExpired):
                old.popen.wait(3)
            successor.stop()
            assert list(events)[-1]["error"]["code"] == "unavailable"
        assert old.popen.wait(30) == 0


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "darwin", reason="There the socket comes from launchd.")
def test_a_port_that_systemd_keeps_open_holds_requests_through_a_restart(checkpoints, tmp_path):
    site = Deployment(tmp_path, {}, drain_seconds=3).migrated()
    command = ["sh", "-c", 'exec "$@" 3<&0 </dev/null', "-", RUSSET, "serve", "--inherit-socket"]
    command.append(f"--model=firehose={checkpoints.firehose()}")
    with socket.create_server(("127.0.0.1", 0)) as port, ExitStack() as stack:

        def start():
            process = stack.enter_context(
                subprocess.Popen(command, stdin=port, env=environment(**site.settings))
            )
            stack.callback(process.terminate)
            return process

        url, old = listening.url_of(*port.getsockname()), start()
        options = {"json": endless(n=32), "headers": bearer(site.key), "timeout": 120}
        with httpx.stream("POST", f"{url}/v1/chat/completions", **options, **LOOPBACK) as response:
            old.terminate()
            # It must not take the open port for a successor, and drain twenty times over.
            assert list(sse_events(response))[-1]["error"]["code"] == "unavailable"
        assert (old.wait(30), response.elapsed.total_seconds() < 60) == (0, True)
        with socket.create_connection(port.getsockname(), timeout=120) as client:
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: russet\r\n\r\n")
            start()
            assert client.recv(12) == b"HTTP/1.1 200"


def test_launchd_is_asked_for_its_socket_by_name(monkeypatch):
    sockets = {b"Listeners": socket.create_server(("127.0.0.1", 0))}
    address = sockets[b"Listeners"].getsockname()

    def activate(name, descriptors, count):
        if name not in sockets:
            return 2
        descriptors[0], count[0] = ctypes.pointer(ctypes.c_int(sockets.pop(name).detach())), 1
        return 0

    monkeypatch.setattr(listening, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(launch_activate_socket=activate))
    with listening.inherit() as listener:
        assert listener.getsockname() == address
    with pytest.raises(SettingError, match="Sockets has Listeners"):
        listening.inherit()
