"""A gateway that is stopping makes way for its successor."""

import subprocess
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosedOK

from tests.benchmarks import restart
from tests.support.asking import bearer, content, endless, sse_events
from tests.support.deployment import Deployment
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
