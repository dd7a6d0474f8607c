"""What real clients send beyond the plain request, in each API that it applies to."""

import pytest

from hosting.core.errors import ApiError
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.messages.reader import MessagesDialect
from hosting.dialects.responses.reader import ResponsesDialect
from tests.dialects.support import PLAIN, WEATHER, cue

SEARCH = {"name": "ToolSearch", "input_schema": {"type": "object"}}
DEFERRED = {"name": "get_weather", "description": "Tells it.", "input_schema": WEATHER, "defer_loading": True}


def user(content):
    return {"role": "user", "content": content}


def chat(**fields):
    return ChatDialect().read({"model": "m", "messages": [user("Hi")]} | fields, None)


def responses(**fields):
    return ResponsesDialect().read({"model": "m", "input": "Hi", "store": False} | fields, None)


def messages(**fields):
    return MessagesDialect().read({"model": "m", "max_tokens": 9, "messages": [user("Hi")]} | fields, None)


def loose(schema):
    return {"type": "json_schema", "json_schema": {"strict": False, "schema": schema}}


def loading(*names):
    call = {"type": "tool_use", "id": "t", "name": "ToolSearch", "input": {}}
    references = [{"type": "tool_reference", "tool_name": name} for name in names]
    result = {"type": "tool_result", "tool_use_id": "t", "content": references}
    return [user("Hi"), {"role": "assistant", "content": [call]}, user([result])]


def test_no_effort_switches_thinking_off():
    off = messages(thinking={"type": "disabled"}).input.template_variables
    for ask in (chat(reasoning_effort="None "), responses(reasoning={"effort": "none"})):
        assert ask.input.template_variables == off | {"reasoning_effort": "none"}


def test_chat_counts_reasoning_as_responses_does(site):
    client, asked = site.client(), [user(cue("call-in-open-think"))]
    usage = client.chat.completions.create(model="hermes", messages=asked).usage
    counted = client.responses.create(model="hermes", input=asked).usage.output_tokens_details
    assert 0 < usage.completion_tokens_details.reasoning_tokens == counted.reasoning_tokens
    plain = client.chat.completions.create(model="hermes", messages=[user(cue("plain"))]).usage
    assert plain.completion_tokens_details.reasoning_tokens == 0


@pytest.mark.parametrize(
    ("route", "field"),
    [("chat/completions", "max_tokens"), ("messages", "max_tokens"), ("responses", "max_output_tokens")],
)
def test_a_limit_of_minus_one_is_none(site, route, field):
    body = {"model": "hermes", "messages": [user(cue("plain"))], "input": cue("plain"), field: -1}
    assert PLAIN in site.http.post(route, json=body).text


def test_a_minimum_above_the_maximum_is_refused():
    for read in (chat, messages):
        with pytest.raises(ApiError, match="`min_tokens` is more than `max_tokens`, which is 9"):
            read(min_tokens=10, max_tokens=9)


def test_a_providers_tool_in_the_history_leaves_a_placeholder_and_a_note():
    found = [{"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "x"}]
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
        {"type": "web_fetch_tool_result", "tool_use_id": "s", "content": {"type": "error"}},
        {"type": "text", "text": "Found."},
    ]
    items = [
        {"type": "web_search_call", "id": "ws", "action": {}},
        {"type": "mcp_list_tools", "tools": [{"name": "a b"}]},
        {"type": "computer_call_output", "output": {"type": "computer_screenshot"}},
        {"role": "assistant", "content": "Found."},
    ]
    for ask in (
        messages(messages=[user("Hi"), {"role": "assistant", "content": blocks}, user("And?")]),
        responses(input=[user("Hi"), *items, user("And?")]),
    ):
        *placeholders, answer = ask.input.messages[1].content.split("\n")
        assert (answer, [line[:9] for line in placeholders]) == ("Found.", ["[Left out"] * 3)
        assert "placeholders" in ask.notes[0]


@pytest.mark.parametrize(("read", "kind"), [(messages, "web_search_20250305"), (responses, "web_search")])
def test_a_request_with_only_a_providers_tool_is_refused(read, kind):
    with pytest.raises(ApiError, match=f"{kind}.*nothing was searched") as caught:
        read(tools=[{"type": kind, "name": "web_search"}])
    assert (caught.value.status, caught.value.param) == (400, "tools")


def test_a_deferred_tool_is_described_once_where_it_is_loaded():
    ask = messages(tools=[SEARCH, DEFERRED], messages=loading("get_weather", "get_weather", "gone"))
    result = ask.input.messages[-1].content
    assert [tool.deferred for tool in ask.input.tools] == [False, True]
    assert (result.count("Tells it."), result.count('"city"'), ask.notes) == (1, 1, ())
    assert result.endswith("'gone' is not available.")


def test_a_tool_may_be_defined_in_mid_conversation():
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": DEFERRED}}
    given = messages(tools=[SEARCH], messages=[user("Hi"), {"role": "system", "content": [addition]}]).input
    assert given.tools[1].deferred
    assert "Tells it." in given.messages[-1].content


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [DEFERRED]},
        {"tools": [DEFERRED, SEARCH, {"type": "tool_search_tool_regex_20251119"}]},
        {"tools": [DEFERRED, SEARCH], "tool_choice": {"type": "tool", "name": "get_weather"}},
    ],
)
def test_a_deferred_tool_that_could_not_be_loaded_in_time_is_listed(fields):
    assert not messages(**fields).input.tools[0].deferred


def test_a_responses_input_is_counted_and_compaction_is_refused(site):
    client, tools = site.client(), [{"type": "function", "name": "get_weather", "parameters": WEATHER}]
    first = client.responses.create(model="hermes", input=cue("plain"))
    ask = {"model": "hermes", "input": "And?", "tools": tools, "previous_response_id": first.id}
    count = client.responses.input_tokens.count(**ask)
    assert count.object == "response.input_tokens"
    assert count.input_tokens == client.responses.create(**ask, max_output_tokens=1).usage.input_tokens
    refusal = site.http.post("responses/compact", json=ask)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "unsupported_operation")
