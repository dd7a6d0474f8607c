"""A record says why its prompt was not all cached, and what that cost."""

import json

import pytest

from hosting.gateway.misses import Outline, _cause
from inference.jobs import Message
from tests.support.asking import bearer

SYSTEM = "Mind the rules. " * 12
TOOL = {"type": "function", "function": {"name": "read"}}


def history(turns, system=SYSTEM):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Why is that so?"}]
    for turn in range(turns):
        messages += [
            {"role": "assistant", "content": f"Because of the number {turn}."},
            {"role": "user", "content": f"And what of the number {turn + 1}, then?"},
        ]
    return messages


@pytest.fixture
def site(site_in):
    return site_in("embedded")


@pytest.fixture
def ask(site):
    """For a new user, whose conversation has had three turns."""
    key = site.new_key()

    def ask(messages, key=key, **fields):
        body = {"model": "hermes", "messages": messages, "max_tokens": 1} | fields
        headers = bearer(key) | {"user-agent": "apple-agent/1.2 (Mac)"}
        return site.record(site.http.post("/chat/completions", json=body, headers=headers).json()["id"])

    ask.turns = [ask(history(turns)) for turns in range(3)]
    return ask


def test_a_conversation_misses_only_when_it_is_new_and_keeps_two_outlines(site, ask):
    first, *later = records = [*ask.turns, ask(history(3)), ask(history(3)), ask(history(1))]
    assert (first["cache_miss"], first["missed_tokens"]) == ("new", first["prompt_tokens"])
    assert first["missed_ms"] == first["phases_ms"]["reading"]
    assert {(each["cache_miss"], each["missed_tokens"], each["missed_ms"]) for each in later} == {("", 0, 0)}
    assert [bool(site.record(each["id"])["outline"]) for each in records[:4]] == [False, False, True, True]
    assert ask([*history(0)[:1], {"role": "user", "content": "Another matter."}])["cache_miss"] == "new"
    assert ask(history(3), key=site.new_key())["cache_miss"] == "new"


def test_another_conversation_that_opens_with_the_same_messages_is_new(ask):
    for question in ("A long question. " * 9, "Another. " * 9):
        assert ask([*history(0), {"role": "user", "content": question}])["cache_miss"] in ("", "new")


def edited(place):
    return [each | {"content": "Pruned."} if at == place else each for at, each in enumerate(history(3))]


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        (history(3, "It is noon. " + SYSTEM), {}, "system prompt changed"),
        (history(0, "It is noon. " + SYSTEM), {}, "system prompt changed"),
        (history(3), {"tools": [TOOL]}, "tools changed"),
        (edited(1), {}, "history changed at message 2"),
        (edited(3), {}, "history changed at message 4"),
        (edited(4), {}, "history changed at message 5"),
        (history(3)[:1] + history(3)[3:], {}, "history changed at message 2"),
        (history(3), {"model": "qwen3_coder"}, "model changed"),
    ],
)
def test_a_change_is_named_and_costs_no_more_than_was_read_before(ask, messages, fields, cause):
    record = ask(messages, **fields)
    assert record["cache_miss"] == cause
    assert 0 < record["missed_tokens"] <= ask.turns[-1]["prompt_tokens"] - record["cached_tokens"]


def test_a_prefix_that_its_runner_has_lost_was_evicted(site, ask):
    (user,) = site.sql("SELECT user_id FROM records_request WHERE id = ?", ask.turns[0]["id"])
    site.sql("UPDATE accounts_user SET cache_secret = '' WHERE id = ?", user["user_id"])
    assert ask(history(3))["cache_miss"] == "evicted"


def test_the_command_shows_the_cause_and_the_client(site, ask):
    record = ask(edited(3))
    shown = json.loads(site.run("requests", "--json", "--last", "1").stdout)
    assert (shown["cache_miss"], shown["client"]) == (record["cache_miss"], "apple-agent")
    assert "outline" not in shown
    assert "history changed at message 4" in site.run("requests", "--last", "1").stdout


def test_reasoning_that_a_new_question_drops_is_a_change_of_history_despite_reminders():
    reminder = Message("user", "<system-reminder>Mind.</system-reminder>")
    step = Message("assistant", reasoning="Hm."), Message("tool", "Text."), reminder
    messages = Message("user", "Go."), *step, Message("assistant", "Done."), Message("user", "Next.")
    before, now = (Outline("m", "mac", 1, 2, bytes(4 * count), (10, 90)) for count in (4, 6))
    assert _cause(before, now, messages, 0, 10) == "history changed at message 2"
    assert _cause(before, now, (*messages[:4], *step), 0, 10) == "evicted"
