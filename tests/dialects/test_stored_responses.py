"""Storing, continuing, listing and deleting responses."""

import openai
import pydantic
import pytest
from openai.types.responses import ResponseItemList

from tests.dialects.support import PLAIN, TOO_LONG, WEATHER, cue


def test_a_response_is_stored_before_its_client_sees_the_end(client):
    for event in client.responses.create(
        model="hermes", input=cue("plain"), metadata={"a": "\0"}, stream=True
    ):
        if event.type == "response.completed":
            assert client.responses.retrieve(event.response.id) == event.response
    assert event.response.output_text == PLAIN


def test_a_conversation_continues_and_outlives_its_first_response(site, client):
    tools = [{"type": "function", "name": "get_weather", "parameters": WEATHER}]
    first = client.responses.create(model="hermes", input=cue("single"), tools=tools)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": cue("plain")}
    second = client.responses.create(model="hermes", input=[result], previous_response_id=first.id)
    client.responses.delete(first.id)
    third = client.responses.create(
        model="hermes", input="Thanks", previous_response_id=second.id, max_output_tokens=1
    )

    items = list(client.responses.input_items.list(third.id, order="asc", limit=2))
    assert [item.type for item in items] == [
        "message",
        "function_call",
        "function_call_output",
        "message",
        "message",
    ]
    assert items[3].content[0].text == PLAIN
    listed = pydantic.TypeAdapter(ResponseItemList).validate_json(
        site.http.get(f"responses/{third.id}/input_items").text
    )
    assert [item.id for item in listed.data] == [item.id for item in reversed(items)]
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)


def test_a_continued_conversation_is_the_prompt_of_one_sent_whole(client):
    opening = {"role": "user", "content": cue("plain")}
    first = client.responses.create(model="hermes", input=[opening], instructions="Not carried over.")
    more, request = {"role": "user", "content": "And back?"}, {"model": "hermes", "max_output_tokens": 1}
    ways = [
        {"input": [opening, {"role": "assistant", "content": PLAIN}, more]},
        {"input": [more], "previous_response_id": first.id},
        {"input": [opening, {"type": "item_reference", "id": first.output[0].id}, more]},
    ]
    assert len({client.responses.create(**request, **way).usage.input_tokens for way in ways}) == 1


def test_store_false_keeps_nothing(site):
    response = site.client().responses.create(model="hermes", input=cue("plain"), store=False)
    assert site.sql("SELECT id FROM responses_storedresponse WHERE id = ?", response.id) == []
    with pytest.raises(openai.BadRequestError) as raised:
        site.client().responses.create(model="hermes", input="Hi", previous_response_id=response.id)
    assert raised.value.code == "previous_response_not_found"


def test_only_the_owner_reaches_a_response(site, outsider_key):
    def token(subject):
        return site.http.post("tokens", json={"subject": subject}).json()["token"]

    response = site.client(token("a")).responses.create(model="hermes", input=cue("plain"))
    path, ask = f"responses/{response.id}", {"model": "hermes", "input": "Hi"}
    attempts = [
        ("GET", path, None),
        ("GET", f"{path}?stream=true", None),
        ("GET", f"{path}/input_items", None),
        ("POST", f"{path}/cancel", None),
        ("DELETE", path, None),
        ("POST", "responses", ask | {"previous_response_id": response.id}),
        ("POST", "responses", ask | {"input": [{"id": response.output[0].id}]}),
    ]
    for key in (outsider_key, token("b"), site.key):
        for method, url, body in attempts:
            refusal = site.http.request(method, url, json=body, headers={"authorization": f"Bearer {key}"})
            assert refusal.json()["error"]["code"].endswith("_not_found")
    assert site.client(token("a")).responses.retrieve(response.id) == response


@pytest.mark.parametrize(
    "tail", ["?stream=true", "?starting_after=x", "/input_items?limit=0", "/input_items?after=x"]
)
def test_a_bad_query_is_refused_by_name(site, tail):
    response = site.client().responses.create(model="hermes", input=cue("plain"))
    refusal = site.http.get(f"responses/{response.id}{tail}")
    assert refusal.status_code == 400
    assert f"?{refusal.json()['error']['param']}=" in tail


@pytest.mark.parametrize("stream", [False, True])
def test_nothing_is_stored_for_a_request_that_the_runner_refuses(site, stream):
    refusal = site.http.post("responses", json={"model": "hermes", "input": TOO_LONG, "stream": stream})
    assert "context_length_exceeded" in refusal.text
    for table, column in [("storedresponse", "id"), ("storedinput", "response_id")]:
        query = f"SELECT {column} FROM responses_{table} WHERE {column} = ?"
        assert site.sql(query, refusal.headers["x-request-id"]) == []
