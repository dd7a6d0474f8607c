"""Chat completions as the official SDK sees them."""

import json

import openai
import pytest

from tests.api.servers import both_backends, everywhere
from tests.conformance.load import TEXT
from tests.support.asking import case_request, content, deltas, prose, sse_events

WORDS = TEXT.split(" ")


def streamed(site, body):
    with site.http.stream("POST", "chat/completions", json=body | {"stream": True}) as response:
        return list(sse_events(response))


@everywhere
def test_an_unstreamed_reply_has_its_text_reason_and_usage(site):
    completion = site.client().chat.completions.create(**prose(5))
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == (" ".join(WORDS[:5]), "length")
    assert completion.usage.completion_tokens == 5
    assert completion.usage.total_tokens == completion.usage.prompt_tokens + 5
    assert completion.id == completion._request_id


@everywhere
def test_the_stream_helper_runs_a_two_turn_tool_loop(site):
    client, first = site.client(), case_request("hermes-parallel")
    with client.chat.completions.stream(**first) as stream:
        message = stream.get_final_completion().choices[0].message
    assert [json.loads(call.function.arguments)["city"] for call in message.tool_calls] == ["Turku", "Porto"]

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "script:hermes-plain"}
        for call in message.tool_calls
    ]
    answer = client.chat.completions.create(**first | {"messages": [*first["messages"], message, *results]})
    assert answer.choices[0].message.content == "The ferry leaves at half past nine."


def test_a_call_that_only_eos_closes_is_a_call(site):
    (choice,) = site.client().chat.completions.create(**case_request("mistral-eos-closes-call")).choices
    assert choice.finish_reason == "tool_calls"
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"city": "Oslo"}


@pytest.mark.parametrize("without_tools", [{"tools": None}, {"tools": []}, {"tool_choice": "none"}])
def test_without_tools_each_token_of_a_call_arrives_as_text(site, without_tools):
    body = case_request("mistral-single-bytewise", stream_options={"include_usage": True}) | without_tools
    chunks = streamed(site, body)
    assert content(chunks) == '[TOOL_CALLS]search_notes[ARGS]{"query": "boiler service", "limit": 3}'
    pieces = [delta for delta in deltas(chunks) if delta.get("content")]
    assert len(pieces) == chunks[-1]["usage"]["completion_tokens"] - 1  # All but EOS.


def test_a_call_that_appears_only_in_the_last_flush_has_id_type_and_name(site, checkpoints):
    output = '<tool_call>\n{"arguments": {"city": "Oslo"}, "name": "get_weather"'
    cases = [{"id": "late", "output": output}, {"id": "bare", "output": "<tool_call>ping"}]
    site.run("models", "add", "flush", str(checkpoints.scripted("flush", "glm", cases)))
    tools = [{"type": "function", "function": {"name": name}} for name in ("get_weather", "ping")]
    for cue, name, arguments in [("late", "get_weather", {"city": "Oslo"}), ("bare", "ping", {})]:
        messages = [{"role": "user", "content": f"script:{cue}"}]
        chunks = streamed(site, {"model": "flush", "messages": messages, "tools": tools})
        calls = [call for delta in deltas(chunks) for call in delta.get("tool_calls", [])]
        assert (calls[0]["type"], calls[0]["function"]["name"]) == ("function", name)
        assert calls[0]["id"].startswith("call_")
        assert json.loads("".join(call["function"]["arguments"] for call in calls)) == arguments
        assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


@both_backends
def test_several_choices_each_get_a_role_their_text_and_a_finish(site):
    chunks = streamed(site, prose(4, n=3, stream_options={"include_usage": True}))
    for index in range(3):
        own = [chunk for chunk in chunks if chunk["choices"] and chunk["choices"][0]["index"] == index]
        assert deltas(own)[0]["role"] == "assistant"
        assert content(own) == " ".join(WORDS[:4])
        assert own[-1]["choices"][0]["finish_reason"] == "length"
    assert chunks[-1]["usage"]["completion_tokens"] == 12


@both_backends
def test_logprobs_spell_the_text_streamed_or_not(site):
    body = prose(6, logprobs=True, top_logprobs=3)
    (choice,) = site.http.post("chat/completions", json=body).json()["choices"]
    entries = choice["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == choice["message"]["content"]
    assert all(len(entry["top_logprobs"]) == 3 and entry["logprob"] <= 0 for entry in entries)
    logprobs = [chunk["choices"][0].get("logprobs") for chunk in streamed(site, body)]
    assert [entry["token"] for part in logprobs if part for entry in part["content"]] == [
        e["token"] for e in entries
    ]


def test_max_completion_tokens_wins_and_the_default_is_what_the_context_leaves(site, checkpoints):
    client = site.client()
    assert client.chat.completions.create(**prose(9, max_completion_tokens=2)).usage.completion_tokens == 2
    site.run("models", "add", "short", str(checkpoints.firehose()), "--context-limit", "100")
    completion = client.chat.completions.create(**prose(None, model="short"))
    assert (completion.usage.total_tokens, completion.choices[0].finish_reason) == (100, "length")


@pytest.mark.parametrize("stream", [False, True])
@both_backends
def test_context_overflow_is_an_http_error_that_agents_recognise(site, stream):
    body = prose(stream=stream) | {"messages": [{"role": "user", "content": "apple " * 20_000}]}
    with pytest.raises(openai.BadRequestError) as refusal:
        site.client().chat.completions.create(**body)
    assert refusal.value.code == "context_length_exceeded"
    assert refusal.value.body["message"].startswith("This model's maximum context length is ")


@both_backends
def test_a_token_id_outside_the_vocabulary_is_refused_and_harms_nobody(site):
    refusal = site.http.post("chat/completions", json=prose(logit_bias={"999999": 5}))
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "logit_bias")
    assert site.http.post("chat/completions", json=prose(top_k=10**6)).status_code == 200


def test_a_real_model_streams_and_a_seed_repeats_it(site):
    client = site.client()
    ask = {"model": "smollm", "messages": [{"role": "user", "content": "What is the capital of France?"}]}
    chunks = list(client.chat.completions.create(**ask, temperature=0, max_tokens=12, stream=True))
    assert len(chunks) > 4
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    seeded = [
        client.chat.completions.create(**ask, temperature=1.8, seed=seed, max_tokens=4)
        for seed in (-1, -1, 2)
    ]
    first, again, other = (completion.choices[0].message.content for completion in seeded)
    assert first == again != other
