"""`/v1/messages`, read by Anthropic's SDK."""

import itertools
import re

import anthropic
import pydantic
import pytest
from anthropic.types import ModelInfo, RawMessageStreamEvent

from hosting.dialects.messages.reader import MessagesDialect
from inference.events import Content
from inference.jobs import Message, ToolCall
from tests.api.dialect_parity import anthropic_client
from tests.api.servers import both_backends, everywhere
from tests.dialects.support import TOO_LONG, WEATHER, cue, events_of, written

TOOLS = [{"name": "get_weather", "input_schema": WEATHER}]


def request(content="Hi", **fields):
    return {"model": "hermes", "max_tokens": 200, "messages": [{"role": "user", "content": content}]} | fields


def read(**fields):
    return MessagesDialect().read(request(**fields), None)


@everywhere
def test_the_whole_event_sequence_fits_the_sdks_types(site):
    body = request(cue("call-in-open-think"), tools=TOOLS, stream=True)
    events = events_of(site.http.post("messages?beta=true", json=body))
    for event in events:
        if event["type"] != "ping":
            pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(event)
    names = [event.get("delta", {}).get("type", event["type"]) for event in events]
    assert [name for name, _ in itertools.groupby(names)] == [
        *("message_start", "ping"),
        *("content_block_start", "thinking_delta", "signature_delta", "content_block_stop"),
        *("content_block_start", "input_json_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]


def test_a_stop_sequence_is_named(claude):
    message = claude.messages.create(**request(cue("plain"), stop_sequences=["never", " half"]))
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " half")
    assert message.content[0].text == "The ferry leaves at"


@both_backends
def test_counted_tokens_are_those_read_anew_and_from_the_cache(claude):
    asked = request("A long question. " * 40, tools=TOOLS, system="Be brief.")
    del asked["max_tokens"]
    counted = claude.messages.count_tokens(**asked).input_tokens
    claude.messages.create(**asked, max_tokens=1)
    usage = claude.messages.create(**asked, max_tokens=1).usage
    assert usage.cache_read_input_tokens > 0
    assert usage.input_tokens + usage.cache_read_input_tokens == counted


@both_backends
def test_overflow_is_told_in_the_words_that_claude_code_reads(claude):
    with pytest.raises(anthropic.BadRequestError) as raised:
        claude.messages.create(**request(TOO_LONG), stream=True)
    assert re.fullmatch(
        r"prompt is too long: \d+ tokens > \d+ maximum", raised.value.body["error"]["message"]
    )
    assert raised.value.request_id


@pytest.mark.parametrize(
    ("path", "options", "status", "kind"),
    [
        (
            "messages",
            {"json": request(), "headers": {"authorization": "Bearer no"}},
            401,
            "authentication_error",
        ),
        ("messages", {"json": request(model="absent")}, 404, "not_found_error"),
        ("messages/batches", {}, 404, "not_found_error"),
        ("messages", {"content": b" " * (33 * 2**20)}, 413, "request_too_large"),
        ("messages", {"json": request(max_tokens=None)}, 400, "invalid_request_error"),
        ("messages", {"json": request([{"type": "image", "source": {}}])}, 400, "invalid_request_error"),
        ("messages", {"json": request([{"type": "tool_use", "name": "a"}])}, 400, "invalid_request_error"),
        ("messages", {"json": request(tool_choice={"type": "any"})}, 400, "invalid_request_error"),
        ("messages/count_tokens", {"content": b"{"}, 400, "invalid_request_error"),
    ],
)
def test_errors_have_anthropics_shape(site, path, options, status, kind):
    response = site.http.post(path, **options)
    body = response.json()
    assert (response.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)


def test_limits_bite_in_anthropics_shape(site):
    claude = anthropic_client(site, site.new_key(key_requests_per_minute=1))
    claude.messages.count_tokens(model="hermes", messages=request()["messages"])
    with pytest.raises(anthropic.RateLimitError) as raised:
        claude.messages.create(**request())
    assert raised.value.body["error"]["type"] == "rate_limit_error"
    assert int(raised.value.response.headers["retry-after"]) > 0


def test_the_sdk_reads_the_models(site):
    models = anthropic_client(site).models
    assert {model.id for model in models.list()} >= set(site.models)
    assert ModelInfo.model_validate(models.retrieve("hermes").to_dict()).display_name == "hermes"


def test_a_history_as_claude_code_sends_it_keeps_its_order():
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    call = {"type": "tool_use", "id": "a", "name": "ls", "input": {"path": "é"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text("No such file")], "is_error": True}
    turns = [
        ("user", "List"),
        ("assistant", [thinking, call]),
        ("user", [text("Go on"), result]),
        ("system", "Mind"),
    ]
    ask = read(
        system=[text("x-anthropic-billing-header: cch=1;"), text("Be brief.")],
        messages=[{"role": role, "content": content} for role, content in turns],
    )
    assert ask.input.messages == (
        Message("system", "Be brief."),
        Message("user", "List"),
        Message("assistant", "", "Hm.", (ToolCall("a", "ls", '{"path": "é"}'),)),
        Message("tool", "Error: No such file", tool_call_id="a"),
        Message("user", "Go on"),
        Message("system", "Mind"),
    )


@pytest.mark.parametrize(("prefill", "continued"), [("The answer is", True), ("", False)])
def test_a_last_message_of_the_assistants_is_continued(prefill, continued):
    chat = read(messages=[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": prefill}]).input
    assert (chat.continue_last_message, len(chat.messages)) == (continued, 1 + continued)


@pytest.mark.parametrize(("kind", "wanted"), [("enabled", True), ("adaptive", True), ("disabled", False)])
def test_thinking_reaches_the_template(kind, wanted):
    variables = read(thinking={"type": kind}, output_config={"effort": "low"}).input.template_variables
    assert variables == {"enable_thinking": wanted, "thinking": wanted, "reasoning_effort": "low"}


def test_tool_choice_and_hosted_tools():
    choice = {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True}
    ask = read(tools=[{"type": "web_search_20250305", "name": "web_search"}, *TOOLS], tool_choice=choice)
    chat = ask.input
    assert (chat.tool_choice, chat.required_tool, chat.parallel_tool_calls) == (
        "required",
        "get_weather",
        False,
    )
    assert len(chat.tools) == 1
    assert "web_search_20250305" in ask.notes[0]


@pytest.mark.parametrize(("max_tokens", "reason"), [(1, "max_tokens"), (2, "model_context_window_exceeded")])
def test_a_full_context_is_told_from_the_token_limit(max_tokens, reason):
    writer, _ = written(read(max_tokens=max_tokens), [Content("a")], "length")
    assert writer.whole().stop_reason == reason
