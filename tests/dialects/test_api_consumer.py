"""What the HTTP consumer does around any dialect's view, without a server."""

import threading

import pytest
from asgiref.testing import ApplicationCommunicator
from django.db import OperationalError

from hosting.accounts import authentication
from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.dialects.responses import store
from hosting.transport import http

APP = b"https://app.example"


async def answer(method, path, body=b"", query=b""):
    scope = {"type": "http", "method": method, "path": path, "query_string": query}
    scope["headers"] = [(b"host", b"testserver"), (b"origin", APP)]
    client = ApplicationCommunicator(http.ApiConsumer("hosting.api.urls"), scope)
    await client.send_input({"type": "http.request", "body": body})
    start = await client.receive_output(30)
    await client.wait(30)
    return start["status"], dict(start["headers"])


@pytest.mark.parametrize(("error", "status"), [(OperationalError, 503), (KeyError, 500)])
async def test_a_failure_outside_the_view_has_the_usual_headers(monkeypatch, settings, error, status):
    async def fail(*_):
        raise error

    settings.CORS_ALLOWED_ORIGINS = [APP.decode()]
    monkeypatch.setattr(http, "run_by_size", fail)
    answered, headers = await answer("POST", "/v1/messages")
    assert (answered, headers[b"access-control-allow-origin"]) == (status, APP)
    assert headers[b"x-request-id"] == headers[b"request-id"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/responses", b'{"model": "m", "previous_response_id": "resp_1"}'),
        ("POST", "/v1/responses", b'{"model": "m", "input": [{"id": "msg_1"}]}'),
        ("GET", "/v1/responses/resp_1/input_items", b""),
    ],
)
async def test_stored_conversations_are_read_off_the_admission_thread(monkeypatch, method, path, body):
    threads = []
    monkeypatch.setattr(authentication, "identify", lambda _: Caller(User(pk=1)))
    monkeypatch.setattr(store, "find", lambda *_: threads.append(threading.current_thread().name))
    status, _ = await answer(method, path, body)
    assert status in (400, 404)
    assert [name.rpartition("_")[0] for name in threads] == ["large-requests"]


async def test_raw_bytes_in_a_query_are_no_fault_of_the_servers():
    status, _ = await answer("GET", "/v1/models", query=b"a=\xff")
    assert status == 401
