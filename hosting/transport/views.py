"""What every API view shares: credentials, JSON whatever the headers say, and one shape of error."""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import TooManyFieldsSent
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponseBase
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError, as_api_error, invalid
from hosting.gateway.admission import Admitted
from hosting.gateway.dialect import Dialect, Json
from hosting.gateway.frames import stream_frames, whole_reply
from hosting.gateway.refusals import Asked
from hosting.gateway.service import gateway
from hosting.transport.bodies import ShapeT, parse_body, validate
from hosting.transport.connection import Connection, Handoff
from hosting.transport.error_shapes import ErrorResponse
from hosting.transport.in_flight import admit_within
from hosting.transport.operations import Operation
from hosting.transport.request_body import USUAL_BOUND

# A key that was checked before the body was read is checked again if that took longer.
KEY_FRESH_SECONDS = 0.25


class IgnoreAccept(DefaultContentNegotiation):
    """Clients send `Accept: text/event-stream`, to which DRF would answer 406."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class ApiView(APIView):
    content_negotiation_class = IgnoreAccept
    http_method_names = ["get", "head", "post", "delete"]
    takes_browser_tokens = False
    body_bound = USUAL_BOUND
    operations: Mapping[str, Operation]  # By method.

    @classmethod
    def reads_stored_data(cls, body: bytes) -> bool:
        """Whether a request with this small body may be large work. Asked on the loop, of anyone's bytes."""
        return False

    @property
    def caller(self) -> Caller:
        caller, hops = cast(Caller, self.request.auth), self.request.META.get("HTTP_X_RUSSET_HOPS", "")
        return replace(caller, hops=int(hops)) if len(hops) == 1 and hops.isdecimal() else caller

    @property
    def scope(self) -> dict[str, Any]:
        """A view adds the `caller` and what was `asked` as it learns them, for the record of a refusal."""
        return cast(
            dict[str, Any], cast(ASGIRequest, self.request).scope
        )  # DRF passes on what its own request lacks.

    def body(self) -> Json:
        """Read as JSON whatever its content type, since curl's default is a form's."""
        if self.request.headers.get("content-encoding", "identity") != "identity":
            raise ApiError(415, "unsupported_encoding", "The body is compressed. Send it as plain JSON.")
        body = parse_body(self.scope["body"])
        self.scope["asked"] = Asked.by(body)
        return body

    def upload(self) -> AsyncIterator[bytes]:
        """The unread body of a route whose `body_bound` is streamed, for a `Handoff` to read on the loop."""
        pieces: AsyncIterator[bytes] = self.scope["upload"]
        return pieces

    def query(self, shape: type[ShapeT]) -> ShapeT:
        try:
            parameters = self.request.query_params.dict()
        except TooManyFieldsSent:
            limit = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
            raise invalid(None, f"The query has more than {limit} parameters. Send fewer.") from None
        return validate(parameters, shape, strict=False)

    def dispatch(self, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = super().dispatch(*args, **kwargs)
        del self.response  # A view refers to itself, so all that it holds would wait for the collector.
        return response

    def perform_authentication(self, request: Request) -> None:
        if (
            "identified_at" in self.scope
            and time.monotonic() - self.scope["identified_at"] < KEY_FRESH_SECONDS
        ):
            request.user, request.auth = self.scope["caller"].user, self.scope["caller"]
        else:
            super().perform_authentication(request)

    def check_permissions(self, request: Request) -> None:
        self.scope["caller"] = request.auth
        if request.auth and self.caller.subject and not self.takes_browser_tokens:
            raise ApiError(403, "permission_denied", "A browser token cannot do this. Use an API key.")

    def handle_exception(self, exc: Exception) -> ErrorResponse:  # type: ignore[override]
        if isinstance(exc, MethodNotAllowed):
            message = (
                f"This route does not take {self.request.method}. Use {' or '.join(self.allowed_methods)}."
            )
            exc = ApiError(405, "method_not_allowed", message)
        return ErrorResponse(self.scope, as_api_error(exc))


class GenerationView(ApiView):
    dialect: Dialect
    takes_browser_tokens = True

    def post(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        return Replying(self.admit())

    def admit(self) -> Admitted:
        return admit_within(self.scope["hold"], self.dialect, self.body(), self.caller)


class Replying(Handoff):
    """Generates for as long as the client stays."""

    def __init__(self, admitted: Admitted) -> None:
        super().__init__(admitted.headers)
        self.admitted = admitted

    async def respond(self, connection: Connection) -> None:
        generation, writer = gateway.generate(self.admitted), self.admitted.writer
        connection.in_lines = writer.in_lines
        try:
            with connection.on_disconnect(generation.cancel):
                if not self.admitted.stream:
                    await connection.respond_json(await whole_reply(generation))
                    return
                async for frames in stream_frames(generation):
                    await connection.stream(frames)
                await connection.stream([], trailer=writer.sse_trailer)
        finally:
            generation.cancel()
