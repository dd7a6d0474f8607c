"""Batches through the official SDK."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.api.servers import everywhere
from tests.batches.support import (
    CHAT,
    assert_charged_once,
    chats,
    ended,
    jsonl,
    line,
    outcome,
    owner_of,
    start,
    until,
    upload,
)
from tests.support.asking import bearer, prose
from tests.support.deployment import LONG_AGO
from tests.support.waiting import eventually


def bodies_of(answers):
    return [each["response"]["body"] for each in answers]


@everywhere
def test_each_line_gets_what_it_would_get_alone(site):
    client = site.client(site.new_key())
    data = jsonl(prose(1 + n % 5, stream=n == 3) for n in range(80))
    created = start(client, data, metadata={"job": "night"})
    assert (created.status, created.output_file_id) == ("validating", None)
    batch, answers, _ = outcome(client, created)
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"job": "night"}, None)
    assert batch.created_at <= batch.in_progress_at <= batch.completed_at
    assert [each["custom_id"] for each in answers] == [f"line-{n}" for n in range(1, 81)]
    alone = [site.http.post("chat/completions", json=prose(n)).json()["choices"] for n in range(1, 6)]
    assert [body["choices"] for body in bodies_of(answers)] == alone * 16
    assert {body["service_tier"] for body in bodies_of(answers)} == {"flex"}
    assert site.record(answers[0]["response"]["request_id"])["transport"] == "batch"
    assert_charged_once(site, batch, answers)
    assert [each.id for each in client.batches.list()] == [batch.id]
    assert [each.id for each in client.files.list(purpose="batch_output")] == [batch.output_file_id]


def test_the_other_endpoints(site):
    client = site.client(site.new_key())
    bodies = {
        "responses": {
            "model": "firehose",
            "input": "script:prose",
            "max_output_tokens": 3,
            "background": True,
        },
        "completions": {"model": "firehose", "prompt": ["one", "two"], "max_tokens": 2, "temperature": 0},
        "embeddings": {"model": "minilm", "input": ["apples", "pears"]},
    }
    batches = [start(client, jsonl([body], f"/v1/{name}"), f"/v1/{name}") for name, body in bodies.items()]
    response, completion, vectors = (bodies_of(outcome(client, batch)[1])[0] for batch in batches)
    assert client.responses.retrieve(response["id"]).usage.output_tokens == 3
    assert (
        completion["choices"] == site.http.post("completions", json=bodies["completions"]).json()["choices"]
    )
    alone = site.http.post("embeddings", json=bodies["embeddings"]).json()
    assert vectors["data"][1]["embedding"] == pytest.approx(alone["data"][1]["embedding"], abs=1e-4)


def test_a_line_with_several_prompts_names_the_record_of_the_one_that_failed(site):
    client, endpoint = site.client(site.new_key()), "/v1/completions"
    body = {"model": "firehose", "prompt": ["one", "far too long " * 30_000], "max_tokens": 2}
    _, _, (error,) = outcome(client, start(client, jsonl([body], endpoint), endpoint))
    assert site.record(error["response"]["request_id"])["error_code"] == "context_length_exceeded"


def test_an_invalid_request_fails_alone(site):
    client = site.client(site.new_key())
    too_long = prose(messages=[{"role": "user", "content": "far too long " * 30_000}])
    lines = {
        line("good", prose()): None,
        line("field", prose(temperature="hot")): (400, "temperature"),
        line("model", prose(model="absent")): (404, "model"),
        line("long", too_long): (400, "messages"),
        line("url", prose(), "/v1/embeddings"): (400, "url"),
        line("method", prose()).replace("POST", "GET"): (400, "method"),
        line("no body", None): (400, "body"),
        line("half an emoji", prose(user="\ud83d")): None,
        line("no number", prose(temperature=float("nan"))): (400, None),
    }
    batch, answers, errors = outcome(client, start(client, "\n".join(lines).encode()))
    found = [(each["response"]["status_code"], each["response"]["body"]["error"]["param"]) for each in errors]
    assert (batch.status, found) == ("completed", [*filter(None, lines.values())])
    assert errors[0]["error"]["message"].startswith("Line 2: `temperature`")
    assert_charged_once(site, batch, answers)


def test_a_file_whose_lines_cannot_be_told_apart_fails_before_anything_runs(site):
    client = site.client(site.new_key())
    data = "\n".join([line("a", prose()), "", "{oops", line("a", prose())]).encode()
    batch = ended(client, start(client, data))
    assert (batch.status, batch.output_file_id, batch.error_file_id) == ("failed", None, None)
    found = [(error.line, error.code) for error in batch.errors.data]
    assert found == [(3, "invalid_json_line"), (4, "duplicate_custom_id")]
    assert site.sql("SELECT id FROM records_request WHERE user_id = ?", owner_of(site, batch)) == []
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)


@pytest.mark.parametrize(
    "fields",
    [{"endpoint": "/v1/moderations"}, {"completion_window": "1y"}, {"metadata": {"a": "b" * 513}}],
    ids=lambda fields: next(iter(fields)),
)
def test_a_bad_field_is_named(site, fields):
    body = {"input_file_id": upload(site.client(), chats(1)).id, "endpoint": CHAT} | fields
    response = site.http.post("batches", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, next(iter(fields)))


def start_held_up(site):
    """Two lines are answered, and the other three wait for the next minute."""
    client = site.client(site.new_key(user_requests_per_minute=2))
    batch = start(client, chats(5))
    return client, until(client, batch, lambda now: now.request_counts.completed == 2 and now.status_details)


def test_lines_wait_for_a_rate_limit_and_leave_it_to_their_owner(site):
    client, batch = start_held_up(site)
    assert "2 requests a minute" in batch.status_details
    assert client.chat.completions.create(**prose()).choices
    client.files.delete(batch.input_file_id)
    site.sql("UPDATE accounts_user SET requests_per_minute = 100 WHERE id = ?", owner_of(site, batch))
    assert len(outcome(client, batch)[1]) == 5
    eventually(lambda: not site.sql("SELECT id FROM batches_file WHERE id = ?", batch.input_file_id))


def test_expiry_keeps_the_results_so_far(site):
    client, batch = start_held_up(site)
    site.sql("UPDATE batches_batch SET expires_at = ? WHERE id = ?", LONG_AGO, batch.id)
    batch, answers, errors = outcome(client, batch)
    assert (batch.status, len(answers), bool(batch.expired_at)) == ("expired", 2, True)
    assert [(each["response"], each["error"]["code"]) for each in errors] == [(None, "batch_expired")] * 3


def test_cancelling_stops_running_lines_which_never_locked_out_their_owner(site):
    client, stranger = site.client(site.new_key(user_concurrent_requests=2)), site.client()
    batch = start(client, jsonl([prose()] * 2 + [prose(4000, n=32)] * 4))
    until(client, batch, lambda now: now.request_counts.completed == 2 and now.status_details)
    running = "SELECT id FROM records_request WHERE status = 'running' AND user_id = ?"
    assert len(site.sql(running, owner_of(site, batch))) == 2
    direct = client.chat.completions.create(**prose(1))
    for act in (stranger.batches.retrieve, stranger.batches.cancel):
        with pytest.raises(openai.NotFoundError):
            act(batch.id)
    assert client.batches.cancel(batch.id).status == "cancelling"
    batch, answers, errors = outcome(client, batch)
    assert (batch.status, [each["error"]["code"] for each in errors]) == (
        "cancelled",
        ["batch_cancelled"] * 4,
    )
    assert site.sql(running, owner_of(site, batch)) == []
    query = "SELECT prompt_tokens + completion_tokens AS used FROM records_request WHERE status = 'cancelled'"
    cut_short = sum(row["used"] for row in site.sql(f"{query} AND user_id = ?", owner_of(site, batch)))
    assert cut_short > 0
    assert_charged_once(site, batch, answers, besides=[direct], cut_short=cut_short)
    assert client.batches.cancel(batch.id).status == "cancelled"


def test_a_spent_budget_fails_the_rest(site):
    client = site.client(site.new_key(key_token_budget=300))
    batch, answers, errors = outcome(client, start(client, chats(30, max_tokens=80)))
    assert {each["error"]["code"] for each in errors} == {"insufficient_quota"}
    assert 300 <= batch.usage.total_tokens < 300 + bodies_of(answers)[0]["usage"]["total_tokens"]
    assert_charged_once(site, batch, answers)


def test_a_batch_beside_direct_requests_passes_a_budget_by_one_request(site):
    key = site.new_key(user_token_budget=3000)
    batch = start(client := site.client(key), chats(30, max_tokens=200))
    until(client, batch, lambda now: now.status == "in_progress")
    with ThreadPoolExecutor(20) as pool:
        for _ in range(20):
            pool.submit(site.http.post, "chat/completions", json=prose(200), headers=bearer(key))
    batch, _, _ = outcome(client, batch)
    query = "SELECT prompt_tokens + completion_tokens AS used FROM records_request WHERE user_id = ?"
    used = [row["used"] for row in site.sql(query, owner_of(site, batch))]
    assert 3000 <= sum(used) < 3000 + max(used)


def test_answers_stop_at_the_quota_and_the_other_lines_do_not_run(site):
    client = site.client(site.new_key())
    large = upload(client, b"{}")
    site.sql("UPDATE batches_file SET size = ? WHERE id = ?", 4096 * 2**20 - 100_000, large.id)
    batch, answers, errors = outcome(
        client, start(client, jsonl([prose(20, logprobs=True, top_logprobs=5)] * 200))
    )
    assert answers
    assert client.files.retrieve(batch.output_file_id).bytes < 100_000
    assert {each["error"]["code"] for each in errors} == {"file_quota_exceeded"}
    assert len(site.sql("SELECT id FROM records_request WHERE user_id = ?", owner_of(site, batch))) < 200


@pytest.mark.parametrize(
    "ending",
    [
        "UPDATE accounts_user SET oidc_subject = username WHERE id = ?",  # Linked, and not vouched for.
        "UPDATE accounts_user SET needs_team = true WHERE id = ?",
    ],
    ids=["refused", "teamless"],
)
def test_a_batch_from_the_dashboard_stops_with_its_owners_access(site, ending):
    client = site.client(site.new_key(user_requests_per_minute=1))
    client.chat.completions.create(**prose())  # So that every line has to wait.
    batch = start(client, chats(3))
    # As if it had been started with no key. Losing its claim makes the gateway read it anew.
    site.sql("UPDATE batches_batch SET key_id = NULL, claim = 'lost' WHERE id = ?", batch.id)
    claim = "SELECT id FROM batches_batch WHERE id = ? AND claim != 'lost'"
    eventually(lambda: site.sql(claim, batch.id))
    site.sql(ending, owner := owner_of(site, batch))
    query = "SELECT completed, failed FROM batches_batch WHERE id = ? AND ended_at IS NOT NULL"
    assert eventually(lambda: site.sql(query, batch.id)) == [{"completed": 0, "failed": 3}]
    assert len(site.sql("SELECT id FROM records_request WHERE user_id = ?", owner)) == 1


def test_revoking_its_key_fails_the_rest(site):
    _, batch = start_held_up(site)
    site.sql("UPDATE accounts_apikey SET revoked_at = ? WHERE user_id = ?", LONG_AGO, owner_of(site, batch))
    (user,) = site.sql("SELECT username FROM accounts_user WHERE id = ?", owner_of(site, batch))
    errors = outcome(site.client(site.new_key(user["username"])), batch)[2]
    assert [each["response"]["status_code"] for each in errors] == [401] * 3
