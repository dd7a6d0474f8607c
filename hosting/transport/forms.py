"""Parses a multipart form that holds one file, from pieces of any size."""

from typing import Annotated

from msgspec import Meta
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hosting.core.errors import invalid

MAX_FIELD_BYTES = 16 * 1024  # Of all that a form holds besides its file.

Content = Annotated[str, Meta(extra_json_schema={"format": "binary"})]  # A file, as OpenAPI describes one.


class Form:
    """`usage` tells a client what the route takes. The caller may empty `unread` between two writes."""

    def __init__(self, content_type: str, usage: str) -> None:
        kind, options = parse_options_header(content_type)
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise invalid("file", usage)
        self.fields: list[tuple[str, str]] = []
        self.filename: str | None = None
        self.size = 0
        self.unread = bytearray()  # Of the file.
        self._usage = usage
        self._boundary = options[b"boundary"]
        self._header, self._value = b"", b""
        self._part = ""
        self._field_bytes = 0
        self._has_ended = False
        self._parser: MultipartParser | None = None

    def write(self, piece: bytes) -> None:
        try:
            self._parser = self._parser or MultipartParser(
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
            self._parser.write(piece)
        except FormParserError:
            raise invalid("file", f"The form is malformed. {self._usage}") from None

    def close(self) -> None:
        self._parser = None  # It refers back to this form, whose file would then wait for the collector.
        if not self._has_ended or self.filename is None:
            raise invalid("file", f"The form holds no whole file. {self._usage}")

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
                raise invalid("file", self._usage)
            self.filename = options[b"filename"].decode(errors="replace")

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._part == "file":
            self.size += end - start
            self.unread += memoryview(data)[start:end]
        else:
            self._count(end - start)
            self._value += data[start:end]

    def _end_part(self) -> None:
        if self._part != "file":
            self.fields.append((self._part, self._value.decode(errors="replace")))

    def _end(self) -> None:
        self._has_ended = True

    def _count(self, size: int) -> None:
        self._field_bytes += size
        if self._field_bytes > MAX_FIELD_BYTES:
            raise invalid("file", f"The form's other fields pass {MAX_FIELD_BYTES} bytes. {self._usage}")
