"""The members' page for batches."""

import json

import httpx
from playwright.sync_api import expect

from hosting.accounts.callers import Caller
from hosting.accounts.models import Membership, Team, User
from hosting.audit.models import Entry
from hosting.batches import files, lifecycle, results
from hosting.batches.lines import Line
from hosting.batches.models import Batch, File
from hosting.core.errors import ApiError
from tests.batches.support import jsonl
from tests.dashboard.browser import HURRY, SCRIPT, go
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
    assert as_member.post(f"/batches/{batch.pk}/cancel/").status_code == 302
    deleting = f"/batches/{file.pk}/delete/"
    assert [client.post(deleting).status_code for client in (as_admin, as_member)] == [404, 302]
    assert (Batch.objects.get().status, files.visible().count()) == ("cancelling", 0)


def test_uploading_watching_and_downloading(page, server):
    def upload(name, data):
        page.get_by_label("File of requests").set_input_files({"name": name, "mimeType": "", "buffer": data})
        page.get_by_role("button", name="Upload and start").click()
        return page.locator("tr[id^=batch_]", has_text=name)

    page.add_init_script(HURRY)
    page.goto("/account/")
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


def uploaded_by(user):
    file = files.begin(Caller(user), File.Purpose.BATCH, "private-name.jsonl")
    files.append(file, 1, jsonl([{}]))
    File.objects.update(is_whole=True)
    return file


def test_the_uploader_chooses_the_team_whose_managers_can_see_and_cancel_it(as_member, member, client):
    first, second, foreign = (Team.objects.create(name=name) for name in ("first", "second", "foreign"))
    manager = User.objects.create_user("grace")
    for team in (first, second):
        Membership.objects.create(team=team, user=member)
    place = Membership.objects.create(team=first, user=manager, is_manager=True)
    file = uploaded_by(member)
    for team in ("", foreign.pk, "x"):
        refused = as_member.post("/batches/start/", {"file": file.pk, "team": team}, follow=True)
        assert "Choose which of your teams pays" in refused.text
    started = as_member.post("/batches/start/", {"file": file.pk, "team": second.pk}, follow=True)
    assert "charged to second" in started.text
    batch = Batch.objects.get(team_id=second.pk)

    client.force_login(manager)
    assert batch.pk not in client.get("/batches/").text
    assert client.post(f"/batches/{batch.pk}/cancel/").status_code == 404
    Membership.objects.filter(pk=place.pk).update(team=second)
    seen = client.get("/batches/").text
    assert (batch.pk in seen, "private-name" in seen) == (True, False)
    client.post(f"/batches/{batch.pk}/cancel/")
    assert Batch.objects.get().status == "cancelling"
    assert Entry.objects.get(kind="batch", action="cancel").actor == "grace"


def test_a_batch_whose_every_line_failed_says_so_and_why(as_member, member):
    as_member.post("/batches/start/", {"file": uploaded_by(member).pk})
    (batch,) = lifecycle.claim_free("gateway", (), reaches_workers=True)
    attempt = results.Attempt(Line(1, "a", b"{}"))
    attempt.fail(ApiError(404, "model_not_found", "There is no such model."))
    results.save(batch, [attempt])
    lifecycle.end(batch, Batch.Status.COMPLETED)
    page = as_member.get("/batches/").text
    assert 'rs-bad">failed<' in page
    assert "Line 1: There is no such model." in page


def test_usage_tells_dashboard_batches_from_the_playground_and_a_deleted_key(as_member, key, record):
    for fields in ({"transport": "batch"}, {"transport": "websocket"}, {"key": key}):
        record(prompt_tokens=1, **fields)
    key.delete()
    page = as_member.get("/usage/?by=key").text
    assert all(f">{name}<" in page for name in ("Dashboard batches", "Playground", "A deleted key"))
