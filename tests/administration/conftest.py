"""The cast. `manager` and `member` are in the team research, and `outsider` manages the team sales."""

import io
import json
from types import SimpleNamespace

import pytest
from django.core.handlers.asgi import ASGIRequest
from django.core.management import call_command
from django.db import connection
from django.urls import resolve

from hosting.accounts.callers import identify
from hosting.accounts.models import ApiKey, Membership, Team, User
from hosting.catalog.models import ServedModel
from hosting.dialects.chat.views import ChatView
from hosting.gateway.admission import save_records
from hosting.gateway.service import gateway
from hosting.records.closing import Outcome, close_records

ROLES = ("admin", "manager", "member", "outsider")


@pytest.fixture
def cast(db):
    for name in ("small", "large"):
        ServedModel.objects.create(name=name, source=f"example/{name}")
    users = {role: User.objects.create_user(role, is_superuser=role == "admin") for role in ROLES}
    research, sales = Team.objects.create(name="research"), Team.objects.create(name="sales")
    for role, team in (("manager", research), ("member", research), ("outsider", sales)):
        Membership.objects.create(team=team, user=users[role], is_manager=role != "member")
    issued = {role: ApiKey.issue(user, f"{role}'s key") for role, user in users.items()}
    return SimpleNamespace(
        **users,
        research=research,
        sales=sales,
        keys={role: key for role, (key, _) in issued.items()},
        secrets={role: secret for role, (_, secret) in issued.items()},
    )


@pytest.fixture
def admit(db):
    """Admits a chat request as a gateway does. With `tokens` it is then closed, having used that many."""

    def admit(caller, tokens=None, **fields):
        body = {"model": "small", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1} | fields
        caller = identify(caller) if isinstance(caller, str) else caller
        admitted = gateway.prepare(ChatView.dialect, body, caller)
        save_records(caller, admitted)
        record = admitted.record
        if tokens is not None:
            record.status, record.duration_ms, record.prompt_tokens = "completed", 1, tokens
            close_records([Outcome(record)])
        return record

    return admit


@pytest.fixture
def api(cast):
    """Calls an admin route's view on this thread, by default with an admin key. Gives status and body."""
    admin_secret = ApiKey.issue(cast.admin, admin=True)[1]

    def api(method, address, body=None, secret=admin_secret):
        path, _, query = f"/v1/admin/{address}".partition("?")
        scope = {"method": method, "path": path, "query_string": query.encode()}
        scope["headers"] = [(b"authorization", f"Bearer {secret}".encode())]
        scope["body"] = b"" if body is None else json.dumps(body).encode()
        match = resolve(path, "hosting.api.urls")
        response = match.func(ASGIRequest(scope, io.BytesIO()), **match.kwargs)
        content = response.render().content if hasattr(response, "render") else response.content
        return response.status_code, json.loads(content)

    return api


@pytest.fixture
def steps(db):
    """Counts the instructions that SQLite runs for a call, which no load on the machine changes."""
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite reports its steps.")

    def steps(call):
        taken = []
        connection.connection.set_progress_handler(lambda: taken.append(1), 1)
        try:
            call()
        finally:
            connection.connection.set_progress_handler(None, 1)
        return len(taken)

    return steps


@pytest.fixture
def russet(db, monkeypatch):
    """Runs a command in this process, and gives what it printed."""
    monkeypatch.setattr("hosting.core.commands.count_pending_migrations", lambda: 0)  # It takes 0.1 s.

    def russet(*arguments):
        output = io.StringIO()
        call_command(*map(str, arguments), stdout=output)
        return output.getvalue()

    return russet
