"""`russet worker` and `russet doctor`, as an operator meets them."""

import os
import signal

import pytest

from tests.fleet.cluster import heartbeats
from tests.support.deployment import Deployment
from tests.support.services import free_port
from tests.support.waiting import eventually


@pytest.fixture
def site(tmp_path, own_redis):
    with Deployment(tmp_path, {}, redis_url=own_redis.url, silence_seconds=1) as site:
        yield site


def last_words(worker):
    assert worker.popen.wait(60) == 1
    assert "Traceback" not in worker.log
    assert "hunter2" not in worker.log
    return worker.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://:hunter2/x@127.0.0.1/0", "Percent-encode"),
        ("redis://:hunter2@127.0.0.1:{closed}/0", "Cannot reach Redis at 127.0.0.1"),
        ("redis://:hunter2@127.0.0.1:{open}/0", "wants another password"),
    ],
)
def test_a_worker_without_redis_says_why_and_keeps_the_password_to_itself(site, own_redis, url, advice):
    own_redis.client.config_set("requirepass", "another")
    url = url.format(closed=free_port(), open=own_redis.port)
    assert advice in last_words(site.start_worker("mini", redis_url=url))


def test_a_name_belongs_to_one_live_worker(site, own_redis):
    def holder():
        return own_redis.client.hget("russet:workers:mini", "address")

    first = site.start_worker("mini")
    address = eventually(holder)
    assert "already named mini" in last_words(site.start_worker("mini"))

    first.popen.send_signal(signal.SIGSTOP)
    successor = site.start_worker("mini")
    eventually(lambda: holder() not in (None, address))
    first.popen.send_signal(signal.SIGCONT)
    assert "already named mini" in last_words(first)

    successor.kill()
    eventually(lambda: own_redis.client.keys() == [])


def test_a_worker_holds_off_sleep_for_as_long_as_it_runs(site, own_redis, tmp_path, monkeypatch):
    stand_in, said = tmp_path / "caffeinate", tmp_path / "said"
    stand_in.write_text(f'#!/bin/sh\necho "$$ $*" > {said}\nexec sleep 600\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    worker = site.start_worker("mini")
    eventually(lambda: heartbeats(own_redis))
    pid, *options = said.read_text().split()
    assert options == ["-i", "-s", "-w", str(worker.pid)]
    assert "ok   worker mini" in site.run("doctor", "--worker", "mini").stdout
    worker.stop()
    assert (worker.popen.returncode, own_redis.client.keys()) == (0, [])
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_doctor_passes_a_new_installation_on_one_machine(tmp_path):
    report = Deployment(tmp_path, {}).run("doctor").stdout
    assert "`russet serve` applies them" in report
    assert "ok   MLX" in report


def test_doctor_says_how_to_get_a_worker(site):
    report = site.run("doctor", check=False)
    assert report.returncode == 1
    assert "FAIL workers: None is connected. Run `russet workers invite NAME`" in report.stdout


def test_doctor_reports_every_fault_and_no_password(tmp_path):
    away = f"hunter2@127.0.0.1:{free_port()}"
    site = Deployment(tmp_path, {}, redis_url=f"redis://:{away}", database_url=f"postgres://me:{away}/russet")
    report = site.run("doctor", check=False)
    assert "FAIL database" in report.stdout
    assert "FAIL Redis" in report.stdout
    assert "hunter2" not in report.stdout + report.stderr
    assert "2 of the checks failed" in report.stderr
