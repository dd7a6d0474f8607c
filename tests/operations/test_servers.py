"""A gateway's start and end are the same under `daphne` and `manage.py runserver`."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.asking import bearer, content, endless, sse_events
from tests.support.deployment import DAPHNE, DAPHNE_FLAGS, LOOPBACK, Deployment, Gateway, environment
from tests.support.sockets import ChatSocket
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
DAPHNE_WITH_FLAGS = [*DAPHNE, *DAPHNE_FLAGS]
RUNSERVER = [sys.executable, str(ROOT / "manage.py"), "runserver", "--noreload"]


def launch(site, command):
    """Sends no request."""
    gateway = Gateway(command, environment(**site.settings), site.folder / "gateway.log")
    site.gateways.append(gateway)
    eventually(lambda: "Russet is serving" in gateway.log or gateway.popen.poll() is not None)
    return gateway


@pytest.fixture(scope="module")
def two_models(tmp_path_factory, checkpoints):
    """A data folder with a pinned model and another."""
    site = Deployment(tmp_path_factory.mktemp("two-models"), {}).migrated()
    site.run("models", "add", "firehose", str(checkpoints.firehose()), "--pin")
    site.run("models", "add", "spare", str(checkpoints.firehose()))
    return site.settings["home"]


@pytest.mark.parametrize(
    ("command", "drain_seconds", "signals"),
    [
        (DAPHNE_WITH_FLAGS, 0.2, [signal.SIGTERM]),
        (DAPHNE_WITH_FLAGS, 600, [signal.SIGINT, signal.SIGINT]),
        (RUNSERVER, 0.2, [signal.SIGTERM]),
    ],
    ids=["daphne", "daphne-ctrl-c-twice", "runserver"],
)
def test_pinned_models_load_unasked_and_a_stop_ends_every_stream(
    tmp_path, two_models, command, drain_seconds, signals
):
    shutil.copytree(two_models, tmp_path / "home")
    with Deployment(tmp_path, {}, drain_seconds=drain_seconds) as site:
        gateway = launch(site, command)
        (runner,) = eventually(gateway.runners)
        with (
            ChatSocket(site, bearer(site.key)) as socket,
            site.http.stream("POST", "chat/completions", json=endless()) as response,
        ):
            socket.create("a", endless())
            events = sse_events(response)
            ids = [next(event for event in events if content([event]))["id"], socket.receive()["chunk"]["id"]]
            gateway.popen.send_signal(signals[0])
            for number in signals[1:]:
                eventually(lambda: not gateway.answers("/readyz"))
                gateway.popen.send_signal(number)
            ends = [list(events)[-1], socket.read("a")[1]]
        assert [end["error"]["code"] for end in ends] == ["unavailable"] * 2
        assert gateway.popen.wait(30) == 0
        assert [site.record(each)["status"] for each in ids] == ["interrupted"] * 2
        assert site.sql("SELECT * FROM records_gatewaylease") == []
        assert not psutil.pid_exists(runner.pid)
        assert not re.search("Traceback|WARNING|ERROR", gateway.log)


def test_daphne_on_a_new_data_folder_says_all_that_a_newcomer_needs(tmp_path):
    with Deployment(tmp_path, {}) as site:
        gateway = launch(site, DAPHNE)
        log = gateway.log
        assert f"{gateway.url}/admin/" in log
        assert "russet models add" in log
        flags = " ".join(DAPHNE_FLAGS)
        assert flags in log
        assert flags in (ROOT / "docs/operations.md").read_text()
        with httpx.Client(base_url=gateway.url, timeout=60, **LOOPBACK) as browser:
            assert browser.get("/v1/models", headers=bearer(re.search(r"rsk_\w+", log)[0])).is_success
            csrf = re.search(r'"csrfmiddlewaretoken" value="(\w+)"', browser.get("/admin/login/").text)[1]
            form = {"username": "admin", "password": re.search(r"Password: +(\S+)", log)[1]}
            browser.post("/admin/login/", data=form | {"csrfmiddlewaretoken": csrf})
            assets = set(re.findall(r'"(/static/[^"]+)"', browser.get("/admin/").raise_for_status().text))
            assert {browser.get(asset).status_code for asset in assets} == {200}


def test_daphne_exits_with_the_cause_when_the_database_is_away(tmp_path):
    with Deployment(tmp_path, {}, database_url=f"sqlite:///{tmp_path}/missing/russet.sqlite3") as site:
        gateway = launch(site, DAPHNE)
        assert gateway.popen.wait(30) == 1
        assert "Cannot use the database" in gateway.log


def test_importing_the_application_starts_nothing_and_loads_no_twisted(tmp_path):
    script = "import sys, hosting.asgi; assert 'twisted' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], env=environment(home=tmp_path), check=True)
    assert (tmp_path / "russet.sqlite3").stat().st_size == 0
