"""The Responses websocket, as `client.responses.connect()` speaks it."""

import json

from websockets.sync.client import connect

from tests.api.servers import both_servers, everywhere
from tests.dialects.support import PLAIN, TOO_LONG, cue

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


def create(connection, **fields):
    connection.send(
        {"type": "response.create", "model": "hermes", "input": cue("plain"), "store": False} | fields
    )


def ending(connection):
    return next(event for event in connection if event.type in ENDINGS)


@everywhere
def test_an_unstored_conversation_continues_on_its_own_socket_alone(site, client):
    with client.responses.connect() as connection, client.responses.connect() as another:
        create(connection)
        first = ending(connection).response
        assert first.output_text == PLAIN
        more = {"input": "And back?", "previous_response_id": first.id, "max_output_tokens": 1}
        create(another, **more)
        assert ending(another).error.code == "previous_response_not_found"
        create(connection, **more)
        continued = ending(connection).response
        history = [{"role": "user", "content": cue("plain")}, {"role": "assistant", "content": PLAIN}]
        create(connection, input=[*history, {"role": "user", "content": "And back?"}], max_output_tokens=1)
        assert continued.usage.input_tokens == ending(connection).response.usage.input_tokens
    assert site.record(first.id)["transport"] == "websocket"


def test_a_stream_id_answers_in_order_bad_requests_included(site):
    with site.client().responses.connect() as connection:
        create(connection, stream_id="a")
        create(connection, stream_id="a", type="response.steer")
        create(connection, stream_id="a", background=True)
        create(connection, stream_id="a", input=TOO_LONG)
        create(connection, stream_id="a", max_output_tokens=1)
        create(connection, stream_id="b")
        endings = [ending(connection) for _ in range(6)]
    assert {name: [event.type for event in endings if event.stream_id == name] for name in "ab"} == {
        "a": ["response.completed", "error", "error", "response.failed", "response.incomplete"],
        "b": ["response.completed"],
    }


def test_generate_false_only_takes_the_input(site):
    with site.client().responses.connect() as connection:
        create(connection, generate=False)
        prepared = ending(connection).response
        assert (prepared.status, prepared.output) == ("completed", [])
        create(connection, input=[], previous_response_id=prepared.id)
        assert ending(connection).response.output_text == PLAIN


@both_servers
def test_a_page_connects_with_a_token_and_survives_a_bad_frame(site):
    token = site.http.post("tokens", json={"subject": "visitor"}).json()["token"]
    url = f"{site.gateway.socket_url}/v1/responses"
    with connect(url, subprotocols=["russet", f"russet.token.{token}"], proxy=None) as socket:
        socket.send("{")
        assert json.loads(socket.recv(60))["status"] == 400
        socket.send(json.dumps({"type": "response.create", "model": "hermes", "input": cue("plain")}))
        last = next(event for event in map(json.loads, socket) if event["type"] in ENDINGS)
    assert site.client(token).responses.retrieve(last["response"]["id"]).output_text == PLAIN


def test_a_stream_id_holds_a_bounded_amount_of_waiting_requests(site):
    with site.client().responses.connect() as connection:
        create(connection, model="firehose", input="script:prose")
        for _ in range(2):
            create(connection, unknown="x" * 17 * 2**20)
        assert "32 MiB of requests waiting" in ending(connection).error.message
