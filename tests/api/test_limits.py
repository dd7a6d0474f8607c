"""Limits, against two gateways that share PostgreSQL, and against one on SQLite."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date

import openai
import psutil
import pytest

from hosting.records.budgets import budget_period
from tests.support.asking import bearer, endless, prose, sse_events

pytestmark = pytest.mark.usefixtures("site_in")  # Keeps the module with the servers that it shares.
HOLDERS = pytest.mark.parametrize("holder", ["user", "key"])


@pytest.fixture(params=["embedded", "pair"])
def either(request, site_in):
    return request.getfixturevalue("pair") if request.param == "pair" else site_in(request.param)


def ask(site, key, body=None, turn=0):
    gateway = site.gateways[turn % len(site.gateways)]
    return site.http.post(f"{gateway.url}/v1/chat/completions", json=body or prose(2), headers=bearer(key))


def burst(site, key, body=None):
    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(lambda turn: ask(site, key, body, turn), range(20)))


@HOLDERS
def test_a_burst_gets_exactly_its_requests_a_minute(either, holder):
    responses = burst(either, either.new_key(**{f"{holder}_requests_per_minute": 5}))
    assert Counter(response.status_code for response in responses) == {200: 5, 429: 15}
    remaining = [r.headers["x-ratelimit-remaining-requests"] for r in responses if r.status_code == 200]
    assert sorted(remaining) == list("01234")
    refusal = next(response for response in responses if response.status_code == 429)
    assert refusal.json()["error"]["code"] == "rate_limit_exceeded"
    assert refusal.headers["x-ratelimit-limit-requests"] == "5"
    assert 1 <= int(refusal.headers["retry-after"]) <= 60


@HOLDERS
def test_a_slot_is_taken_while_a_request_runs_and_free_as_soon_as_it_ends(either, holder):
    key = either.new_key(**{f"{holder}_concurrent_requests": 1})
    assert [ask(either, key, turn=turn).status_code for turn in range(6)] == [200] * 6
    with either.http.stream("POST", "chat/completions", json=endless(), headers=bearer(key)) as running:
        assert ask(either, key, turn=1).status_code == 429
    either.record(running.headers["x-request-id"])
    assert ask(either, key).status_code == 200


def test_a_keys_limit_spares_the_users_other_keys_but_the_users_limit_does_not(site):
    tight = site.new_key("two-keys", key_requests_per_minute=1, user_requests_per_minute=2)
    other = site.new_key("two-keys")
    assert [ask(site, key).status_code for key in (tight, tight, other, other)] == [200, 429, 200, 429]


@HOLDERS
def test_a_spent_budget_is_insufficient_quota_and_the_sdk_does_not_retry(site, holder):
    key = site.new_key(**{f"{holder}_token_budget": 40})
    client = site.client(key).with_options(max_retries=2)
    assert client.chat.completions.create(**prose(20)).usage.total_tokens > 40
    with pytest.raises(openai.RateLimitError) as refusal:
        client.chat.completions.create(**prose())
    assert refusal.value.code == refusal.value.type == "insufficient_quota"
    assert refusal.value.response.request.headers["x-stainless-retry-count"] == "0"
    assert refusal.value.response.headers["x-ratelimit-remaining-tokens"] == "0"


def test_a_burst_cannot_run_far_past_a_budget(either):
    responses = burst(either, either.new_key(user_token_budget=500), prose(200))
    assert Counter(response.status_code for response in responses) == {200: 3, 429: 17}


def spent(responses):
    return [each.json()["usage"]["total_tokens"] for each in responses if each.status_code == 200]


def test_a_burst_with_many_choices_passes_a_budget_by_one_request(either):
    responses = burst(either, either.new_key(user_token_budget=1000), prose(40, n=16))
    assert {response.status_code for response in responses} == {200, 429}
    assert sum(spent(responses)) < 1000 + max(spent(responses))


def test_parallel_requests_far_from_a_budget_are_all_served_in_one_attempt(either):
    responses = burst(either, either.new_key(user_token_budget=50_000), prose(10**6, stop=" "))
    assert len(spent(responses)) == 20
    assert {len(either.record(each.headers["x-request-id"])["attempts"]) for each in responses} == {1}


def test_replies_that_outgrow_their_reservations_pass_a_budget_by_one_request(pair):
    key = pair.new_key(user_token_budget=7400)
    with ThreadPoolExecutor(3) as pool:
        responses = list(pool.map(lambda turn: ask(pair, key, prose(4000), turn), range(3)))
    records = [pair.record(response.headers["x-request-id"]) for response in responses]
    charged = [record["prompt_tokens"] + record["completion_tokens"] for record in records]
    assert 7400 <= sum(charged) < 7400 + max(charged)
    # Those that the budget has cut still get all that they are charged for, as at a token limit.
    replies = sorted((each.json() for each in responses), key=lambda reply: reply["usage"]["total_tokens"])
    assert [reply["usage"]["total_tokens"] for reply in replies] == sorted(charged)
    cut, whole = replies[0], replies[-1]
    assert cut["usage"]["completion_tokens"] < whole["usage"]["completion_tokens"] == 4000
    alone = ask(pair, pair.key, prose(cut["usage"]["completion_tokens"])).json()
    assert cut["choices"] == alone["choices"]
    assert "has spent its budget" in pair.record(cut["id"])["notes"][-1]
    assert ask(pair, key).json()["error"]["code"] == "insufficient_quota"


def test_a_cancelled_request_counts_what_it_used(site):
    key = site.new_key(user_token_budget=33)
    with site.http.stream("POST", "chat/completions", json=endless(), headers=bearer(key)) as response:
        next(sse_events(response))
    assert site.record(response.headers["x-request-id"])["status"] == "cancelled"
    assert ask(site, key).json()["error"]["code"] == "insufficient_quota"


def test_only_models_that_both_user_and_key_allow_are_seen_or_used(site):
    key = site.new_key(user_allowed_models=["firehose", "hermes"], key_allowed_models=["firehose", "glm"])
    assert [model.id for model in site.client(key).models.list()] == ["firehose"]
    assert [ask(site, key, prose(model=name)).status_code for name in ("firehose", "hermes", "glm")] == [
        200,
        404,
        404,
    ]


def test_a_budget_period_is_a_calendar_day_or_month():
    assert budget_period("day", date(2028, 2, 29)) == (date(2028, 2, 29), date(2028, 3, 1))
    assert budget_period("month", date(2027, 1, 31)) == (date(2027, 1, 1), date(2027, 2, 1))
    assert budget_period("month", date(2027, 12, 5)) == (date(2027, 12, 1), date(2028, 1, 1))


def test_open_streams_hold_no_thread_and_no_database_connection(pair):
    def held():
        connections = pair.sql(
            "SELECT count(*) AS n FROM pg_stat_activity WHERE datname = current_database()"
        )
        return psutil.Process(pair.gateway.pid).num_threads(), connections[0]["n"]

    burst(pair, pair.key)
    threads, connections = held()
    with ExitStack() as streams:
        for _ in range(30):
            streams.enter_context(pair.http.stream("POST", "chat/completions", json=endless(n=1)))
        threads_now, connections_now = held()
    # The fixed pools may still be filling.
    assert threads_now <= threads + 4
    assert connections_now <= connections + 4
