"""Russet as an operator runs it: real `russet` processes, reached over loopback."""

import atexit
import hashlib
import json
import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache, cached_property
from pathlib import Path

import httpx
import openai
import psutil
import psycopg

from hosting.core.home import stored_secret_key
from inference.fleet.tokens import Token, worker_key
from inference.settings import FleetSettings, HostSettings
from tests.support.services import free_port
from tests.support.waiting import eventually

RUSSET = str(Path(sys.executable).with_name("russet"))
DAPHNE = [str(Path(sys.executable).with_name("daphne")), "hosting.asgi:application"]
# As docs/operations.md gives them.
DAPHNE_FLAGS = ["--websocket-max-message-size", "67108864", "--websocket-max-frame-size", "67108864"]
LONG_AGO = "2026-01-01 00:00:00"
NOT_INHERITED = ("RUSSET_", "DJANGO_")
# Plain HTTP needs no proxy and no certificates, and loading those costs more than most requests do.
LOOPBACK = {"trust_env": False, "verify": False}
TOKENS = {}  # All that deployments have made, by salt, so that a test can read a worker's heartbeat.


def environment(**settings):
    """This process's environment, with only these RUSSET_* settings: batch_size=2 is RUSSET_BATCH_SIZE."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    return inherited | {
        f"RUSSET_{name.upper()}": str(value) for name, value in settings.items() if value is not None
    }


def host_settings(**settings):
    """For a host or a runner outside a deployment, which must keep out of the developer's own data folder."""
    return HostSettings(**{"home": f"{os.environ['RUSSET_HOME']}/{secrets.token_hex(4)}"} | settings)


@cache
def _migrated_database():
    home = Path(tempfile.mkdtemp(prefix="russet-migrated-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    subprocess.run([RUSSET, "manage", "migrate", "--verbosity=0"], env=environment(home=home), check=True)
    return home / "russet.sqlite3"


class Process:
    """A gateway or a worker."""

    def __init__(self, arguments, env, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(arguments, env=env, stdout=log, stderr=log)
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def runners(self):
        children = psutil.Process(self.pid).children(recursive=True)
        return [child for child in children if "inference.runner" in _command_line(child)]

    def stop(self):
        if self.popen.poll() is None:
            self.popen.send_signal(signal.SIGCONT)
            self.popen.terminate()
            try:
                self.popen.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Gateway(Process):
    def __init__(self, arguments, env, log_path, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.socket_url = f"ws://127.0.0.1:{self.port}"
        super().__init__([*arguments, "--port", str(self.port)], env, log_path)

    def answers(self, path):
        assert self.popen.poll() is None, f"the gateway has exited:\n{self.log}"
        try:
            return httpx.get(self.url + path, timeout=10, **LOOPBACK).status_code == 200
        except httpx.TransportError:
            return False


class Deployment:
    """A data folder and the processes started on it. With a `redis_url` setting it is a fleet.

    `start` brings up a gateway, and a worker if one is needed. Or call `start_gateway` and `start_worker`.
    """

    def __init__(self, folder, models, *, daphne=False, **settings):
        self.daphne = daphne
        self.folder = Path(folder)
        self.models = models
        self.settings = {"home": self.folder / "home"} | settings
        self.gateways = []
        self.workers = []
        self.tokens = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if "http" in vars(self):
            self.http.close()
        for process in [*self.gateways, *self.workers]:
            process.stop()

    def migrated(self):
        """Gives a new data folder a copy of an empty database, since migrating costs more than a start."""
        database = self.settings["home"] / "russet.sqlite3"
        if not (self.settings.get("database_url") or database.exists()):
            database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copy(_migrated_database(), database)
        return self

    def start(self):
        if self.settings.get("redis_url"):
            self.start_worker("worker-1")
        self.start_gateway()
        eventually(lambda: self.gateway.answers("/readyz"))
        return self

    def start_gateway(self, *arguments, port=None, **settings):
        self.migrated()
        log_path = self.folder / f"gateway-{len(self.gateways)}.log"
        env = environment(**self.settings | settings)
        gateway = Gateway([*self._gateway_command(), *arguments], env, log_path, port)
        self.gateways.append(gateway)
        eventually(lambda: gateway.answers("/healthz"))
        return gateway

    def _gateway_command(self):
        if not self.daphne:
            return [RUSSET, "serve", *(f"--model={name}={source}" for name, source in self.models.items())]
        if self.models:  # In one process, since each takes a second to start.
            calls = [f"run('models', 'add', {name!r}, {str(path)!r})" for name, path in self.models.items()]
            script = "; ".join(["from django.core.management import call_command as run", *calls])
            self.run("manage", "shell", "-c", script)
        return [*DAPHNE, *DAPHNE_FLAGS]

    def invite(self, name, models=None):
        """As `russet workers invite`, which takes a second. `start_worker` then uses the token."""
        if self.migrated().settings.get("database_url") and not (self.gateways or self.tokens):
            self.run("manage", "migrate")
        self.settings["home"].mkdir(mode=0o700, parents=True, exist_ok=True)
        secret_key = self.settings.get("secret_key") or stored_secret_key(self.settings["home"])
        salt = secrets.token_hex(16)
        blank = {"last_status": "{}", "is_embedded": False, "salt": ""}
        self._insert("workers_worker", {"name": name} | blank, {}, "")
        renewal = "salt = ?, allowed_models = ?, revoked_at = NULL, drained_at = NULL"
        self.sql(
            f"UPDATE workers_worker SET {renewal} WHERE name = ?", salt, models and json.dumps(models), name
        )
        silence = self.settings.get("silence_seconds", FleetSettings().silence_seconds)
        key = worker_key(secret_key, name, salt)
        self.use_token(Token(name, salt, key, self.settings["redis_url"], silence).encode())
        return self.tokens[name]

    def use_token(self, text):
        token = Token.decode(text)
        TOKENS[token.salt], self.tokens[token.name] = token, text.strip()

    def start_worker(self, name, **settings):
        """Invites it, unless it has a token. Returns at once: wait for it to join."""
        token = self.tokens.get(name) or self.invite(name)
        log_path = self.folder / f"worker-{len(self.workers)}.log"
        env = environment(
            **self.settings | dict.fromkeys(("database_url", "secret_key", "redis_url")) | settings
        )
        self.workers.append(Process([RUSSET, "worker", "--join", token], env, log_path))
        return self.workers[-1]

    @property
    def gateway(self):
        return self.gateways[0]

    @property
    def url(self):
        return self.gateway.url

    def run(self, *arguments, check=True):
        """Run a `russet` command beside the server."""
        result = subprocess.run(
            [RUSSET, *arguments], env=environment(**self.settings), capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stderr
        return result

    @cached_property
    def key(self):
        return self.new_key("tester")

    @cached_property
    def http(self):
        """For `self.key`, with paths relative to /v1."""
        headers = {"authorization": f"Bearer {self.key}"}
        return httpx.Client(base_url=f"{self.url}/v1", headers=headers, timeout=120, **LOOPBACK)

    def client(self, key=None, gateway=None):
        url = (gateway or self.gateway).url
        options = {"max_retries": 0, "timeout": 120, "http_client": openai.DefaultHttpxClient(**LOOPBACK)}
        return openai.OpenAI(base_url=f"{url}/v1", api_key=key or self.key, **options)

    def sql(self, statement, *parameters):
        """Rows as dicts, straight from the database. Write `?` for values."""
        if url := self.settings.get("database_url"):
            database, statement = psycopg.connect(url), statement.replace("?", "%s")
        else:
            database = sqlite3.connect(self.settings["home"] / "russet.sqlite3", timeout=30)
        with closing(database):
            cursor = database.execute(statement, parameters)
            names = [column[0] for column in cursor.description or ()]
            rows = [dict(zip(names, row, strict=True)) for row in cursor] if names else []
            database.commit()
        return rows

    def new_key(self, user=None, **limits):
        """A key of a new user, with limits as `user_FIELD` or `key_FIELD`. The command takes a second."""
        user, secret = user or f"user-{secrets.token_hex(4)}", f"rsk_{secrets.token_hex(32)}"
        common = {"allowed_models": "null", "budget_period": "month"}
        blank = dict.fromkeys(("password", "first_name", "last_name", "email"), "")
        flags = {"is_active": True, "is_staff": False, "is_superuser": False}
        row = common | blank | flags | {"username": user, "date_joined": LONG_AGO}
        self._insert("accounts_user", row, limits, "user_")
        (owner,) = self.sql("SELECT id FROM accounts_user WHERE username = ?", user)
        key = {"prefix": secret[:12], "digest": hashlib.sha256(secret.encode()).hexdigest(), "name": ""}
        self._insert(
            "accounts_apikey", common | key | {"user_id": owner["id"], "created_at": LONG_AGO}, limits, "key_"
        )
        return secret

    def _insert(self, table, row, limits, prefix):
        row |= {name.removeprefix(prefix): value for name, value in limits.items() if name.startswith(prefix)}
        values = [json.dumps(value) if isinstance(value, list) else value for value in row.values()]
        marks = ", ".join("?" * len(row))
        self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks}) ON CONFLICT DO NOTHING", *values)

    def record(self, request_id):
        """The request's row, once it is closed."""
        query = "SELECT * FROM records_request WHERE id = ? AND status != 'running'"
        (row,) = eventually(lambda: self.sql(query, request_id))
        return row | {
            name: json.loads(row[name])
            for name in ("attempts", "notes", "phases_ms")
            if isinstance(row[name], str)
        }


def _command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []
