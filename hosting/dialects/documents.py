"""Reads a file from each API's part. Admission fetches an upload, and a runner reads a PDF.

A fault is kept, not raised: whether it refuses the request depends on the turn (inference/documents.py).
"""

import base64
from typing import Annotated, Any

from msgspec import Meta, Struct

from inference.jobs import Document

NAME_LENGTH = 255
_NOT_DATA = "Russet fetches no URL. Send the file's data in base64, or upload it and send its `file_id`."

FileData = Annotated[str, Meta(description="A PDF or a text file, in base64 or as a `data:` URL.")]
FileId = Annotated[str, Meta(description="Of a file that you have uploaded to `/v1/files`.")]


class FilePart(Struct, omit_defaults=True):
    file_data: FileData | None = None
    file_id: FileId | None = None
    filename: str | None = None


class SourcedPart(Struct, omit_defaults=True, kw_only=True):
    """What Anthropic's `search_result` and `document` hold. Frameworks pass them on to any API."""

    title: Any = None
    context: Any = None
    source: Any = None
    content: Any = None


def from_fields(
    data: str | None, file_id: str | None, name: str | None, at: str, media_type: str = ""
) -> Document:
    """Takes either alphabet, with or without line breaks and padding."""
    name, data = (name or "")[:NAME_LENGTH], (data or "").strip()
    if file_id and not data:
        return Document(at, name, file_id=file_id.strip())
    header, _, encoded = data.rpartition(",")
    if not data or "://" in data[:16]:
        return Document(at, name, fault=_NOT_DATA)
    try:
        if header and not header.rstrip().lower().endswith("base64"):
            raise ValueError(header)
        claims_pdf = "/pdf" in (header + media_type).lower()
        return Document(at, name, base64.urlsafe_b64decode(encoded + "=="), claims_pdf=claims_pdf)
    except ValueError:
        return Document(at, name, fault="Its data is not base64. Encode the whole file.")


def from_source(source: str | dict[str, Any] | None, name: str | None, at: str) -> Document:
    match source:
        case {"type": "base64", "data": str(data), **rest} | {"type": "url", "url": str(data), **rest}:
            return from_fields(data, None, name, at, str(rest.get("media_type")))
        case {"type": "file", "file_id": str(file_id)}:
            return from_fields(None, file_id, name, at)
    return from_fields(None, None, name, at)
