"""A backup's file, which is written and read a row at a time. It is these lines, in gzip:

    russet backup 2
    {"release": "0.1.0", "migrations": ["accounts.0001_initial", ...], ...}
    {"name": "accounts_user", "columns": ["id", ...], "last_id": 7}
    [1, ...]                  one line a row, and then the next table
    end

gzip's checksum finds damage, and the last line a backup that was given up. Later releases read this format,
so it is only added to. Format 1 differs in that its header has the secret key, which is not read.

Browsers and archive tools unpack gzip unasked, so the bare lines are read too.
"""

import gzip
import zlib
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any, TypeVar

import msgspec
from django.core.management import CommandError

RowValues = list[Any]
ShapeT = TypeVar("ShapeT")

_NAME = b"russet backup "
_START = _NAME + b"2"
_KNOWN_STARTS = (_NAME + b"1", _START)
_GZIP_START = b"\x1f\x8b"
_END = b"end"
_BLOCK_BYTES = 2**20


class Header(msgspec.Struct, frozen=True):
    release: str
    taken_at: datetime
    migrations: list[str]


class Table(msgspec.Struct, frozen=True):
    name: str
    columns: list[str]
    last_id: int | None  # The highest ever given out, if its ids are counted.


def write(file: IO[bytes], header: Header, content: Iterable[Table | RowValues]) -> None:
    # The fastest level, since the database keeps old versions of its rows for as long as this takes.
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as lines:
        lines.write(_START + b"\n" + msgspec.json.encode(header) + b"\n")
        for item in content:
            lines.write(msgspec.json.encode(item) + b"\n")
        lines.write(_END + b"\n")


def read(file: IO[bytes]) -> tuple[Header, Iterator[tuple[Table, list[RowValues]]]]:
    """Checks the whole file first. Every table then comes at least once, with some of its rows each time."""
    _check(file)
    lines = _lines(file)
    next(lines)
    return _decode(next(lines), Header), _batches(lines)


def damaged(reason: object) -> CommandError:
    return CommandError(
        f"The file is damaged or incomplete ({reason}). Copy it again, or use another backup."
    )


def _unpacked(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    file.seek(0)
    is_packed = file.read(len(_GZIP_START)) == _GZIP_START
    file.seek(0)
    return gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Without what an editor may have added to an unpacked file: a byte-order mark, CRs and blank lines."""
    return filter(None, (line.removeprefix(BOM_UTF8).strip() for line in _unpacked(file)))


def _check(file: IO[bytes]) -> None:
    not_a_backup = CommandError("The file is not one that `russet backup` wrote, or its start is damaged.")
    start = b""
    try:
        # Bounded, since another kind of file may be one enormous line.
        start = _unpacked(file).readline(100).removeprefix(BOM_UTF8).strip()
        if not start.startswith(_NAME):
            raise not_a_backup
        [last] = deque(_lines(file), maxlen=1)
    except gzip.BadGzipFile as error:
        raise (damaged(error) if start else not_a_backup) from None
    except (EOFError, zlib.error) as error:
        raise damaged(error) from None
    if start not in _KNOWN_STARTS:
        raise CommandError("The backup is in the format of a newer release. Upgrade Russet first.")
    if last != _END:
        raise damaged("it stops before its end")


def _batches(lines: Iterator[bytes]) -> Iterator[tuple[Table, list[RowValues]]]:
    line = next(lines)
    while line != _END:
        table = _decode(line, Table)
        rows: list[RowValues] = []
        size = 0
        while (line := next(lines)).startswith(b"["):
            rows.append(_decode(line, RowValues))
            if (size := size + len(line)) >= _BLOCK_BYTES:
                yield table, rows
                rows, size = [], 0
        yield table, rows


def _decode(line: bytes, shape: type[ShapeT]) -> ShapeT:
    try:
        return msgspec.json.decode(line, type=shape)
    except msgspec.DecodeError as error:
        raise damaged(error) from None
