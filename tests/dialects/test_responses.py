"""`POST /v1/responses`, read by the official SDK."""

import itertools

import openai
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from tests.api.servers import both_backends, everywhere
from tests.dialects.support import PLAIN, TOO_LONG, WEATHER, cue, events_of

TOOLS = [{"type": "function", "name": "get_weather", "parameters": WEATHER}]


@everywhere
def test_the_whole_event_sequence_fits_the_sdks_types(site):
    body = {"model": "hermes", "input": cue("call-in-open-think"), "tools": TOOLS, "stream": True}
    events = events_of(site.http.post("responses", json=body))
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    names = [adapter.validate_python(event).type.removeprefix("response.") for event in events]
    assert [name for name, _ in itertools.groupby(names)] == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "reasoning_text.delta", "reasoning_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done"),
        *("output_item.done", "completed"),
    ]
    response = events[-1]["response"]
    assert response["output"] == [e["item"] for e in events if e["type"] == "response.output_item.done"]
    assert (
        0
        < response["usage"]["output_tokens_details"]["reasoning_tokens"]
        < response["usage"]["output_tokens"]
    )


def test_hosted_tools_are_left_out_and_noted(site, client):
    response = client.responses.create(
        model="hermes", input=cue("single"), tools=[{"type": "web_search"}, *TOOLS]
    )
    assert [item.name for item in response.output] == ["get_weather"]
    record = site.record(response.id)
    assert (record["api"], record["finish_reason"]) == ("responses", "tool_calls")
    assert "web_search" in record["notes"][0]


def test_the_token_limit_leaves_a_call_incomplete(client):
    request = {"model": "hermes", "input": cue("single"), "tools": TOOLS}
    whole = client.responses.create(**request)
    cut = client.responses.create(**request, max_output_tokens=whole.usage.output_tokens - 5)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in cut.output] == ["incomplete"]


@both_backends
def test_text_format_constrains_the_reply(client):
    text = {"format": {"type": "json_schema", "name": "n", "schema": {"enum": ["only"]}}}
    assert client.responses.create(model="hermes", input="Hi", text=text).output_text.strip() == '"only"'


def test_log_probabilities_spell_the_text(client):
    response = client.responses.create(model="hermes", input=cue("plain"), top_logprobs=2)
    logprobs = response.output[0].content[0].logprobs
    assert "".join(entry.token for entry in logprobs) == PLAIN
    assert {len(entry.top_logprobs) for entry in logprobs} == {2}


def test_overflow_is_a_400_or_the_failed_event_that_codex_reads(client):
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(model="hermes", input=TOO_LONG)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "input")
    first, *_, last = client.responses.create(model="hermes", input=TOO_LONG, stream=True)
    assert (first.type, last.type) == ("response.created", "response.failed")
    assert last.response.error.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):  # Nothing is stored for a refusal.
        client.responses.retrieve(last.response.id)


def test_unknown_fields_and_nulls_are_ignored(site):
    nulls = dict.fromkeys(("tools", "text", "reasoning", "store", "conversation", "prompt", "include"))
    body = {"model": "hermes", "input": cue("plain"), "prompt_cache_key": "k", "novelty": 1, **nulls}
    assert site.http.post("responses", json=body).json()["output"][0]["content"][0]["text"] == PLAIN


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True, "store": False}, "store"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]"),
        ({"input": [{"type": "compaction"}]}, "input[0]"),
        ({"input": [{"type": "function_call_output", "call_id": "a"}]}, "input[0].output"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": TOOLS * 2}, "tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "other"}}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"previous_response_id": "resp_\0"}, "previous_response_id"),
    ],
)
def test_a_bad_field_is_refused_by_name(site, fields, param):
    response = site.http.post("responses", json={"model": "hermes", "input": "Hi"} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
