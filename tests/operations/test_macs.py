"""What is particular to a Mac, with the system's answers given in its place."""

import os
import platform
import socket

import pytest
from django.core.management import CommandError, call_command

from hosting.operations.doctor.mlx import check_mlx
from hosting.operations.doctor.network import check_backlog
from inference.fleet import worker
from inference.host import budget
from inference.host.process import INHERITED, roomy_socket_pair
from inference.machine import why_unsupported
from inference.settings import HostSettings
from tests.support.deployment import Deployment

APPLE, INTEL = "root:xnu-11417/RELEASE_ARM64_T6041", "root:xnu-10063/RELEASE_X86_64"


@pytest.fixture
def mac(monkeypatch):
    def mac(machine="arm64", kernel=APPLE, release="14.0"):
        answers = {
            "system": "Darwin",
            "machine": machine,
            "version": kernel,
            "mac_ver": (release, (), machine),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(platform, name, lambda answer=answer: answer)

    return mac


@pytest.fixture
def program(tmp_path, monkeypatch):
    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return program


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("answers", "words"),
    [
        (("x86_64", INTEL), "Intel"),
        (("x86_64", APPLE), "Rosetta"),
        (("arm64", APPLE, "13.6.1"), "macOS 13.6.1"),
    ],
)
def test_a_mac_that_cannot_run_models_gets_one_line(mac, capsys, answers, words):
    mac(*answers)
    line = why_unsupported()
    assert words in line
    assert check_mlx(required=True) == ("FAIL", "MLX", line)
    assert (worker.main([]), capsys.readouterr().err) == (1, f"{line}\n")
    with pytest.raises(CommandError, match=words):
        call_command("serve")


@pytest.mark.parametrize("release", ["14.0", "26.1"])
def test_a_recent_mac_is_supported(mac, release):
    mac(release=release)
    assert why_unsupported() is None


@pytest.mark.parametrize(("working_set", "expected"), [(4, 3), (12, 10), (48, 42), (144, 126)])
def test_the_default_budget_leaves_room_for_scratch(mac, monkeypatch, working_set, expected):
    mac()
    monkeypatch.setattr(budget, "ASK_METAL", f"print({working_set * budget.GIB})")
    assert budget.memory_budget(HostSettings()) == expected * budget.GIB


@pytest.mark.parametrize(("backlog", "levels"), [(128, ["warn"]), (2048, [])])
def test_the_doctor_warns_of_a_short_backlog(mac, program, backlog, levels):
    mac()
    program("sysctl", f"echo {backlog}")
    assert [finding.level for finding in check_backlog()] == levels


def test_a_gateway_holds_off_sleep_for_as_long_as_it_runs(checkpoints, program, tmp_path):
    program("caffeinate", f'echo "$$ $*" > {tmp_path}/said; exec sleep 600')
    with Deployment(tmp_path, {"one": checkpoints.firehose(), "two": checkpoints.firehose()}) as site:
        gateway = site.start_gateway()
        pid, *options = (tmp_path / "said").read_text().split()
    assert options == ["-i", "-s", "-w", str(gateway.pid)]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_a_runner_inherits_the_gpu_drivers_variables():
    assert INHERITED.fullmatch("AGX_RELAX_CDM_CTXSTORE_TIMEOUT")


def test_a_runners_socket_has_more_room_than_the_system_gives():
    def room(pair):
        with pair[0], pair[1]:
            return [end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) for end in pair]

    assert min(room(roomy_socket_pair())) > max(room(socket.socketpair()))


def test_a_connection_to_postgresql_has_keepalives(tmp_path):
    script = "from django.db import connection; print(connection.get_connection_params()['keepalives_idle'])"
    site = Deployment(tmp_path, {}, database_url="postgres://russet@127.0.0.1/russet")
    assert site.run("manage", "shell", "-c", script).stdout.split()[-1] == "5"
