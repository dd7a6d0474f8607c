"""A backup's file, which is written and read a row at a time. It is these lines, in gzip:

    russet backup 1
    {"release": "0.1.0", "migrations": ["accounts.0001_initial", ...], ...}
    {"name": "accounts_user", "columns": ["id", ...], "last_id": 7}
    [1, ...]                  one line a row, and then the next table
    end

gzip's checksum finds damage, and the last line a backup that was given up. Later releases read this format,
so it is only added to.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any, TypeVar

import msgspec
from django.core.management import CommandError

RowValues = list[Any]
ShapeT = TypeVar("ShapeT")

_NAME = b"russet backup "
_START = _NAME + b"1\n"
_END = b"end\n"
_BLOCK_BYTES = 2**20


class Header(msgspec.Struct, frozen=True):
    release: str
    taken_at: datetime
    secret_key: str
    migrations: list[str]


class Table(msgspec.Struct, frozen=True):
    name: str
    columns: list[str]
    last_id: int | None  # The highest ever given out, if its ids are counted.


def write(file: IO[bytes], header: Header, content: Iterable[Table | RowValues]) -> None:
    # The fastest level, since the database keeps old versions of its rows for as long as this takes.
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as lines:
        lines.write(_START + msgspec.json.encode(header) + b"\n")
        for item in content:
            lines.write(msgspec.json.encode(item) + b"\n")
        lines.write(_END)


def read(file: IO[bytes]) -> tuple[Header, Iterator[tuple[Table, list[RowValues]]]]:
    """Checks the whole file first. Every table then comes at least once, with some of its rows each time."""
    _check(file)
    file.seek(0)
    lines = gzip.GzipFile(fileobj=file, mode="rb")
    lines.readline()
    return _decode(lines.readline(), Header), _batches(lines)


def damaged(reason: object) -> CommandError:
    return CommandError(
        f"The file is damaged or incomplete ({reason}). Copy it again, or use another backup."
    )


def _check(file: IO[bytes]) -> None:
    not_a_backup = CommandError("The file is not one that `russet backup` wrote, or its start is damaged.")
    start = tail = b""
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as lines:
            start = lines.read(len(_START))
            if not start.startswith(_NAME):
                raise not_a_backup
            while block := lines.read(_BLOCK_BYTES):
                tail = tail[-len(_END) :] + block
    except gzip.BadGzipFile as error:
        raise (damaged(error) if start else not_a_backup) from None
    except (EOFError, zlib.error) as error:
        raise damaged(error) from None
    if start != _START:
        raise CommandError("The backup is in the format of a newer release. Upgrade Russet first.")
    if not tail.endswith(b"\n" + _END):
        raise damaged("the backup was stopped before its end")


def _batches(lines: gzip.GzipFile) -> Iterator[tuple[Table, list[RowValues]]]:
    line = lines.readline()
    while line != _END:
        table = _decode(line, Table)
        rows: list[RowValues] = []
        size = 0
        while (line := lines.readline()).startswith(b"["):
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
