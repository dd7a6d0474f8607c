"""Fetches the uploads that a request names, and leaves in it only the files that a runner must read: PDFs.

A file is told by its content. A picture becomes a picture, and a text file becomes text.
"""

import codecs
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from hosting.accounts.callers import Caller
from hosting.core.errors import ApiError
from hosting.gateway.dialect import ValidRequest
from inference import documents, pictures
from inference.documents import MAX_BYTES, MAX_DOCUMENTS, MAX_TOTAL_BYTES, BadDocument
from inference.jobs import Chat, Document, Picture
from inference.pictures import Part
from inference.problems import JobError

_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_PDF_HEADER_WITHIN = 1024  # Readers let some bytes stand before it.


class Uploads:
    """The app that keeps files lies above this one, and puts its reader here as it starts."""

    # Gives a file's name, size, and a call that gives its data. Raises ApiError if it is not the caller's.
    open: Callable[[str, Caller], tuple[str, int, Callable[[], bytes]]]


def gather_documents(request: ValidRequest, caller: Caller) -> ValidRequest:
    count = total = 0

    def read(document: Document) -> Sequence[Part]:
        nonlocal count, total
        if document.fault:
            raise BadDocument(document.fault)
        if (count := count + 1) > MAX_DOCUMENTS:
            raise BadDocument(f"A request may hold {MAX_DOCUMENTS} files. Send fewer.")
        fetch: Callable[[], bytes] | None = None
        name, size = document.name, len(document.data)
        if document.file_id:
            try:
                name, size, fetch = Uploads.open(document.file_id, caller)
            except ApiError as error:
                if document in documents.being_sent(request.input):
                    error.param = document.param
                    raise
                raise BadDocument(
                    "No upload of yours has its id. It may have expired: upload it again."
                ) from None
        if size > MAX_BYTES:
            raise BadDocument(f"It has {size:,} bytes, and the limit is {MAX_BYTES // 2**20} MiB. Split it.")
        if total + size > MAX_TOTAL_BYTES:
            raise BadDocument(
                f"A request's files may have {MAX_TOTAL_BYTES // 2**20} MiB in all. Send fewer."
            )
        total += size
        if fetch:
            document = msgspec.structs.replace(document, name=document.name or name, data=fetch(), file_id="")
        return _by_content(document)

    gathered = _replace_each(request, read)
    return replace(gathered, upload_bytes=total) if total else gathered


def without_documents(request: ValidRequest) -> ValidRequest:
    """For an outside model. A service may drop a PDF without a word, and answer as if it had read it."""

    def read(_: Document) -> Sequence[Part]:
        raise BadDocument(
            f"The model {request.model!r} is served by an outside service, and PDFs are read only for local "
            "models. Name one of those, or send the PDF's text."
        )

    return _replace_each(request, read)


def _replace_each(request: ValidRequest, read: Callable[[Document], Sequence[Part]]) -> ValidRequest:
    if not isinstance(chat := request.input, Chat) or not documents.documents_of(chat):
        return request
    try:
        chat, notes = documents.replace_each(chat, read)
    except JobError as error:
        raise ApiError.from_problem(error.problem) from None
    return replace(request, input=chat, notes=(*request.notes, *notes))


def _by_content(document: Document) -> Sequence[Part]:
    data = document.data
    if not data:
        raise BadDocument("It is empty. Send the whole file.")
    if _PICTURE.match(data):
        if len(data) > pictures.MAX_BYTES:
            raise BadDocument(f"A picture may have {pictures.MAX_BYTES // 2**20} MiB. Scale it down.")
        return [Picture(document.param, data, is_fixed=document.is_fixed)]
    # A web page that was saved under a PDF's name is not what its sender takes it for.
    if document.claims_pdf or document.name.lower().endswith(".pdf") or _is_pdf(data):
        return [document]
    with suppress(UnicodeError):
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if "\0" not in (text := data.decode("utf-16" if is_wide else "utf-8-sig")):
            label = documents.label(document)
            return [f"[Start of the {label}]", text.replace("\r\n", "\n"), f"[End of the {label}]"]
    raise BadDocument("It is no PDF, picture or text in UTF-8. Export it as one of those.")


def _is_pdf(data: bytes) -> bool:
    """A text that only speaks of PDFs lacks the trailer."""
    start = data.find(b"%PDF-", 0, _PDF_HEADER_WITHIN)
    return start == 0 or (start > 0 and b"%%EOF" in data[-_PDF_HEADER_WITHIN:])
