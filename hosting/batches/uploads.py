"""Takes a multipart form off the wire, and passes its file to the database a chunk at a time."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hosting.accounts.callers import Caller
from hosting.batches import files
from hosting.batches.files import CHUNK_BYTES, MAX_FILE_BYTES, file_thread
from hosting.batches.models import File
from hosting.batches.shapes import ExpiresAfter, FileForm
from hosting.core.errors import DATABASE_AWAY, ApiError, invalid, quoted
from hosting.records.models import storable
from hosting.transport.bodies import validate
from hosting.transport.request_body import BodyBound

MAX_FIELD_BYTES = 16 * 1024  # Of all that a form holds besides its file.
_HINT = f"A file may have {MAX_FILE_BYTES // 2**20} MiB. Split it into several batches."
UPLOAD_BOUND = BodyBound(MAX_FILE_BYTES + 2**20, _HINT, streamed=True)
_NO_FORM = "Send a multipart form with one `file` and its `purpose`: curl -F purpose=batch -F file=@in.jsonl"


async def receive_file(caller: Caller, content_type: str, body: AsyncIterator[bytes]) -> File:
    """The file, once it is whole. Nothing is left of one that is refused or cut short."""
    form = _Form(content_type)
    file = await file_thread.run(files.begin, caller, File.Purpose.BATCH)
    try:
        number = 0
        async for chunk in form.chunks(body):
            await file_thread.run(files.append, file, number := number + 1, chunk)
        return await file_thread.run(_complete, file, form)
    except Exception:
        with contextlib.suppress(*DATABASE_AWAY):  # It expires by itself.
            await file_thread.run(files.delete, file.pk)
        raise


def kept_for(wanted: ExpiresAfter | None) -> timedelta:
    return min(timedelta(seconds=wanted.seconds), files.KEPT_FOR) if wanted else files.KEPT_FOR


def _complete(file: File, form: "_Form") -> File:
    expiry = {name: form.fields.get(f"expires_after[{name}]") for name in ("anchor", "seconds")}
    given = form.fields | {"file": "", "expires_after": expiry if any(expiry.values()) else None}
    fields = validate(given, FileForm, strict=False)
    if fields.purpose.strip().lower() != File.Purpose.BATCH:
        raise invalid("purpose", f"`purpose` is {quoted(fields.purpose)}. Files serve only for `batch` here.")
    if not form.size:
        raise invalid("file", "`file` is empty. Write one request a line into it.")
    file.name, file.size, file.is_whole = storable(form.filename or "")[:255], form.size, True
    file.expires_at = file.created_at + kept_for(fields.expires_after)
    file.save(force_update=True)
    return file


class _Form:
    def __init__(self, content_type: str) -> None:
        kind, options = parse_options_header(content_type)
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise invalid("file", _NO_FORM)
        self.fields: dict[str, str] = {}
        self.filename: str | None = None
        self.size = 0
        self._boundary = options[b"boundary"]
        self._unstored = bytearray()
        self._header, self._value = b"", b""
        self._part = ""
        self._field_bytes = 0
        self._has_ended = False

    async def chunks(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            parser = MultipartParser(
                self._boundary,
                {
                    "on_part_begin": self._begin_part,
                    "on_header_field": self._add_to_header,
                    "on_header_value": self._add_to_header,
                    "on_header_end": self._end_header,
                    "on_part_data": self._add_data,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
            async for piece in body:
                parser.write(piece)
                while len(self._unstored) >= CHUNK_BYTES:
                    yield bytes(self._unstored[:CHUNK_BYTES])
                    del self._unstored[:CHUNK_BYTES]
        except FormParserError:
            raise invalid("file", f"The form is malformed. {_NO_FORM}") from None
        if not self._has_ended or self.filename is None:
            raise invalid("file", f"The form holds no whole file. {_NO_FORM}")
        if self._unstored:
            yield bytes(self._unstored)

    def _begin_part(self) -> None:
        self._count(len(self._boundary))
        self._part, self._value = "", b""

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._count(end - start)
        self._header += data[start:end]

    def _end_header(self) -> None:
        header, self._header = self._header, b""
        if not header.lower().startswith(b"content-disposition"):
            return
        options = parse_options_header(header)[1]
        self._part = options.get(b"name", b"").decode(errors="replace")
        if self._part == "file":
            if self.filename is not None or b"filename" not in options:
                raise invalid("file", _NO_FORM)
            self.filename = options[b"filename"].decode(errors="replace")

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._part != "file":
            self._count(end - start)
            self._value += data[start:end]
            return
        self.size += end - start
        if self.size > MAX_FILE_BYTES:
            raise ApiError(413, "request_too_large", _HINT, "file")
        self._unstored += data[start:end]

    def _end_part(self) -> None:
        self.fields[self._part] = self._value.decode(errors="replace")

    def _end(self) -> None:
        self._has_ended = True

    def _count(self, size: int) -> None:
        self._field_bytes += size
        if self._field_bytes > MAX_FIELD_BYTES:
            raise invalid("file", f"The form's other fields pass {MAX_FIELD_BYTES} bytes. {_NO_FORM}")
