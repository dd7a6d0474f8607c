"""Sends each connection to what serves it: the API's consumers, the health checks, or Django's pages."""

from typing import IO, Any

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBadRequest
from django.urls import re_path

from hosting.api import urls
from hosting.api.health import healthz, readyz
from hosting.dialects.chat.views import ChatConsumer
from hosting.dialects.responses.socket import ResponsesConsumer
from hosting.gateway.service import gateway
from hosting.transport.connection import Connection
from hosting.transport.http import ApiConsumer
from hosting.transport.request_body import ClientGone, read_body, too_large


class _PagesHandler(ASGIHandler):
    def create_request(self, scope: Any, body_file: IO[bytes]) -> Any:
        try:
            return super().create_request(scope, body_file)
        except (LookupError, ValueError):  # Django lets these out when it parses the header.
            return None, HttpResponseBadRequest("The Content-Type header is not valid.", "text/plain")


_django = _PagesHandler()


async def pages(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    """Django, behind the bound on bodies: by itself it would spool any amount to disk."""
    try:
        body = await read_body(scope, receive)
    except ClientGone:
        return
    if body is None:
        await Connection(receive, send, {}).respond_json({"error": too_large().as_openai()}, 413)
        return
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Any:
        return unread.pop() if unread else await receive()

    await _django(scope, receive_again, send)  # type: ignore[arg-type]


async def lifespan(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await gateway.stop()
    await send({"type": "lifespan.shutdown.complete"})


class NoSuchSocket(AsyncWebsocketConsumer):  # type: ignore[misc]
    async def connect(self) -> None:
        await self.close()


def _routes(*routes: tuple[str, Any]) -> Any:
    return URLRouter([re_path(pattern, application) for pattern, application in routes])


_router = ProtocolTypeRouter(
    {
        "http": _routes(
            # The others are what a base URL without /v1 leads to, which deserves a clear error.
            (r"^(?:v1|chat|models|completions|responses|messages)(?:/|$)", ApiConsumer(urls.__name__)),
            (r"^healthz/?$", healthz),
            (r"^readyz/?$", readyz),
            (r"", pages),
        ),
        "websocket": _routes(
            (r"^v1/chat/completions/?$", ChatConsumer.as_asgi()),
            (r"^v1/responses/?$", ResponsesConsumer.as_asgi()),
            (r"", NoSuchSocket.as_asgi()),
        ),
        "lifespan": lifespan,
    }
)


async def application(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    # Here and not in `lifespan`, which some servers never run. Daphne has a hook of its own.
    if not gateway.started:
        await gateway.start()
    await _router(scope, receive, send)
