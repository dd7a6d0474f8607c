"""Reads an input file a few lines at a time, and checks that each can be told from the others.

Only that is judged here, and before anything runs: without it no result could be matched to its request. What
a line asks for is judged when its turn comes, and fails alone.
"""

import io
import json
from collections.abc import Container
from typing import Any, NamedTuple

from hosting.batches import files
from hosting.batches.shapes import LineError
from hosting.core.errors import quoted
from hosting.transport.bodies import has_too_many_values
from hosting.transport.bounds import MAX_BODY_BYTES, MAX_VALUES

MAX_REQUESTS = 50_000
MAX_LINES = 10 * MAX_REQUESTS  # With the blank ones.
MAX_ID_LENGTH = 512
MAX_ERRORS = 100
_EXAMPLE = '{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {...}}'


class Line(NamedTuple):
    number: int  # As an editor counts, from 1.
    custom_id: str | int
    data: bytes


class BadLine(Exception):
    def __init__(self, number: int, code: str, fault: str, param: str | None = None) -> None:
        self.error = LineError(code, f"Line {number} {fault}", number, param)


class BadFile(BadLine):
    """There is no sense in reading on."""


class _Stored(io.RawIOBase):
    def __init__(self, file_id: str) -> None:
        self._file_id = file_id
        self._number = 0
        self._piece = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._piece.readinto(buffer):
            return size
        data, self._number = files.read_after(self._file_id, self._number)
        self._piece = io.BytesIO(data)
        return self._piece.readinto(buffer)


class LineReader:
    """Used on a database thread. After a database error it has lost its place."""

    def __init__(self, file_id: str) -> None:
        self._text = io.TextIOWrapper(io.BufferedReader(_Stored(file_id)), "utf-8", "surrogateescape")
        self._number = 0
        self.bytes_read = 0
        self.has_ended = False

    def next(self) -> Line | None:
        """None for a blank line, and at the end."""
        text = self._text.readline(MAX_BODY_BYTES + 1)
        self.has_ended = not text
        self.bytes_read += len(text)
        self._number += 1
        if self._number > MAX_LINES:
            raise BadFile(self._number, "too_many_lines", "is more than a file may have. Remove blank lines.")
        if len(text) > MAX_BODY_BYTES:
            fault = f"is longer than {MAX_BODY_BYTES // 2**20} MiB. Shorten it, or raise RUSSET_MAX_BODY_MB."
            raise BadFile(self._number, "request_too_large", fault)
        text = text.removeprefix("\ufeff").strip()  # Files that were joined have a mark on any line.
        return _parse(self._number, text) if text else None

    def take(self, skipping: Container[int]) -> list[Line]:
        """The lines in the next chunk or so of a file that has passed its check."""
        lines, enough = [], self.bytes_read + files.CHUNK_BYTES
        while self.bytes_read < enough and not self.has_ended:
            if (line := self.next()) and line.number not in skipping:
                lines.append(line)
        return lines


class Check:
    def __init__(self, file_id: str) -> None:
        self.errors: list[LineError] = []
        self._reader = LineReader(file_id)
        self._numbers: dict[str, int] = {}  # By custom_id.

    @property
    def total(self) -> int:
        return len(self._numbers)

    def advance(self) -> bool:
        """Checks a chunk or so, and says whether there is more."""
        enough = self._reader.bytes_read + files.CHUNK_BYTES
        while not self._reader.has_ended and len(self.errors) < MAX_ERRORS:
            if self._reader.bytes_read >= enough:
                return True
            try:
                if line := self._reader.next():
                    self._add(line)
            except BadLine as bad:
                self.errors.append(bad.error)
                if isinstance(bad, BadFile):
                    break
        if not (self.errors or self.total):
            self.errors.append(LineError("empty_file", f"The file is blank. Write lines such as {_EXAMPLE}."))
        return False

    def _add(self, line: Line) -> None:
        first = self._numbers.setdefault(str(line.custom_id), line.number)
        if first != line.number:
            fault = (
                f"repeats the `custom_id` of line {first}, {quoted(str(line.custom_id))}. Give it its own."
            )
            raise BadLine(line.number, "duplicate_custom_id", fault, "custom_id")
        if self.total > MAX_REQUESTS:
            fault = f"is past the {MAX_REQUESTS} requests that a batch may have. Split the file."
            raise BadFile(line.number, "too_many_requests", fault)


def _parse(number: int, text: str) -> Line:
    if has_too_many_values(text):
        raise BadLine(number, "request_too_large", f"holds more than {MAX_VALUES} JSON values. Shorten it.")
    try:
        data, request = text.encode(), json.loads(text)
    except UnicodeError:
        raise BadFile(number, "invalid_encoding", "is not UTF-8. Save the file in that encoding.") from None
    except json.JSONDecodeError as error:
        raise _no_object(number, f"{error.msg}: column {error.colno}") from None
    except (RecursionError, ValueError):
        raise _no_object(number, "it nests too deep, or a number is too long") from None
    if not isinstance(request, dict):
        raise _no_object(number, f"it begins with {quoted(text[0])}")
    custom_id = request.get("custom_id")
    if not (isinstance(custom_id, str | int) and 0 < len(str(custom_id)) <= MAX_ID_LENGTH):
        fault = f"needs a `custom_id`: text of 1 to {MAX_ID_LENGTH} characters, by which to name its result."
        raise BadLine(number, "invalid_custom_id", fault, "custom_id")
    return Line(number, custom_id, data)


def _no_object(number: int, why: str) -> BadLine:
    fault = f"is not a JSON object ({why}). Write each request on one line, such as {_EXAMPLE}."
    return BadLine(number, "invalid_json_line", fault)
