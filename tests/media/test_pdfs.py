"""Files in messages as clients send them: in each API, inline and by id."""

from base64 import b64encode

import anthropic
import pytest

from tests.media.pdfs import LOCK, SCAN, pdf, png, text
from tests.support.deployment import LOOPBACK

REPORT = pdf(text("Sales rose by a third."), text("Costs fell."))
LOCKED = pdf(text("Secret"), trailer=LOCK)
APIS = ("chat/completions", "responses", "messages")
LATER = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]


@pytest.fixture(params=["embedded", "fleet"])
def site(request, site_in):
    return site_in(request.param)


@pytest.fixture
def gateway(site_in):
    return site_in("embedded")


def part(api, given):
    """For a file's bytes, or an upload's id."""
    if api == "messages":
        inline = isinstance(given, bytes) and {
            "media_type": "application/pdf",
            "data": b64encode(given).decode(),
        }
        source = {"type": "base64", **inline} if inline else {"type": "file", "file_id": given}
        return {"type": "document", "title": "a.pdf", "source": source}
    file = {"file_id": given}
    if isinstance(given, bytes):
        file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{b64encode(given).decode()}"}
    return {"type": "input_file", **file} if api == "responses" else {"type": "file", "file": file}


def ask(site, api, content, *later, model="hermes", key=None):
    history = [{"role": "user", "content": [content]}, *later]
    body = {"model": model, "input" if api == "responses" else "messages": history, "max_tokens": 1}
    return site.http.post(api, json=body, headers={"authorization": f"Bearer {key or site.key}"})


def record_of(site, answer):
    assert answer.status_code == 200, answer.text
    return site.record(answer.headers["x-request-id"])


def prompt_of(site, content):
    body = {"model": "hermes", "messages": [{"role": "user", "content": [content]}]}
    tokens = site.http.post(f"{site.url}/tokenize", json=body).json()["tokens"]
    text = site.http.post(f"{site.url}/detokenize", json={"model": "hermes", "tokens": tokens}).json()[
        "prompt"
    ]
    return text, len(tokens)


def upload(site, data, name="a.pdf", purpose="user_data"):
    return site.client().files.create(file=(name, data), purpose=purpose).id


def test_every_api_shows_the_model_the_same_pages_inline_and_by_id(site):
    prompt, length = prompt_of(site, part(APIS[0], REPORT))
    assert "[Page 1 of 2]\nSales rose by a third.\n[Page 2 of 2]\nCosts fell." in prompt
    for given in (REPORT, upload(site, REPORT)):
        for api in APIS:
            assert record_of(site, ask(site, api, part(api, given)))["prompt_tokens"] == length


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("data", "cause"),
    [(LOCKED, "encrypted"), (pdf(SCAN), "is a scan"), (b"<html>Not found</html>", "damaged")],
    ids=["encrypted", "scan", "page"],
)
def test_an_unreadable_pdf_is_refused_only_while_it_can_be_taken_back(gateway, api, data, cause):
    answer = ask(gateway, api, part(api, data))
    assert answer.status_code == 400
    assert cause in answer.json()["error"]["message"]
    assert "[0].content[0]" in answer.json()["error"]["message"]
    (note,) = record_of(gateway, ask(gateway, api, part(api, data), *LATER))["notes"]
    assert cause in note


def test_an_unreadable_pdf_that_a_tool_read_does_not_stop_an_agent(gateway):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read", "input": {}}]}
    result, locked = {"type": "tool_result", "tool_use_id": "1"}, part("messages", LOCKED)
    for content in ([result | {"content": [locked]}], [result | {"content": "Read."}, locked]):
        answer = ask(
            gateway, "messages", {"type": "text", "text": "Read."}, call, {"role": "user", "content": content}
        )
        assert "encrypted" in record_of(gateway, answer)["notes"][0]


def test_a_vision_model_sees_a_scan_and_an_uploaded_picture(gateway):
    def tokens(content):
        record = record_of(gateway, ask(gateway, "responses", content, model="eyes"))
        assert not record["notes"]
        return record["prompt_tokens"]

    assert tokens(part("responses", pdf(SCAN))) > tokens(part("responses", pdf("")))
    by_id = {"type": "input_image", "file_id": upload(gateway, png(), "red.png", "vision")}
    inline = {"type": "input_image", "image_url": f"data:image/png;base64,{b64encode(png()).decode()}"}
    assert tokens(by_id) == tokens(inline)


def test_an_upload_is_its_owners_alone_and_a_conversation_outlives_it(gateway):
    file_id = upload(gateway, REPORT)
    named = part("responses", file_id)
    refusal = ask(gateway, "responses", named, key=gateway.new_key())
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (404, "file_not_found")
    first = ask(gateway, "responses", named).json()["id"]
    gateway.client().files.delete(file_id)
    body = {"model": "hermes", "previous_response_id": first, "input": "Go on.", "max_output_tokens": 1}
    assert "expired" in record_of(gateway, gateway.http.post("responses", json=body))["notes"][0]


def test_erasing_a_person_takes_their_uploads(gateway):
    client = gateway.client(gateway.new_key("leaver"))
    file_id = client.files.create(file=("a.pdf", REPORT), purpose="user_data").id
    assert gateway.sql("SELECT id FROM batches_chunk WHERE file_id = ?", file_id)
    gateway.run("users", "erase", "leaver", "--yes")
    assert not gateway.sql("SELECT id FROM batches_chunk WHERE file_id = ?", file_id)


def test_anthropics_sdk_uploads_without_a_purpose(gateway):
    http = anthropic.DefaultHttpxClient(**LOOPBACK)
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key, http_client=http)
    file = client.beta.files.upload(file=("a.pdf", REPORT))
    assert (file.size_bytes, file.mime_type) == (len(REPORT), "application/pdf")
    assert record_of(gateway, ask(gateway, "messages", part("messages", file.id)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_read_however_it_was_saved(gateway, encoding):
    file_id = upload(gateway, "one\r\ntwo".encode(encoding), "notes.txt")
    assert "'notes.txt']\none\ntwo\n[End" in prompt_of(gateway, part(APIS[0], file_id))[0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"file_url": "https://example.invalid/a.pdf"}, "fetches no URL"),
        ({"file_data": "a"}, "not base64"),
        ({"file_data": b64encode(b"PK\x03\x04\0\0\xff").decode()}, "no PDF, picture or text"),
    ],
)
def test_other_files_are_refused_by_cause(gateway, fields, cause):
    assert cause in ask(gateway, "responses", {"type": "input_file", **fields}).json()["error"]["message"]
