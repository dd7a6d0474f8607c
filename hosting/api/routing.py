"""Sends each connection to what serves it: the API's consumers, the health checks, or Django's pages."""

from typing import IO, Any

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBadRequest
from django.urls import re_path
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from hosting.alerts.receivers import receivers
from hosting.alerts.watch import watch
from hosting.api import urls
from hosting.api.health import healthz, readyz
from hosting.batches.page_upload import page_upload
from hosting.batches.running import Batches
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.dialects.chat.views import ChatConsumer
from hosting.dialects.responses.socket import ResponsesConsumer
from hosting.gateway.service import gateway
from hosting.transport.bounds import MAX_BODY_BYTES
from hosting.transport.connection import Connection
from hosting.transport.http import ApiConsumer
from hosting.transport.in_flight import HeldBytes
from hosting.transport.request_body import BodyBound, ClientGone, read_body


class _PagesHandler(ASGIHandler):
    def create_request(self, scope: Any, body_file: IO[bytes]) -> Any:
        try:
            return super().create_request(scope, body_file)
        except (LookupError, ValueError):  # Django lets these out when it parses the header.
            return None, HttpResponseBadRequest("The Content-Type header is not valid.", "text/plain")


receivers()  # So that a mistyped URL stops the start, not the first alert.
gateway.chores += [Batches().run, watch.run]

_django = _PagesHandler()
_PAGE_BOUND = BodyBound(
    min(settings.DATA_UPLOAD_MAX_MEMORY_SIZE, MAX_BODY_BYTES),
    f"That is the most for a form; the API, under /v1, takes {MAX_BODY_BYTES // 2**20} MiB.",
)


async def pages(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    """Django, behind the bounds on bodies: by itself it would spool any amount to disk, for anyone."""
    with HeldBytes() as hold:
        try:
            unread = [{"type": "http.request", "body": await read_body(scope, receive, _PAGE_BOUND, hold)}]
        except ClientGone:
            return
        except ApiError as error:
            gateway.refusals.note(scope, error)
            await Connection(receive, send, error.headers).respond_json(
                {"error": error.as_openai()}, error.status
            )
            return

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
        gateway.refusals.note(self.scope, ApiError(403, "unknown_url", "This route has no websocket."))
        await self.close()


def _routes(*routes: tuple[str, Any]) -> Any:
    return URLRouter([re_path(pattern, application) for pattern, application in routes])


_router: Any = ProtocolTypeRouter(
    {
        "http": _routes(
            # The others are what a base URL without /v1 leads to, which deserves a clear error.
            (
                r"^(?:v1|v2|chat|models|completions|responses|files|messages|embeddings|rerank)(?:/|$)",
                ApiConsumer(urls.__name__),
            ),
            (r"^batches/upload$", page_upload),
            (r"^(?:api/|(?:api|infill|tokenize|detokenize|tokenizer_info)/?$)", ApiConsumer(urls.__name__)),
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
if gateway_settings.public_url:
    _router = ProxyHeadersMiddleware(_router, list(gateway_settings.proxy_addresses))


async def application(scope: dict[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
    # Here and not in `lifespan`, which some servers never run. Daphne has a hook of its own.
    if not gateway.started:
        await gateway.start()
    await _router(scope, receive, send)
