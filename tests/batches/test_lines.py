"""Input files as people save them, and as they get them wrong."""

import json

import pytest

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.batches import files, lines
from hosting.batches.models import File
from tests.batches.support import line

BODY = {"input": "Smørrebrød\u2028🍎"}
A, B = (json.dumps(json.loads(line(name, BODY)), ensure_ascii=False) for name in "ab")


@pytest.fixture
def stored(db):
    def stored(data, chunk_bytes=7):
        file = files.begin(Caller(User.objects.get_or_create(username="ada")[0]), File.Purpose.BATCH)
        for number, start in enumerate(range(0, len(data), chunk_bytes), 1):
            files.append(file, number, data[start : start + chunk_bytes])
        return file.pk

    return stored


def faults(file_id):
    check = lines.Check(file_id)
    while check.advance():
        pass
    return [(error.line, error.code) for error in check.errors]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (f"{A}\n{B}", [1, 2]),
        (f"\ufeff{A}\r\n\r\n \t\r\n{B}\r\n\r\n", [1, 4]),
        (f"\ufeff\n{A}\r\ufeff{B}\r", [2, 3]),
    ],
    ids=["plain", "windows", "joined"],
)
def test_lines_are_the_same_however_they_are_saved(stored, monkeypatch, text, numbers):
    monkeypatch.setattr(files, "CHUNKS_AT_ONCE", 1)
    file_id = stored(text.encode())
    assert faults(file_id) == []
    found = [
        (each.number, each.custom_id, json.loads(each.data)["body"])
        for each in lines.LineReader(file_id).take(())
    ]
    assert found == [(numbers[0], "a", BODY), (numbers[1], "b", BODY)]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (f"{A}\n{B}".encode("utf-16"), [(1, "invalid_encoding")]),
        (f"{line('a', {})}\n{B}".encode("cp1252", "ignore"), [(2, "invalid_encoding")]),
        (f"[{A}]\n{A}{B}\n{A[:-1]}".encode(), [(n, "invalid_json_line") for n in (1, 2, 3)]),
        (b'{"body": {}}\n{"custom_id": ""}', [(1, "invalid_custom_id"), (2, "invalid_custom_id")]),
        (b'{"custom_id": 1}\n{"custom_id": "1"}', [(2, "duplicate_custom_id")]),
        (b'{"body": ' + b"[" * 100_000, [(1, "invalid_json_line")]),
        (b"\n \n", [(None, "empty_file")]),
        (b"x\n" * 500, [(n, "invalid_json_line") for n in range(1, 101)]),
    ],
    ids=["utf-16", "cp1252", "no-object", "no-id", "same-id", "deep", "blank", "many"],
)
def test_faults_are_named_by_their_lines(stored, data, expected):
    assert faults(stored(data, files.CHUNK_BYTES)) == expected


def test_a_file_may_have_50000_requests(stored):
    data = b"".join(b'{"custom_id": "%d"}\n' % n for n in range(50_001))
    assert faults(stored(data, files.CHUNK_BYTES)) == [(50_001, "too_many_requests")]


def test_a_line_is_bounded_as_a_body_is(stored, monkeypatch):
    monkeypatch.setattr(lines, "MAX_BODY_BYTES", 100)
    assert faults(stored(f"{line('a', {})}\n{'x' * 300}".encode())) == [(2, "request_too_large")]
