"""`/v1/responses`: making a response, and what can be done with a stored one."""

import json
from typing import Any, NoReturn

from django.http import HttpResponseBase
from msgspec import to_builtins
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.core.errors import ApiError, invalid
from hosting.dialects.responses import inputs, journal, store
from hosting.dialects.responses.background import Following, Launching
from hosting.dialects.responses.listing import page_of
from hosting.dialects.responses.models import StoredResponse
from hosting.dialects.responses.reader import InputTokensDialect, ResponsesDialect
from hosting.dialects.responses.replies import (
    DeletedResponse,
    InputTokens,
    ItemList,
    ResponseEvent,
    ResponseObject,
)
from hosting.dialects.responses.shapes import ItemsQuery, ResponsesRequest, RetrieveQuery
from hosting.dialects.responses.storing import BackgroundWriter
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView, GenerationView, Replying


class ResponsesView(GenerationView):
    dialect = ResponsesDialect()
    operations = {
        "post": Operation(
            "createResponse", "Make a response", ResponseObject, ResponsesRequest, frame=ResponseEvent
        )
    }

    @classmethod
    def reads_stored_data(cls, body: bytes) -> bool:
        try:
            fields = json.loads(body)
        except (RecursionError, ValueError):
            return False  # `post` says what is wrong.
        return isinstance(fields, dict) and cls.dialect.reads_stored_data(fields)

    def post(self, request: Request, **kwargs: Any) -> HttpResponseBase:
        admitted = self.admit()
        if isinstance(admitted.writer, BackgroundWriter):
            return Launching(admitted, admitted.writer.response("queued"), self.scope["hold"])
        return Replying(admitted)


class InputTokensView(ResponsesView):
    dialect = InputTokensDialect()
    operations = {
        "post": Operation(
            "countInputTokens", "Count a response's input tokens", InputTokens, ResponsesRequest
        )
    }


class CompactView(ApiView):
    takes_browser_tokens = True
    schema = None

    def post(self, request: Request) -> NoReturn:
        message = (
            "Compaction by the server is not supported. Ask the model for a summary of the conversation, "
            "and send that in its place."
        )
        raise ApiError(400, "unsupported_operation", message)


class _StoredView(ApiView):
    takes_browser_tokens = True  # A subject sees its own responses, and no other's.

    def find(self, response_id: str) -> StoredResponse:
        if stored := journal.find_current(response_id, self.caller):
            return stored
        raise store.not_found(response_id)


class StoredResponseView(_StoredView):
    operations = {
        "get": Operation(
            "retrieveResponse",
            "Read or follow a response",
            ResponseObject,
            query=RetrieveQuery,
            frame=ResponseEvent,
        ),
        "delete": Operation("deleteResponse", "Delete a response", DeletedResponse),
    }

    def get(self, request: Request, response_id: str) -> HttpResponseBase:
        query, stored = self.query(RetrieveQuery), self.find(response_id)
        if not query.stream:
            return Response(store.body_of(stored))
        if not stored.background:
            raise invalid("stream", "Only a response made with `background` can be streamed again.")
        return Following(response_id, query.starting_after)

    def delete(self, request: Request, response_id: str) -> Response:
        store.delete(self.find(response_id).pk)
        return Response(to_builtins(DeletedResponse(response_id, deleted=True)))


class CancelView(_StoredView):
    operations = {"post": Operation("cancelResponse", "Stop a background response", ResponseObject)}

    def post(self, request: Request, response_id: str) -> Response:
        if not self.find(response_id).background:
            raise invalid(None, "Only a background response can be cancelled. Close the connection instead.")
        journal.cancel(response_id)
        return Response(store.body_of(self.find(response_id)))


class InputItemsView(_StoredView):
    operations = {
        "get": Operation("listInputItems", "List what led to a response", ItemList, query=ItemsQuery)
    }

    @classmethod
    def reads_stored_data(cls, body: bytes) -> bool:
        return True

    def get(self, request: Request, response_id: str) -> Response:
        if (items := inputs.read(self.find(response_id).pk)) is None:
            raise store.not_found(response_id)
        return Response(to_builtins(page_of(items, self.query(ItemsQuery))))
