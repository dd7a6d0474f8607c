"""Keeps files as rows of chunks, which are written, read and deleted a few at a time.

Deleting a file ends its life at once. Its chunks follow when no unfinished batch needs them, and their space
goes back to the disk.
"""

import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from datetime import timedelta

from django.db import transaction
from django.db.models import Count, F, QuerySet, Sum
from django.db.models.functions import Length
from django.utils import timezone
from django.utils.http import content_disposition_header

from hosting.accounts.callers import Caller
from hosting.batches.models import UNFINISHED, Batch, Chunk, File
from hosting.core.database import DatabaseThreads
from hosting.core.database_space import deleting, has_room, reuse_space
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError, quoted
from hosting.records.retention import delete_in_batches

MAX_FILE_BYTES = 200 * 2**20
QUOTA_BYTES = gateway_settings.file_quota_mb * 2**20
MAX_FILES = 10_000
CHUNK_BYTES = 256 * 1024
CHUNKS_AT_ONCE = 200
KEPT_FOR = timedelta(days=gateway_settings.file_days)
# An upload whose gateway died is cleared away after this long without a chunk.
ABANDONED_AFTER = timedelta(hours=1)
ID = re.compile(r"(file-|batch_)[0-9a-f]{32}")
CONTENT_TYPE = "application/octet-stream"
NO_ROOM = "The service's disk has no room for more files."

# Its own, so that moving files holds up nobody's admission.
file_thread = DatabaseThreads("files", 1)


def new_id(prefix: str) -> str:
    """Later ones sort after earlier ones."""
    return f"{prefix}{time.time_ns():016x}{secrets.token_hex(8)}"


def begin(caller: Caller, purpose: File.Purpose, name: str = "") -> File:
    return File.objects.create(
        id=new_id("file-"),
        user=caller.user,
        scope=caller.scope,
        name=name,
        purpose=purpose,
        expires_at=timezone.now() + ABANDONED_AFTER,
    )


@transaction.atomic
def append(file: File, number: int, data: bytes) -> None:
    changes = {"size": F("size") + len(data), "expires_at": timezone.now() + ABANDONED_AFTER}
    if not File.objects.filter(pk=file.pk).update(**changes):
        raise not_found(file.pk)
    check_quota(file.user_id)
    if not has_room(len(data)):
        message = f"{NO_ROOM} Delete files that you no longer need, or have an admin free some space."
        raise ApiError(507, "insufficient_storage", message, headers={"x-should-retry": "false"})
    Chunk.objects.create(file=file, number=number, data=data)


def kept_by(user_id: int) -> tuple[int, int]:
    """Bytes and files, with those that are still being written."""
    kept = File.objects.filter(user=user_id).aggregate(size=Sum("size", default=0), count=Count("pk"))
    return kept["size"], kept["count"]


def check_quota(user_id: int) -> None:
    size, count = kept_by(user_id)
    if size > QUOTA_BYTES or count > MAX_FILES:
        raise over_quota()


def over_quota() -> ApiError:
    message = (
        f"You may keep {MAX_FILES} files, of {gateway_settings.file_quota_mb} MiB in all. "
        "Delete some, or have an admin raise RUSSET_FILE_QUOTA_MB."
    )
    return ApiError(413, "file_quota_exceeded", message)


def visible() -> QuerySet[File]:
    return File.objects.filter(is_whole=True, expires_at__gt=timezone.now())


def find(file_id: str, caller: Caller, param: str | None = None) -> File:
    if ID.fullmatch(file_id) and (file := visible().filter(pk=file_id, scope=caller.scope).first()):
        return file
    raise not_found(file_id, param)


def open_whole(file_id: str, caller: Caller) -> tuple[str, int, Callable[[], bytes]]:
    """For a message that names a file: its name, its size, and a call that reads it."""
    file = find(file_id, caller)
    chunks = Chunk.objects.filter(file=file).order_by("number").values_list("data", flat=True)
    return file.name, file.size, lambda: b"".join(chunks)


def not_found(file_id: str, param: str | None = None) -> ApiError:
    message = (
        f"No file has the id {quoted(file_id)}. "
        f"Files are kept for {gateway_settings.file_days:g} days at most, and for their owners alone."
    )
    return ApiError(404, "file_not_found", message, param)


def read_after(file_id: str, number: int) -> tuple[bytes, int]:
    """The next chunks, about CHUNK_BYTES of them, and the last one's number. No bytes: the end."""
    chunks = Chunk.objects.filter(file=file_id, number__gt=number).order_by("number")
    size, last = 0, number
    for following, length in chunks.values_list("number", Length("data"))[:CHUNKS_AT_ONCE]:
        size, last = size + length, following
        if size >= CHUNK_BYTES:
            break
    return b"".join(chunks.filter(number__lte=last).values_list("data", flat=True)), last


async def content(file: File) -> AsyncIterator[bytes]:
    """Ends short of the file's size if that is deleted meanwhile."""
    data, number = await file_thread.run(read_after, file.pk, 0)
    while data:
        yield data
        data, number = await file_thread.run(read_after, file.pk, number)


def download_headers(file: File) -> dict[str, str]:
    name = "".join(filter(str.isprintable, file.name))
    return {
        "content-type": CONTENT_TYPE,
        "content-length": str(file.size),
        "content-disposition": content_disposition_header(True, name) or "attachment",
    }


@deleting()
def delete(file_id: str) -> None:
    File.objects.filter(pk=file_id).update(expires_at=timezone.now())
    purge(File.objects.filter(pk=file_id))
    reuse_space(Chunk._meta.db_table)


def purge(files: QuerySet[File]) -> None:
    """Removes those that have expired, in short transactions: on SQLite admission waits for each."""
    expired = files.filter(expires_at__lte=timezone.now())
    for column in ("input_file_id", "output_file_id", "error_file_id"):
        expired = expired.exclude(pk__in=Batch.objects.filter(UNFINISHED).values(column))
    for file in list(expired):
        chunks = Chunk.objects.filter(file=file).order_by("-number")  # A download must not skip any.
        at_once = CHUNKS_AT_ONCE if file.purpose == File.Purpose.BATCH_OUTPUT else 16
        while keys := list(chunks.values_list("pk", flat=True)[:at_once]):
            Chunk.objects.filter(pk__in=keys).delete()
        file.delete()


def expire(**_: object) -> None:
    purge(File.objects.all())
    delete_in_batches(Batch.objects.filter(ended_at__lt=timezone.now() - KEPT_FOR))
