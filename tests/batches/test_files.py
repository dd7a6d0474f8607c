import random
import socket

import openai
import pytest

from tests.api.servers import both_servers
from tests.batches.support import CHAT, upload
from tests.support.asking import bearer
from tests.support.deployment import LONG_AGO
from tests.support.waiting import eventually


@both_servers
def test_a_file_comes_back_as_it_went_until_it_is_deleted(site):
    client, data = site.client(site.new_key()), random.Random(1).randbytes(700_000) + b"\r\n--"
    file = upload(client, data, "større <b>.jsonl")
    assert (file.object, file.bytes, file.filename) == ("file", len(data), "større <b>.jsonl")
    assert file.expires_at - file.created_at == 30 * 24 * 3600
    assert client.files.wait_for_processing(file.id) == file
    assert client.files.content(file.id).content == data
    assert client.files.delete(file.id).deleted
    assert list(client.files.list()) == []
    assert site.sql("SELECT number FROM batches_chunk WHERE file_id = ?", file.id) == []


def test_files_are_private(site):
    file, stranger = upload(site.client(), b"{}"), site.client(site.new_key())
    for act in (stranger.files.retrieve, stranger.files.content, stranger.files.delete):
        with pytest.raises(openai.NotFoundError):
            act(file.id)
    with pytest.raises(openai.NotFoundError):
        stranger.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    assert list(stranger.files.list()) == []
    token = site.http.post("tokens", json={"subject": "visitor"}).json()["token"]
    assert site.http.get(f"files/{file.id}", headers=bearer(token)).status_code == 403


def test_pages_go_on_while_their_files_are_deleted(site):
    client = site.client(site.new_key())
    ids = [upload(client, b"{}").id for _ in range(5)]
    assert [file.id for file in client.files.list(limit=2, order="asc")] == ids
    assert list(client.files.list(purpose="batch_output")) == []
    assert [client.files.delete(file.id).id for file in client.files.list(limit=2)] == ids[::-1]


def test_a_file_expires_when_it_was_told_to(site):
    client = site.client()
    file = upload(client, b"{}", expires_after={"anchor": "created_at", "seconds": 3600})
    assert file.expires_at - file.created_at == 3600
    site.sql("UPDATE batches_file SET expires_at = ? WHERE id = ?", LONG_AGO, file.id)
    with pytest.raises(openai.NotFoundError, match="30 days"):
        client.files.content(file.id)


FILE = {"file": ("a.jsonl", b"{}")}
FORM = {"content-type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("sent", "param"),
    [
        ({"files": FILE}, "purpose"),
        ({"files": FILE, "data": {"purpose": "fine-tune"}}, "purpose"),
        (
            {"files": FILE, "data": {"purpose": "batch", "expires_after[seconds]": "5"}},
            "expires_after.seconds",
        ),
        ({"files": FILE, "data": {"purpose": "x" * 20_000}}, "file"),
        ({"files": {"file": ("a", b"")}, "data": {"purpose": "batch"}}, "file"),
        ({"files": {"other": ("a", b"{}")}, "data": {"purpose": "batch"}}, "file"),
        ({"files": [*FILE.items()] * 2, "data": {"purpose": "batch"}}, "file"),
        ({"json": {"purpose": "batch"}}, "file"),
        ({"content": b"no form", "headers": FORM}, "file"),
        (
            {"content": b"--x\r\nContent-Disposition: a; name=file; filename=a\r\n\r\n{", "headers": FORM},
            "file",
        ),
    ],
)
def test_a_bad_upload_is_named_and_leaves_nothing(site, sent, param):
    before = site.sql("SELECT COUNT(*) FROM batches_file")
    response = site.http.post("files", **sent)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert site.sql("SELECT COUNT(*) FROM batches_file") == before


def begin_upload(site, length):
    connection = socket.create_connection(("127.0.0.1", site.gateway.port), timeout=60)
    headers = FORM | bearer(site.key) | {"host": "127.0.0.1", "content-length": length}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection.sendall(f"POST /v1/files HTTP/1.1\r\n{head}\r\n".encode())
    return connection


def test_too_large_a_file_is_refused_before_it_is_sent(site):
    with begin_upload(site, 300 * 2**20) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_upload_is_stored_as_it_comes_and_dropped_if_it_breaks_off(site):
    partial = "SELECT id FROM batches_file WHERE NOT is_whole AND purpose = 'batch' AND size > 0"
    with begin_upload(site, 2**21) as connection:
        connection.sendall(b"--x\r\nContent-Disposition: a; name=file; filename=a\r\n\r\n" + b"a" * 2**20)
        (row,) = eventually(lambda: site.sql(partial))
        assert site.http.get(f"files/{row['id']}").status_code == 404
    eventually(lambda: not site.sql(partial))


def test_the_quota_holds_until_something_is_deleted(site):
    client = site.client(site.new_key())
    large = upload(client, b"{}")
    site.sql("UPDATE batches_file SET size = ? WHERE id = ?", 4096 * 2**20, large.id)
    with pytest.raises(openai.APIStatusError, match="RUSSET_FILE_QUOTA_MB"):
        upload(client, b"{}")
    client.files.delete(large.id)
    assert upload(client, b"{}").bytes == 2
