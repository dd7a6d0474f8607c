"""Responses that outlive their connection, seen through another gateway."""

from itertools import islice

import openai
import pytest

from tests.api.servers import everywhere
from tests.conformance.load import TEXT
from tests.dialects.support import PLAIN, TOO_LONG, cue, runners_paused
from tests.support.deployment import Deployment
from tests.support.waiting import eventually

PROSE = {"model": "firehose", "input": "script:prose", "background": True, "max_output_tokens": 600}


@pytest.fixture
def other(pair):
    return pair.client(gateway=pair.gateways[1])


@everywhere
def test_a_background_response_is_polled_until_it_is_complete(client):
    queued = client.responses.create(model="hermes", input=cue("plain"), background=True)
    assert (queued.status, queued.output) == ("queued", [])
    eventually(lambda: client.responses.retrieve(queued.id).status == "completed")
    with client.responses.stream(response_id=queued.id) as stream:
        assert stream.get_final_response().output_text == PLAIN
    assert client.responses.cancel(queued.id).status == "completed"


def test_a_background_response_that_does_not_fit_fails(client):
    *_, last = client.responses.create(model="hermes", input=TOO_LONG, background=True, stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")


def test_a_stream_resumes_on_another_gateway_with_no_gap_or_repeat(pair, other):
    with runners_paused(pair.gateway), pair.client().responses.create(**PROSE, stream=True) as stream:
        events = list(islice(stream, 2))
    response_id = events[0].response.id
    while events[-1].type != "response.incomplete":
        with other.responses.retrieve(response_id, stream=True, starting_after=len(events) - 1) as stream:
            events += islice(stream, 170)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == other.responses.retrieve(response_id).output_text == " ".join(TEXT.split(" ")[:600])
    assert list(other.responses.retrieve(response_id, stream=True, starting_after=len(events))) == []


def test_stored_responses_finish_while_the_database_is_away(pair, other):
    create = pair.client().responses.create
    plain = create(**PROSE | {"background": False}, stream=True)
    with runners_paused(pair.gateway):
        background = create(**PROSE, stream=True)
        pair.database.stop()
    try:
        *_, ending = plain
    finally:
        pair.database.start()
    assert ending.type == list(background)[-1].type == "response.incomplete"
    eventually(lambda: other.responses.retrieve(ending.response.id).status == "incomplete")


def test_any_gateway_cancels(pair, other):
    with runners_paused(pair.gateway), pair.client().responses.create(**PROSE, stream=True) as stream:
        response_id = next(stream).response.id
        with pytest.raises(openai.BadRequestError, match="not finished"):
            other.responses.create(model="firehose", input="Hi", previous_response_id=response_id)
        assert other.responses.cancel(response_id).status == "cancelled"
        assert list(stream)[-1].response.status == "cancelled"
        assert pair.record(response_id)["status"] == "cancelled"


def test_deleting_stops_the_generation_and_its_followers(pair, other):
    with runners_paused(pair.gateway):
        response = pair.client().responses.create(**PROSE)
        stream = other.responses.retrieve(response.id, stream=True)
        other.responses.delete(response.id)
        with pytest.raises(openai.APIError, match="not found"):
            list(stream)
        assert pair.record(response.id)["status"] == "cancelled"


def test_a_response_fails_when_its_gateway_dies(pair, other):
    doomed = pair.start_gateway()
    response = pair.client(gateway=doomed).responses.create(**PROSE | {"max_output_tokens": 4000})
    stream = other.responses.retrieve(response.id, stream=True)
    pair.gateways.pop().kill()
    lapse = "DELETE FROM records_gatewaylease WHERE id = (SELECT gateway FROM records_request WHERE id = ?)"
    pair.sql(lapse, response.id)  # Sooner than it would by itself.
    events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[-1].type, events[-1].response.error.code) == ("response.failed", "server_error")
    assert other.responses.retrieve(response.id).status == "failed"


def test_background_responses_and_stored_histories_count_as_bytes_in_flight(checkpoints, tmp_path):
    with Deployment(tmp_path, {"firehose": checkpoints.firehose()}, max_body_mb=1, drain_seconds=0) as site:
        responses, large = site.start().client().responses, {"extra_body": {"unused": "x" * 1_000_000}}
        history = responses.create(model="firehose", input="x" * 1_000_000, background=True)
        eventually(lambda: responses.retrieve(history.id).status == "failed")
        with runners_paused(site.gateway):
            held = [responses.create(**PROSE, **large) for _ in range(4)]
            for more in (large, {"previous_response_id": history.id}):
                with pytest.raises(openai.RateLimitError, match="may hold 4 MiB"):
                    responses.create(**PROSE, **more)
        for each in held:
            responses.cancel(each.id)
        eventually(lambda: site.http.post("responses", json=PROSE | large["extra_body"]).status_code == 200)
