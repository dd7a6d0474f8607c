"""Serves an API request: its DRF view runs on a database thread, and any reply streams from here.

A view never waits for a model. One whose answer takes time returns a `Handoff`, which frees the thread and
goes on here, on the event loop. An error from it is an HTTP response if nothing has been sent yet, and
otherwise the stream's last event.

No byte of a body is read before its key is known to be good.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from string import punctuation
from typing import Any, cast
from urllib.parse import quote

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from channels.consumer import AsyncConsumer
from corsheaders.middleware import CorsMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.urls import ResolverMatch, resolve

from hosting.accounts.authentication import client_of, headers_of, presented_secret
from hosting.accounts.callers import identify
from hosting.core.database import request_threads
from hosting.core.errors import ApiError, as_api_error, quoted
from hosting.gateway.refusals import new_request_id, without_names
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection, Handoff
from hosting.transport.error_shapes import ErrorResponse, error_body, speaks_anthropic
from hosting.transport.hosts import check_host
from hosting.transport.in_flight import HeldBytes
from hosting.transport.request_body import ClientGone, read_body, stream_body
from hosting.transport.threads import LARGE_BYTES, run_by_size
from hosting.transport.views import ApiView

logger = logging.getLogger(__name__)

_BODILESS = ("GET", "HEAD", "OPTIONS", "DELETE")


class ApiConsumer(AsyncConsumer):  # type: ignore[misc]
    """Does without Channels' dispatch loop, which hops threads for each message and misses a disconnect."""

    def __init__(self, urlconf: str) -> None:
        self._urlconf = urlconf

    async def __call__(
        self, scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        with HeldBytes() as hold, suppress(ClientGone):
            await self._serve(_readable(scope), receive, send, hold)

    async def _serve(
        self, scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable, hold: HeldBytes
    ) -> None:
        try:
            check_host(scope)
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            match = resolve(path.rstrip("/"), self._urlconf)
            view: type[ApiView] = match.func.view_class  # type: ignore[attr-defined]
            scope |= {"body": b"", "hold": hold}
            if scope["method"] not in _BODILESS and view.authentication_classes:
                await _take_body(view, scope, receive, hold)
            size = _size(view, scope["body"])
            response = await run_by_size(scope, size, lambda: _answer(scope, partial(_dispatch, match)))
        except ClientGone:
            raise
        except Exception as exception:
            failure = ErrorResponse(scope, as_api_error(exception))
            response = _answer(scope, lambda _: failure)
        scope["body"] = b""
        admitted = "x-request-id" in response
        _name(scope, response)
        connection = Connection(receive, send, response.headers)
        if not isinstance(response, Handoff):
            await connection.respond(response.status_code, response.content, {})
            return
        try:
            await response.respond(connection)
        except ClientGone:
            raise
        except Exception as exception:
            error = as_api_error(exception)
            if not admitted:
                _note_refusal(scope, error)
            if connection.started:
                await connection.stream([error_body(scope, error)], trailer=b"")
            else:
                await connection.respond_json(error_body(scope, error), error.status, error.headers)


def _readable(scope: dict[str, Any]) -> dict[str, Any]:
    """Django raises on raw bytes in a query, and on a malformed content type, which only uploads need."""
    content_type = dict(scope["headers"]).get(b"content-type", b"").decode("latin-1")
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-type"]
    query = quote(scope["query_string"], punctuation).encode()
    return scope | {"headers": headers, "content_type": content_type, "query_string": query}


async def _take_body(
    view: type[ApiView], scope: dict[str, Any], receive: ASGIReceiveCallable, hold: HeldBytes
) -> None:
    headers = headers_of(scope)
    hold.caller = await request_threads.run(identify, presented_secret(headers), client_of(headers))
    scope |= {"caller": hold.caller, "identified_at": time.monotonic()}
    if view.body_bound.streamed:
        scope["upload"] = stream_body(scope, receive, view.body_bound)
    else:
        scope["body"] = await read_body(scope, receive, view.body_bound, hold)


def _size(view: type[ApiView], body: bytes) -> int:
    if len(body) < LARGE_BYTES and (b'"file_id"' in body or view.reads_stored_data(body)):
        return LARGE_BYTES
    return len(body)


def _answer(scope: dict[str, Any], view: Callable[[HttpRequest], HttpResponseBase]) -> HttpResponse:
    """The view's response, with the headers that every response has."""
    # The only middleware that the API needs: it uses no session, and so no CSRF check.
    response = cast(HttpResponse, CorsMiddleware(view)(ASGIRequest(scope, BytesIO())))
    response["x-content-type-options"] = "nosniff"
    return response


def _name(scope: Mapping[str, Any], response: HttpResponse) -> None:
    """Gives the response an id, and logs it. An admitted request has one, and is logged when it ends."""
    if isinstance(response, ErrorResponse):
        _note_refusal(scope, response.error)
        response["x-request-id"] = response.error.headers["x-request-id"]
    elif "x-request-id" not in response:
        response["x-request-id"] = request_id = new_request_id()
        logger.info(
            "%s %d %s %s",
            request_id,
            response.status_code,
            scope["method"],
            quoted(without_names(scope["path"])),
        )
    if speaks_anthropic(scope):
        response["request-id"] = response["x-request-id"]


def _note_refusal(scope: Mapping[str, Any], error: ApiError) -> None:
    gateway.refusals.note(scope, error, scope.get("caller"), scope.get("asked"))


def _dispatch(match: ResolverMatch, request: HttpRequest) -> HttpResponseBase:
    response: HttpResponseBase = match.func(request, *match.args, **match.kwargs)
    return response.render() if isinstance(response, SimpleTemplateResponse) else response
