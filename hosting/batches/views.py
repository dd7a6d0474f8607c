"""`/v1/files` and `/v1/batches`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from django.db.models import Q, QuerySet
from msgspec import to_builtins
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.accounts.callers import Caller
from hosting.batches import files, lifecycle, shapes
from hosting.batches.endpoints import DIALECTS, endpoint_named
from hosting.batches.models import Batch, File
from hosting.batches.shapes import BatchObject, FileObject, batch_object, file_object
from hosting.batches.uploads import UPLOAD_BOUND, kept_for, receive_file
from hosting.core.errors import DATABASE_AWAY, ApiError, invalid, quoted
from hosting.records.models import storable
from hosting.transport.bodies import validate
from hosting.transport.connection import Connection, Handoff
from hosting.transport.error_shapes import speaks_anthropic
from hosting.transport.forms import Content
from hosting.transport.operations import Operation
from hosting.transport.views import ApiView

RowT = TypeVar("RowT", File, Batch)


class FilesView(ApiView):
    body_bound = UPLOAD_BOUND
    operations = {
        "post": Operation(
            "createFile", "Upload a file", FileObject, shapes.FileForm, body_type="multipart/form-data"
        ),
        "get": Operation("listFiles", "List your files", shapes.FileList, query=shapes.FilesQuery),
    }

    def post(self, request: Request) -> Handoff:
        return _Uploading(self.caller, self.scope, self.upload())

    def get(self, request: Request) -> Response:
        query, own = self.query(shapes.FilesQuery), files.visible().filter(scope=self.caller.scope)
        if query.purpose:
            own = own.filter(purpose=storable(query.purpose))
        rows, ends = _page(own, query.after, query.limit, newest_first=query.order == "desc")
        return Response(
            to_builtins(shapes.FileList(data=[_described(self.scope, row) for row in rows], **ends))
        )


class FileView(ApiView):
    operations = {
        "get": Operation("retrieveFile", "Describe a file", FileObject),
        "delete": Operation("deleteFile", "Delete a file", shapes.DeletedFile),
    }

    def get(self, request: Request, file_id: str) -> Response:
        return Response(to_builtins(_described(self.scope, files.find(file_id, self.caller))))

    def delete(self, request: Request, file_id: str) -> Handoff:
        return _Deleting(files.find(file_id, self.caller))


class FileContentView(ApiView):
    operations = {"get": Operation("downloadFile", "Download a file", Content, reply_type=files.CONTENT_TYPE)}

    def get(self, request: Request, file_id: str) -> Handoff:
        return _Downloading(files.find(file_id, self.caller))


class BatchesView(ApiView):
    operations = {
        "post": Operation("createBatch", "Start a batch", BatchObject, shapes.BatchRequest),
        "get": Operation("listBatches", "List your batches", shapes.BatchList, query=shapes.BatchesQuery),
    }

    def post(self, request: Request) -> Response:
        wanted = validate(self.body(), shapes.BatchRequest)
        if not (endpoint := endpoint_named(wanted.endpoint)):
            message = f"`endpoint` is {quoted(wanted.endpoint)}. Use one of {', '.join(DIALECTS)}."
            raise invalid("endpoint", message)
        if (wanted.completion_window or "24h").strip().lower() != "24h":
            raise invalid("completion_window", "`completion_window` must be `24h`.")
        file = files.find(wanted.input_file_id, self.caller, "input_file_id")
        lifetime = kept_for(wanted.output_expires_after)
        batch = lifecycle.create(self.caller, file, endpoint, wanted.metadata, lifetime)
        return Response(to_builtins(batch_object(batch)))

    def get(self, request: Request) -> Response:
        query = self.query(shapes.BatchesQuery)
        rows, ends = _page(Batch.objects.filter(scope=self.caller.scope), query.after, query.limit)
        return Response(to_builtins(shapes.BatchList(data=[*map(batch_object, rows)], **ends)))


class BatchView(ApiView):
    operations = {"get": Operation("retrieveBatch", "See how far a batch is", BatchObject)}

    def get(self, request: Request, batch_id: str) -> Response:
        return Response(to_builtins(batch_object(_find_batch(batch_id, self.caller))))


class CancelBatchView(ApiView):
    operations = {"post": Operation("cancelBatch", "Stop a batch, and keep its results", BatchObject)}

    def post(self, request: Request, batch_id: str) -> Response:
        lifecycle.cancel(batch := _find_batch(batch_id, self.caller))
        if not batch.cancelling_at:
            message = f"The batch has ended already, as {batch.status}, so there is nothing to cancel."
            raise ApiError(409, "batch_ended", message, headers={"x-should-retry": "false"})
        return Response(to_builtins(batch_object(batch)))


class _Uploading(Handoff):
    def __init__(self, caller: Caller, scope: dict[str, Any], body: AsyncIterator[bytes]) -> None:
        super().__init__()
        self._scope = scope
        purpose = File.Purpose.USER_DATA if speaks_anthropic(scope) else None  # Its files have none.
        self._upload = caller, scope["content_type"], body, purpose

    async def respond(self, connection: Connection) -> None:
        await connection.respond_json(_described(self._scope, await receive_file(*self._upload)))


class _Deleting(Handoff):
    def __init__(self, file: File) -> None:
        super().__init__()
        self._file = file

    async def respond(self, connection: Connection) -> None:
        await files.file_thread.run(files.delete, self._file.pk)
        await connection.respond_json(shapes.DeletedFile(self._file.pk))


class _Downloading(Handoff):
    def __init__(self, file: File) -> None:
        super().__init__()
        self._file = file

    async def respond(self, connection: Connection) -> None:
        """If the file cannot be read to its end, the response breaks off short of its length."""
        headers, gone, sent = files.download_headers(self._file), asyncio.Event(), 0
        with connection.on_disconnect(gone.set):
            try:
                async for piece in files.content(self._file):
                    sent += len(piece)
                    await connection.send_piece(piece, headers, is_last=sent == self._file.size)
                    if gone.is_set():
                        return
            except DATABASE_AWAY:
                if not sent:
                    raise
        if not sent:
            raise files.not_found(self._file.pk)


def _described(scope: dict[str, Any], file: File) -> Any:
    return shapes.AnthropicFile.of(file) if speaks_anthropic(scope) else file_object(file)


def _find_batch(batch_id: str, caller: Caller) -> Batch:
    if batch := Batch.objects.filter(pk=storable(batch_id), scope=caller.scope).first():
        return batch
    raise ApiError(404, "batch_not_found", f"You have no batch with the id {quoted(batch_id)}.")


def _page(
    rows: QuerySet[RowT], after: str | None, limit: int, *, newest_first: bool = True
) -> tuple[list[RowT], dict[str, Any]]:
    """Ids sort by age, so a page follows even a file that was deleted after it was listed."""
    if after:
        if not files.ID.fullmatch(after):
            raise invalid("after", f"`after` is {quoted(after)}, which is no id. Send a page's `last_id`.")
        rows = rows.filter(Q(pk__lt=after) if newest_first else Q(pk__gt=after))
    found = list(rows.order_by("-pk" if newest_first else "pk")[: limit + 1])
    page = found[:limit]
    first_id, last_id = (page[0].pk, page[-1].pk) if page else (None, None)
    return page, {"first_id": first_id, "last_id": last_id, "has_more": len(found) > limit}
