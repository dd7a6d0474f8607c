"""Each admitted request leaves one row, however it ends, and no prompt or reply."""

import json

import httpx
import pytest

from tests.api.servers import both_backends, everywhere
from tests.support.asking import case_request, endless, prose, sse_events
from tests.support.waiting import eventually


@both_backends
def test_the_command_shows_a_finished_request_with_its_parser_failures(site):
    completion = site.client().chat.completions.create(**case_request("hermes-undeclared-name"))
    site.record(completion.id)
    (record,) = map(json.loads, site.run("requests", "--json", "--last", "1").stdout.splitlines())
    expected = {
        "id": completion.id,
        "user": "tester",
        "key": site.key[:12],
        "model": "hermes",
        "status": "completed",
        "finish_reason": "tool_calls",
        "prompt_tokens": completion.usage.prompt_tokens,
        "completion_tokens": completion.usage.completion_tokens,
    }
    assert {field: record[field] for field in expected} == expected
    assert record["worker"] == record["attempts"][0]["worker"] != ""
    assert 0 <= record["queue_ms"] <= record["first_token_ms"] <= record["duration_ms"]
    assert [failure["format"] for failure in record["parser_failures"]] == ["hermes"]


@everywhere
def test_a_disconnect_stops_a_stream_and_is_recorded(site):
    with site.http.stream("POST", "chat/completions", json=endless()) as response:
        next(sse_events(response))
    record = site.record(response.headers["x-request-id"])
    assert (record["status"], record["finish_reason"]) == ("cancelled", "")
    assert 0 < record["completion_tokens"] < 8 * 4000


@everywhere
def test_a_disconnect_stops_an_unstreamed_request_too(site):
    key = site.new_key("impatient")
    with pytest.raises(httpx.ReadTimeout):
        site.http.post(
            "chat/completions",
            json=prose(4000, n=32),
            headers={"x-api-key": key, "authorization": ""},
            timeout=0.3,
        )
    query = "SELECT r.id FROM records_request r JOIN accounts_user u ON u.id = user_id WHERE username = ?"
    (row,) = eventually(lambda: site.sql(query, "impatient"))
    assert site.record(row["id"])["status"] == "cancelled"


@both_backends
def test_a_request_that_fails_after_admission_is_recorded_and_costs_nothing(site):
    response = site.http.post(
        "chat/completions", json=prose() | {"messages": [{"role": "user", "content": "a " * 20_000}]}
    )
    record = site.record(response.headers["x-request-id"])
    assert (record["status"], record["error_code"], record["prompt_tokens"]) == (
        "failed",
        "context_length_exceeded",
        0,
    )


def test_neither_the_database_nor_the_log_keeps_a_prompt_or_a_reply(site):
    messages = [
        {"role": "system", "content": "the-private-prompt"},
        {"role": "user", "content": "script:hermes-plain"},
    ]
    completion = site.client().chat.completions.create(model="hermes", messages=messages)
    site.record(completion.id)
    assert site.gateway.log.count(completion.id) == 1
    kept = (
        str([site.sql(f"SELECT * FROM records_{table}") for table in ("request", "excerpt")])
        + site.gateway.log
    )
    assert "the-private-prompt" not in kept
    assert "ferry" not in kept


def test_store_false_keeps_a_failures_kind_and_place_and_none_of_its_text(site):
    def failures(**fields):
        reply = site.client().chat.completions.create(**case_request("hermes-undeclared-name"), **fields)
        site.record(reply.id)
        joined = "records_parserfailure f LEFT JOIN records_excerpt ON f.id = failure_id"
        return site.sql(f"SELECT kind, position, output FROM {joined} WHERE request_id = ?", reply.id)

    [usual], [unstored] = failures(), failures(store=False)
    assert usual["output"]
    assert unstored == usual | {"output": None}


def test_a_failure_in_a_long_reply_keeps_16_kb_around_its_place(site, checkpoints):
    words = ("東京" * 16 + " ") * 120
    output = f'{words}<tool_call>\n{{"name": "unheard_of", "arguments": {{"a": "\0"}}}}\n</tool_call>{words}'
    folder = checkpoints.scripted("long-failure", "hermes", [{"id": "prose", "output": output}])
    site.run("models", "add", "long-failure", str(folder))
    tools = [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}}]
    completion = site.client().chat.completions.create(**prose(None, model="long-failure", tools=tools))
    site.record(completion.id)
    query = (
        "SELECT * FROM records_excerpt JOIN records_parserfailure f ON f.id = failure_id WHERE request_id = ?"
    )
    excerpt = site.sql(query, completion.id)[0]
    assert 15_000 < len(excerpt["output"].encode()) <= 16_000
    assert output.replace("\0", "␀").startswith(excerpt["output"], excerpt["start"])
    assert abs(excerpt["position"] - excerpt["start"] - excerpt["output"].index("unheard_of")) < 40
    assert json.loads(excerpt["delivered"])["tool_calls"][0]["name"] == "unheard_of"
    assert json.loads(excerpt["schemas"]) == {"ping": {"type": "object"}}


@both_backends
def test_the_record_says_that_a_request_waited_for_its_model(site, checkpoints):
    site.run("models", "add", "cold", str(checkpoints.firehose()), "--context-limit", "999")
    try:
        cold, warm = (
            site.record(site.client().chat.completions.create(**prose(5, model="cold")).id) for _ in range(2)
        )
    finally:
        site.run("models", "remove", "cold")
    assert cold["phases_ms"]["loading"] > 0
    assert sum(cold["phases_ms"].values()) == pytest.approx(cold["duration_ms"], abs=1)
    assert warm["phases_ms"].keys() == {"preparing", "slot", "reading", "writing"}
