"""What the HTTP consumer does around any dialect's view, without a server."""

import threading

import pytest
from asgiref.testing import ApplicationCommunicator
from django.db import OperationalError
from django.urls import path as route

from hosting.accounts import authentication
from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.dialects.responses import store
from hosting.transport import http
from hosting.transport.connection import Handoff
from hosting.transport.request_body import BodyBound
from hosting.transport.views import ApiView

APP = b"https://app.example"


async def answer(method, path, body=b"", query=b"", urls="hosting.api.urls"):
    scope = {"type": "http", "method": method, "path": path, "query_string": query}
    scope["headers"] = [(b"host", b"testserver"), (b"origin", APP)]
    client = ApplicationCommunicator(http.ApiConsumer(urls), scope)
    await client.send_input({"type": "http.request", "body": body})
    start = await client.receive_output(30)
    await client.wait(30)
    return start["status"], dict(start["headers"])


@pytest.fixture
def any_key(monkeypatch):
    for module in (http, authentication):
        monkeypatch.setattr(module, "identify", lambda *_: Caller(User(pk=1)))


@pytest.mark.parametrize(("error", "status"), [(OperationalError, 503), (KeyError, 500)])
async def test_a_failure_outside_the_view_has_the_usual_headers(
    any_key, monkeypatch, settings, error, status
):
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
async def test_stored_conversations_are_read_off_the_admission_thread(
    any_key, monkeypatch, method, path, body
):
    threads = []
    monkeypatch.setattr(store, "find", lambda *_: threads.append(threading.current_thread().name))
    status, _ = await answer(method, path, body)
    assert status in (400, 404)
    assert [name.rpartition("_")[0] for name in threads] == ["large-requests"]


async def test_raw_bytes_in_a_query_are_no_fault_of_the_servers():
    status, _ = await answer("GET", "/v1/models", query=b"a=\xff")
    assert status == 401


class Counting(Handoff):
    def __init__(self, pieces):
        super().__init__()
        self.pieces = pieces

    async def respond(self, connection):
        await connection.respond(200, b"", {"size": str(sum([len(piece) async for piece in self.pieces]))})


class UploadView(ApiView):
    body_bound = BodyBound(40 * 2**20, "Split the file.", streamed=True)

    def post(self, request):
        return Counting(self.upload())


urlpatterns = [route("v1/upload", UploadView.as_view())]


async def test_a_route_may_stream_a_body_within_a_bound_of_its_own(any_key):
    status, headers = await answer("POST", "/v1/upload", bytes(40 * 2**20), urls=__name__)
    assert (status, int(headers[b"size"])) == (200, 40 * 2**20)
    status, _ = await answer("POST", "/v1/upload", bytes(40 * 2**20 + 1), urls=__name__)
    assert status == 413
