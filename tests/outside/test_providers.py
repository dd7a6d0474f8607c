"""The refusals and habits of well-known services. Their wordings are from reports of real requests."""

import json
import re

import anthropic
import pytest
from websockets.sync.client import connect

from tests.outside.service import DONE, HELLO, Whole, call, delta, refusal, usage
from tests.support.asking import bearer
from tests.support.deployment import LOOPBACK

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CUT_CALL = {"id": "call_" + "7" * 48, "type": "function", "function": {"name": "ls", "arguments": '{"pa'}}
# As an agent sends it, after some turns with a local model.
AGENTS_TURN = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "Where?", "reasoning_content": "Ask."},
        {"role": "system", "content": "The folder has changed."},
        {"role": "user", "content": "Here."},
        {"role": "assistant", "tool_calls": [CUT_CALL]},
        {"role": "tool", "tool_call_id": CUT_CALL["id"], "content": "a.py"},
    ],
    "response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}},
    "max_tokens": 2500,
    "temperature": 0.7,
    "top_k": 40,
}


def openai(body):
    if "top_k" in body:
        return "Unrecognized request argument supplied: top_k"
    if "max_tokens" in body:
        return "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    if "temperature" in body:
        return "Unsupported value: 'temperature' does not support 0.7 with this model."
    if len(body["messages"][-1]["tool_call_id"]) > 40:
        return "Invalid 'messages[5].tool_calls[0].id': string too long."
    if body["response_format"]["json_schema"].get("strict"):
        return "Invalid schema for response_format 'reply': 'additionalProperties' is required."
    return None


def deepseek(body):
    thoughts = [each.get("reasoning_content") for each in body["messages"] if each["role"] == "assistant"]
    if thoughts != ["Ask.", " "]:
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


def gemini(body):
    is_signed = "extra_content" in body["messages"][-2]["tool_calls"][0]
    return None if is_signed else "Function call is missing a thought_signature in functionCall parts."


def mistral(body):
    if "reasoning_content" in body["messages"][2]:
        return [
            {"loc": ["body", "messages", 2, "reasoning_content"], "msg": "Extra inputs are not permitted"}
        ]
    if not re.fullmatch(r"[a-zA-Z0-9]{9}", id := body["messages"][-1]["tool_call_id"]):
        return f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
    return None


def vllm(body):
    json.loads(body["messages"][-2]["tool_calls"][0]["function"]["arguments"])
    if any(each["role"] == "system" for each in body["messages"][1:]):
        return "System message must be at the beginning."
    if "max_tokens" in body:
        return (
            "This model's maximum context length is 16384 tokens. However, you requested 2500 output tokens "
            "and your prompt contains at least 13885 input tokens, for a total of at least 16385 tokens."
        )
    return None


@pytest.mark.parametrize("objection", [openai, deepseek, gemini, mistral, vllm])
def test_an_agents_history_is_adapted_to_the_service_and_the_record_says_how(front, objection):
    model = front.outside(lambda body: refusal(400, said) if (said := objection(body)) else HELLO)
    response = front.chat(model, **AGENTS_TURN)
    assert response.status_code == 200, response.text
    *_, called, result = front.service.bodies(model)[-1]["messages"]
    assert called["tool_calls"][0]["id"] == result["tool_call_id"]
    assert front.record_of(response)["notes"]


def test_a_strict_schema_that_the_service_cannot_enforce_is_refused_and_not_loosened(front):
    model = front.outside(lambda body: refusal(400, said) if (said := openai(body)) else HELLO)
    strict = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA, "strict": True}}
    response = front.chat(model, **AGENTS_TURN | {"response_format": strict})
    assert (response.status_code, "'additionalProperties' is required" in response.text) == (400, True)


@pytest.mark.parametrize(
    "said",
    [
        "Invalid 'temperature': decimal above maximum value. Expected a value <= 0.5.",
        "Invalid 'max_tokens': integer below minimum value. Expected a value >= 4000.",
    ],
)
def test_a_value_that_is_out_of_range_is_left_to_the_client(front, said):
    response = front.chat(model := front.outside(refusal(400, said)), **AGENTS_TURN)
    assert (response.status_code, said in response.text, len(front.service.bodies(model))) == (400, True, 1)


@pytest.mark.parametrize(
    "answer",
    [
        refusal(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        refusal(
            400, "This endpoint's maximum context length is 8192 tokens. You requested about 9000 tokens"
        ),
        refusal(400, "This model's maximum prompt length is 8192 but the request contains 9000 tokens."),
        refusal(
            400,
            "This model's maximum context length is 8192 tokens. However, you requested 0 output tokens and "
            "your prompt contains at least 9000 input tokens.",
        ),
        refusal(
            400,
            "Provider returned error",
            metadata={"raw": '{"error": {"message": "prompt is too long: 9000 tokens > 8192 maximum"}}'},
        ),
    ],
    ids=["llama.cpp", "OpenRouter", "xAI", "vLLM", "behind OpenRouter"],
)
def test_an_overflow_is_told_with_its_true_counts(front, answer):
    error = front.chat(front.outside(answer)).json()["error"]
    assert (error["code"], re.findall(r"\d+", error["message"])) == (
        "context_length_exceeded",
        ["8192", "9000"],
    )


@pytest.mark.parametrize(
    "answer",
    [
        refusal(400, "The response was filtered.", code="content_filter"),
        refusal(403, "openai/gpt-5 requires moderation on OpenAI. Your input was flagged.", code=403),
    ],
    ids=["Azure", "OpenRouter"],
)
def test_a_filtered_prompt_is_no_fault_of_the_key_and_goes_nowhere_else(front, answer):
    spare = front.outside(HELLO)
    assert front.chat(front.outside(answer, fallbacks=[spare])).json()["error"]["code"] == "content_filter"
    assert not front.service.bodies(spare)


def test_an_error_event_is_no_end_of_a_reply(front):
    answer = [delta(content="Hi"), b'event: error\ndata: {"message": "The engine died."}\n\n', DONE]
    response = front.chat(front.outside(answer))
    assert (response.status_code, "The engine died." in response.text) == (502, True)


def test_reasoning_that_is_only_in_the_total_is_charged(front):
    model = front.outside([*HELLO[:4], usage(10, 2, total_tokens=512), DONE], completion_price=1000)
    record = front.record_of(front.chat(model))
    assert (record["completion_tokens"], record["cost"]) == (502, pytest.approx(0.502))


def test_the_wait_for_a_services_headers_counts_as_reading(front):
    record = front.record_of(front.chat(front.outside(refusal(400, "Bad."))))
    assert "reading" in record["phases_ms"]


def test_log_odds_keep_their_order(front):
    scores = [{"index": i, "relevance_score": score} for i, score in enumerate([0.99, 2.0, 0.1, -0.5])]
    asked = {"model": front.outside(Whole(200, {"results": scores})), "query": "q", "documents": [*"abcd"]}
    assert [each["index"] for each in front.http.post("/rerank", json=asked).json()["results"]] == [
        1,
        0,
        2,
        3,
    ]


CALLS = {
    "interleaved": [call(0, '{"x"', "a", "1"), call(1, '{"x": ', "a", "2"), call(0, ": 1}"), call(1, "2}")],
    "one index, no id": [call(0, '{"x": 1}', "a", ""), call(0, '{"x": 2}', "a", "")],
    "names and calls repeated": [
        *(call(0, piece, "a", "1") for piece in ('{"x"', ": 1}", "", '{"x": 1}')),
        call(1, '{"x": 2}', "a", "2"),
    ],
}


@pytest.mark.parametrize("habit", CALLS)
def test_every_dialect_streams_the_same_two_calls(front, habit):
    model = front.outside([delta(reasoning_content="Hm."), *CALLS[habit], delta("tool_calls"), DONE])
    asked, client = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}, front.client()
    found = {}
    with client.chat.completions.stream(**asked) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
        found["chat"] = [json.loads(each.function.arguments) for each in calls]
    with client.responses.stream(model=model, input="Hi") as stream:
        found["responses"] = [json.loads(each.arguments) for each in stream.get_final_response().output[1:]]
    http = anthropic.DefaultHttpxClient(**LOOPBACK)
    claude = anthropic.Anthropic(base_url=front.url, api_key=front.key, http_client=http)
    with claude.messages.stream(**asked, max_tokens=99) as stream:
        found["messages"] = [each.input for each in stream.get_final_message().content[1:]]
    lines = map(json.loads, front.http.post(f"{front.url}/api/chat", json=asked).text.splitlines())
    found["ollama"] = [x["function"]["arguments"] for y in lines for x in y["message"].get("tool_calls", ())]
    address = f"{front.gateway.socket_url}/v1/responses"
    with connect(address, additional_headers=bearer(front.key), proxy=None) as socket:
        socket.send(json.dumps({"type": "response.create", "model": model, "input": "Hi"}))
        last = next(x for x in map(json.loads, socket) if x["type"] in ("response.completed", "error"))
        found["websocket"] = [json.loads(each["arguments"]) for each in last["response"]["output"][1:]]
    assert found == {dialect: [{"x": 1}, {"x": 2}] for dialect in found}
