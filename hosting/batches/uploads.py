"""Takes a multipart form off the wire, and passes its file to the database a chunk at a time."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta

from hosting.accounts.callers import Caller
from hosting.batches import files
from hosting.batches.files import CHUNK_BYTES, MAX_FILE_BYTES, file_thread
from hosting.batches.models import File
from hosting.batches.shapes import ExpiresAfter, FileForm
from hosting.core.errors import DATABASE_AWAY, ApiError, invalid, quoted
from hosting.records.models import storable
from hosting.transport.bodies import validate
from hosting.transport.forms import Form
from hosting.transport.request_body import BodyBound

PURPOSES = [each for each in File.Purpose.values if each != File.Purpose.BATCH_OUTPUT]
_HINT = f"A file may have {MAX_FILE_BYTES // 2**20} MiB. Split it."
UPLOAD_BOUND = BodyBound(MAX_FILE_BYTES + 2**20, _HINT, streamed=True)
_NO_FORM = "Send a multipart form with one `file` and its `purpose`: curl -F purpose=batch -F file=@in.jsonl"


async def receive_file(
    caller: Caller, content_type: str, body: AsyncIterator[bytes], purpose: str | None = None
) -> File:
    """The file, once it is whole. Nothing is left of one that is refused or cut short.

    `purpose` is for a form that states none.
    """
    form = Form(content_type, _NO_FORM)
    file = await file_thread.run(files.begin, caller, File.Purpose.BATCH)
    try:
        number = 0
        async for chunk in _chunks(form, body):
            await file_thread.run(files.append, file, number := number + 1, chunk)
        return await file_thread.run(_complete, file, form, purpose)
    except Exception:
        with contextlib.suppress(*DATABASE_AWAY):  # It expires by itself.
            await file_thread.run(files.delete, file.pk)
        raise


def kept_for(wanted: ExpiresAfter | None) -> timedelta:
    return min(timedelta(seconds=wanted.seconds), files.KEPT_FOR) if wanted else files.KEPT_FOR


def _complete(file: File, form: Form, purpose: str | None) -> File:
    stated = ({"purpose": purpose} if purpose else {}) | dict(form.fields)
    expiry = {name: stated.get(f"expires_after[{name}]") for name in ("anchor", "seconds")}
    given = stated | {"file": "", "expires_after": expiry if any(expiry.values()) else None}
    fields = validate(given, FileForm, strict=False)
    file.purpose = fields.purpose.strip().lower()
    if file.purpose not in PURPOSES:
        raise invalid("purpose", f"`purpose` is {quoted(fields.purpose)}. Use one of {', '.join(PURPOSES)}.")
    if not form.size:
        raise invalid("file", "`file` is empty. Send one that holds something.")
    file.name, file.size, file.is_whole = storable(form.filename or "")[:255], form.size, True
    file.expires_at = file.created_at + kept_for(fields.expires_after)
    file.save(force_update=True)
    return file


async def _chunks(form: Form, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for piece in body:
        form.write(piece)
        if form.size > MAX_FILE_BYTES:
            raise ApiError(413, "request_too_large", _HINT, "file")
        while len(form.unread) >= CHUNK_BYTES:
            yield bytes(form.unread[:CHUNK_BYTES])
            del form.unread[:CHUNK_BYTES]
    form.close()
    if form.unread:
        yield bytes(form.unread)
