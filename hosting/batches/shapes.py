"""What the routes of files and batches take and give, in OpenAI's shapes."""

import mimetypes
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hosting.batches.models import Batch, File
from hosting.transport.forms import Content

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


class ExpiresAfter(Struct):
    seconds: Annotated[int, Meta(ge=3600, le=30 * 24 * 3600)]
    anchor: Literal["created_at"] | None = None


class FileForm(Struct):
    file: Content
    purpose: Annotated[str, Meta(examples=["batch", "user_data"])]
    expires_after: ExpiresAfter | None = None


class FilesQuery(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    order: Literal["asc", "desc"] = "desc"
    purpose: str | None = None


class FileObject(Struct, tag="file", tag_field="object"):
    id: str
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: str
    status: Literal["processed"] = "processed"


class AnthropicFile(Struct, tag="file"):
    """What Anthropic's clients get in place of a FileObject."""

    id: str
    filename: str
    mime_type: str
    size_bytes: int
    created_at: datetime
    downloadable: bool = True

    @classmethod
    def of(cls, file: File) -> "AnthropicFile":
        mime_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls(file.pk, file.name, mime_type, file.size, file.created_at)


class DeletedFile(Struct, tag="file", tag_field="object"):
    id: str
    deleted: bool = True


class BatchRequest(Struct):
    input_file_id: str
    endpoint: Annotated[str, Meta(examples=["/v1/chat/completions"])]
    completion_window: Annotated[str, Meta(examples=["24h"])] | None = None
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None


class BatchesQuery(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20


class LineError(Struct):
    code: str
    message: str
    line: int | None = None
    param: str | None = None


class LineErrors(Struct, tag="list", tag_field="object"):
    data: list[LineError]


class RequestCounts(Struct):
    total: int
    completed: int
    failed: int


class BatchUsage(Struct):
    input_tokens: int
    input_tokens_details: dict[Literal["cached_tokens"], int]
    output_tokens: int
    output_tokens_details: dict[Literal["reasoning_tokens"], int]
    total_tokens: int


class BatchObject(Struct, tag="batch", tag_field="object", kw_only=True):
    id: str
    endpoint: str
    input_file_id: str
    completion_window: str = "24h"
    status: str
    status_details: Annotated[str, Meta(description="What its next line is waiting for.")] | None
    errors: LineErrors | None
    output_file_id: str | None
    error_file_id: str | None
    created_at: int
    expires_at: int
    in_progress_at: int | None
    cancelling_at: int | None
    finalizing_at: int | None
    completed_at: int | None
    failed_at: int | None
    expired_at: int | None
    cancelled_at: int | None
    request_counts: RequestCounts
    usage: BatchUsage
    metadata: dict[str, str] | None


class _Page(Struct, tag="list", tag_field="object", kw_only=True):
    first_id: str | None
    last_id: str | None
    has_more: bool


class FileList(_Page, kw_only=True):
    data: list[FileObject]


class BatchList(_Page, kw_only=True):
    data: list[BatchObject]


def file_object(file: File) -> FileObject:
    created_at, expires_at = int(file.created_at.timestamp()), int(file.expires_at.timestamp())
    return FileObject(file.pk, file.size, created_at, expires_at, file.name, file.purpose)


def batch_object(batch: Batch) -> BatchObject:
    ended_as: dict[str, int | None] = {batch.status: _seconds(batch.ended_at)}
    return BatchObject(
        id=batch.pk,
        endpoint=batch.endpoint,
        input_file_id=batch.input_file_id,
        status=batch.status,
        status_details=batch.obstacle or None,
        errors=LineErrors([LineError(**error) for error in batch.errors]) if batch.errors else None,
        output_file_id=batch.output_file_id if batch.ended_at and batch.completed else None,
        error_file_id=batch.error_file_id if batch.ended_at and batch.failed else None,
        created_at=int(batch.created_at.timestamp()),
        expires_at=int(batch.expires_at.timestamp()),
        in_progress_at=_seconds(batch.in_progress_at),
        cancelling_at=_seconds(batch.cancelling_at),
        finalizing_at=ended_as.get("completed"),  # Results are written as they come, so that takes no time.
        completed_at=ended_as.get("completed"),
        failed_at=ended_as.get("failed"),
        expired_at=ended_as.get("expired"),
        cancelled_at=ended_as.get("cancelled"),
        request_counts=RequestCounts(batch.total, batch.completed, batch.failed),
        usage=BatchUsage(
            batch.prompt_tokens,
            {"cached_tokens": batch.cached_tokens},
            batch.completion_tokens,
            {"reasoning_tokens": batch.reasoning_tokens},
            batch.prompt_tokens + batch.completion_tokens,
        ),
        metadata=batch.metadata,
    )


def _seconds(moment: datetime | None) -> int | None:
    return int(moment.timestamp()) if moment else None
