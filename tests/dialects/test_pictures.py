"""Pictures through each API, to a model that sees and to one that does not."""

import base64

import pytest

from hosting.dialects import pictures
from hosting.dialects.chat.reader import ChatDialect
from hosting.gateway.pictures import screen_pictures
from inference.capabilities import CAPABILITIES, needed_for
from inference.jobs import Picture
from inference.pictures import MAX_BYTES, MAX_PICTURES, PLACEHOLDER, pictures_of
from inference.status import HostStatus
from tests.api.dialect_parity import anthropic_client
from tests.api.servers import both_backends
from tests.support.asking import bearer
from tests.support.sockets import ChatSocket
from tests.support.vision import data_url, noise, saved

PNG = saved(noise(1))
GOOD, BROKEN, URL = data_url(PNG), data_url(PNG[:300]), "https://example.invalid/cat.png"
PICTURE_TOKENS = 20
ANSWER, AGAIN = {"role": "assistant", "content": "A fox."}, {"role": "user", "content": "Sure?"}


def chat_turn(*urls, role="user"):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": role, "content": [{"type": "text", "text": "What?"}, *parts]}


def responses_turn(url):
    parts = [{"type": "input_text", "text": "What?"}, {"type": "input_image", "image_url": url}]
    return {"role": "user", "content": parts}


def messages_turn(url):
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    block = {"type": "image", "source": {"type": "url", "url": url} if url == URL else source}
    return {"role": "user", "content": [{"type": "text", "text": "What?"}, block]}


APIS = {
    "chat/completions": ("messages", chat_turn),
    "responses": ("input", responses_turn),
    "messages": ("messages", messages_turn),
}


def post(site, path, model, turns):
    limit = "max_output_tokens" if path == "responses" else "max_tokens"
    return site.http.post(path, json={"model": model, APIS[path][0]: turns, limit: 1})


def record_of(site, response):
    assert response.status_code == 200, response.text
    return site.record(response.headers["x-request-id"])


def screened(turns, kind="vision", capabilities=tuple(CAPABILITIES)):
    request = ChatDialect().read({"model": "m", "messages": turns}, None)
    return screen_pictures(request, kind, lambda: [HostStatus(name="mini", capabilities=capabilities)])


@both_backends
def test_every_api_shows_the_model_the_same_prompt(site):
    plain = record_of(site, post(site, "chat/completions", "eyes", [chat_turn()]))["prompt_tokens"]
    records = [record_of(site, post(site, path, "eyes", [turn(GOOD)])) for path, (_, turn) in APIS.items()]
    assert [each["prompt_tokens"] for each in records] == [plain + PICTURE_TOKENS] * 3
    assert records[-1]["cached_tokens"] == plain + PICTURE_TOKENS - 1


def test_both_websockets_take_pictures_and_a_stored_conversation_keeps_them(site):
    client = site.client()
    with ChatSocket(site, bearer(site.key)) as socket:
        socket.create("a", {"model": "eyes", "messages": [chat_turn(GOOD)], "max_tokens": 1})
        length = site.record(socket.read("a")[0][0]["id"])["prompt_tokens"]
    asked = {"model": "eyes", "max_output_tokens": 1}
    with client.responses.connect() as connection:
        connection.send({"type": "response.create", "input": [responses_turn(GOOD)]} | asked)
        first = next(
            x for x in connection if x.type in ("response.incomplete", "response.completed")
        ).response

    second = client.responses.create(previous_response_id=first.id, input="Sure?", **asked)

    assert first.usage.input_tokens == length > PICTURE_TOKENS
    assert second.usage.input_tokens_details.cached_tokens > PICTURE_TOKENS
    listed = client.responses.input_items.list(first.id).data[0].content[1]
    assert (listed.type, listed.image_url, listed.detail) == ("input_image", GOOD, "auto")


def test_a_tools_picture_is_counted_for_a_model_that_sees_and_replaced_for_another(site):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    blocks = messages_turn(GOOD)["content"]

    def history(content):
        result = {"type": "tool_result", "tool_use_id": "a", "content": content}
        return [AGAIN, call, {"role": "user", "content": [result]}]

    with anthropic_client(site) as claude:
        counts = [
            claude.messages.count_tokens(model="eyes", messages=history(x)) for x in (blocks, blocks[:1])
        ]
    assert counts[0].input_tokens - counts[1].input_tokens == PICTURE_TOKENS
    assert "reads text only" in str(
        record_of(site, post(site, "messages", "hermes", history(blocks)))["notes"]
    )


@pytest.mark.parametrize("path", APIS)
@pytest.mark.parametrize(
    ("model", "url", "said"),
    [("hermes", GOOD, "reads text only"), ("eyes", URL, "fetches no URL"), ("eyes", BROKEN, "cut short")],
    ids=["blind", "url", "broken"],
)
def test_a_bad_picture_is_refused_in_the_last_turn_and_replaced_in_an_earlier_one(
    site, path, model, url, said
):
    field, turn = APIS[path]
    refused = post(site, path, model, [AGAIN, ANSWER, turn(url)])
    assert refused.status_code == 400
    assert said in refused.json()["error"]["message"]
    assert f"`{field}[2].content[1]`" in refused.json()["error"]["message"]

    assert said in str(record_of(site, post(site, path, model, [turn(url), ANSWER, AGAIN]))["notes"])


def test_a_sound_in_an_earlier_turn_is_replaced():
    request = screened([{"role": "user", "content": [{"type": "input_audio"}]}, ANSWER, AGAIN])
    assert "'input_audio'" in request.input.messages[0].content
    assert request.notes


def test_a_picture_for_a_text_model_never_leaves_the_gateway():
    request = screened([AGAIN, chat_turn(GOOD, role="tool")], kind="text")
    assert request.input.messages[1].content == f"What?\n{PLACEHOLDER}"
    assert not pictures_of(request.input)


def test_workers_that_cannot_see_still_answer_a_history():
    old = screened([chat_turn(GOOD), ANSWER, AGAIN], capabilities=())
    assert not pictures_of(old.input)
    assert "russet[full]" in old.notes[0]
    assert needed_for(screened([chat_turn(GOOD)], capabilities=())) == "pictures"


def test_past_the_count_the_oldest_go_many_at_once(site):
    histories = [[chat_turn(GOOD)] * (MAX_PICTURES + more) for more in (0, 1, 25)]
    oldest = [pictures_of(screened(history).input)[0].param for history in histories]
    assert oldest == ["messages[0].content[1]", "messages[25].content[1]", "messages[25].content[1]"]

    refused = post(site, "chat/completions", "eyes", [chat_turn(*[GOOD] * (MAX_PICTURES + 1))])
    assert (refused.status_code, "the limit is 100" in refused.text) == (400, True)


@pytest.mark.parametrize(
    "url",
    [
        " DATA:image/jpeg;charset=utf-8;BASE64," + base64.encodebytes(PNG).decode().replace("\n", "\r\n"),
        "data:;base64," + base64.urlsafe_b64encode(PNG + b"\0").decode().rstrip("="),
    ],
    ids=["wrapped", "url-safe"],
)
def test_base64_is_read_as_clients_write_it(url):
    assert pictures.from_url(url, None, "here").data.startswith(PNG)


def test_a_url_is_taken_bare_or_wrapped():
    bare, wrapped = (
        pictures.from_url(*x, "here") for x in [(GOOD, "low"), (pictures.ImageUrl(GOOD, "Low"), None)]
    )
    assert bare == wrapped == Picture("here", PNG, low_detail=True)


def test_what_is_not_data_or_too_large_says_so():
    assert "fetches no URL" in pictures.from_url("cat.png", None, "here").fault
    assert "not base64" in pictures.from_url("data:image/png;base64,é", None, "here").fault
    assert "20 MiB" in pictures.from_url(data_url(bytes(MAX_BYTES + 1)), None, "here").fault
