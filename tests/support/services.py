"""Private Redis and PostgreSQL servers on loopback, which a test may stop and start."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import redis

from tests.support.waiting import eventually


def _own_ports():
    """Below those that the system hands out, and apart from other pytest workers', so none is taken first."""
    first = 10_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 10 * 1000
    return (first + number % 1000 for number in itertools.count(secrets.randbelow(1000)))


_PORTS = _own_ports()


def free_port():
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def require_program(*names, folders=()):
    """The first of these programs that is installed. Without one the test skips, except in CI."""
    search_path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    for name in names:
        if found := shutil.which(name, path=search_path):
            return Path(found)
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{names[0]} is not installed")


class RedisServer:
    """Keeps nothing on disk, so it restarts empty."""

    def __init__(self):
        self.program = require_program("redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


class PostgresServer:
    def __init__(self):
        debian_folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.pg_ctl = require_program("pg_ctl", folders=debian_folders)
        self.port = free_port()
        self.databases = 0
        # PostgreSQL refuses to run as root.
        self.account = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="russet-postgres-")
        if self.account:
            shutil.chown(self.folder, self.account)
        self._control("init", "-o", "--username=russet --auth=trust --encoding=UTF8 --no-locale --no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self._control("stop", "-m", "immediate", check=False)
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c fsync=off"
        self._control("start", "-o", options, "-l", f"{self.folder}/log")

    def stop(self):
        self._control("stop", "-m", "fast")

    def new_database(self):
        """The URL of an empty database."""
        self.databases += 1
        server = f"postgres://russet@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE russet{self.databases}")
        return f"{server}/russet{self.databases}"

    def _control(self, *arguments, check=True):
        command = [self.pg_ctl, "-D", self.folder, *arguments]
        env = os.environ | {"LC_ALL": "C"}  # Without a locale, it refuses to start on macOS.
        subprocess.run(
            command, user=self.account, cwd=self.folder, env=env, check=check, stdout=subprocess.DEVNULL
        )
