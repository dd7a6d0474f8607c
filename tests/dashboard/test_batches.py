"""The members' page for batches."""

import json

import httpx
from playwright.sync_api import expect

from hosting.accounts.callers import Caller
from hosting.batches import files
from hosting.batches.models import Batch, File
from tests.batches.support import jsonl
from tests.dashboard.browser import SCRIPT, go
from tests.support.deployment import LOOPBACK


def test_a_member_reaches_only_their_own(as_member, as_admin, member):
    file = files.begin(Caller(member), File.Purpose.BATCH, "mine.jsonl")
    files.append(file, 1, b"\n" + jsonl([{}], "/v1/embeddings"))
    File.objects.update(is_whole=True)
    assert "No file has the id" in as_admin.post("/batches/start/", {"file": file.pk}, follow=True).text
    assert "mine.jsonl" in as_member.post("/batches/start/", {"file": file.pk}, follow=True).text
    batch = Batch.objects.get(endpoint="/v1/embeddings")
    assert "mine.jsonl" not in as_admin.get("/batches/").text
    assert as_admin.get(f"/batches/files/{file.pk}/").status_code == 404
    for button in (f"/batches/{batch.pk}/cancel/", f"/batches/{file.pk}/delete/"):
        assert [client.post(button).status_code for client in (as_admin, as_member)] == [404, 302]
    assert (Batch.objects.get().status, files.visible().count()) == ("cancelling", 0)


def test_uploading_watching_and_downloading(page, server):
    def upload(name, data):
        page.get_by_label("File of requests").set_input_files({"name": name, "mimeType": "", "buffer": data})
        page.get_by_role("button", name="Upload and start").click()
        return page.locator("tr[id^=batch_]", has_text=name)

    go(page, "Batches")
    upload("empty.jsonl", b"")
    expect(page.get_by_role("alert")).to_contain_text("is empty")
    expect(upload(SCRIPT, SCRIPT.encode())).to_contain_text("Line 1 is not a JSON object")

    # Larger than any form may be.
    body = {"messages": [{"role": "user", "content": "script:short"}], "unused": "x" * 900_000}
    row = upload("night.jsonl", jsonl([body | {"model": model} for model in ["scripted"] * 3 + ["absent"]]))
    expect(row).to_contain_text("3 of 4 answered, 1 not")
    with page.expect_download() as download:
        row.get_by_role("link", name="Results").click()
    answers = [json.loads(line) for line in download.value.path().read_text().splitlines()]
    said = [each["response"]["body"]["choices"][0]["message"]["content"] for each in answers]
    assert said == ["The ferry leaves at nine."] * 3
    assert page.evaluate("window.ran") is None

    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    form = {"data": {"purpose": "batch"}, "files": {"file": ("a", b"{}")}, **LOOPBACK}
    for origin, jar, status in (("http://127.0.0.1:1", cookies, 403), (server.url, {}, 401)):
        sent = httpx.post(f"{server.url}/batches/upload", headers={"origin": origin}, cookies=jar, **form)
        assert sent.status_code == status
