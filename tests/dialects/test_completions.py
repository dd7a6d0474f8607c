"""`POST /v1/completions`, read by the official SDK."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.core.environment import gateway_settings
from hosting.core.errors import ApiError
from hosting.dialects.completions.reader import split_prompts
from hosting.gateway import limits
from tests.api.servers import both_backends
from tests.conformance.load import TEXT
from tests.support.asking import bearer, endless, prose

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK calls this API legacy.

# A script depends on the position alone, and the first starts after 32 tokens.
REQUEST = {"model": "firehose", "prompt": "~" * 32, "temperature": 0}


def words(count):
    return " ".join(TEXT.split(" ")[:count])


@both_backends
def test_a_text_is_continued_for_sixteen_tokens(site, client):
    completion = client.completions.create(**REQUEST)
    assert (completion.choices[0].text, completion.choices[0].finish_reason) == (words(16), "length")
    assert site.record(completion.id)["api"] == "completions"


def test_streamed_equals_unstreamed(client):
    request = REQUEST | {"n": 2, "logprobs": 2, "max_tokens": 5}
    whole = client.completions.create(**request)
    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 10)
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text == "".join(choice.logprobs.tokens)
        assert [at for piece in pieces for at in piece.logprobs.text_offset] == choice.logprobs.text_offset
        assert pieces[-1].finish_reason == "length"


@pytest.mark.parametrize("prompt", [["~" * 32], [7] * 32, [[7] * 32]])
def test_a_prompt_may_be_token_ids_or_a_list_of_one(site, prompt):
    assert site.client().completions.create(**REQUEST | {"prompt": prompt}).choices[0].text == words(16)


@both_backends
def test_several_prompts_are_answered_in_order(client):
    request = REQUEST | {"prompt": ["~" * 32, "~" * 33], "n": 2, "max_tokens": 3}
    expected = [words(3)] * 2 + [words(4).removeprefix("Once")] * 2
    whole = client.completions.create(**request)
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(expected))
    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    texts = ["".join(c.choices[0].text for c in chunks if c.choices[0].index == i) for i in range(4)]
    assert (texts, {chunk.id for chunk in chunks}) == (expected, {last.id})
    assert last.usage.total_tokens == whole.usage.total_tokens == 65 + 12


def test_echo_and_stop(site):
    request = REQUEST | {"echo": True, "stop": " "}
    (choice,) = site.client().completions.create(**request).choices
    assert (choice.text, choice.finish_reason) == (REQUEST["prompt"] + "Once", "stop")
    chunks = site.client().completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": ["a", 1]}, "prompt"),
        ({"prompt": ["a"] * 129}, "prompt"),
        ({"prompt": ["a", [2**30]]}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [2**30]}, "prompt"),
        ({"prompt": "~" * 20_000}, "prompt"),
        ({"suffix": "end"}, "suffix"),
        ({"best_of": 3}, "best_of"),
        ({"guided_regex": "a+"}, "guided_regex"),
        ({"echo": True, "logprobs": 1, "suffix": "end"}, "echo"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(site, fields, param):
    response = site.http.post("completions", json=REQUEST | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_list_that_could_never_be_admitted_is_refused_whole(site):
    headers = bearer(site.new_key(user_requests_per_minute=3))

    def refused(**fields):
        response = site.http.post("completions", json={"model": "firehose"} | fields, headers=headers)
        return response.json().get("error", {}).get("param")

    assert refused(prompt=["a"] * 4) == "prompt"
    assert refused(prompt=["a"] * 3, suffix="x" * 11 * 2**20) == "suffix"
    assert site.http.post("chat/completions", json=prose(1), headers=headers).status_code == 200


@pytest.mark.django_db
def test_a_list_longer_than_a_gateway_keeps_open_is_refused(monkeypatch):
    settings = msgspec.structs.replace(gateway_settings, max_requests_per_user=8)
    monkeypatch.setattr(limits, "gateway_settings", settings)
    with pytest.raises(ApiError, match="you may make 2 at once"):
        split_prompts(REQUEST | {"prompt": ["a"] * 3}, Caller(User(pk=1), subject="visitor"))


@pytest.mark.django_db
def test_unknown_fields_are_not_copied_for_each_prompt():
    body = REQUEST | {"prompt": ["a", "b"], "unknown": 1, "stream_options": {"unknown": 1}}
    assert "unknown" not in repr(split_prompts(body, Caller(User(pk=1))))


def ask_many(site, key, count):
    body = REQUEST | {"prompt": [REQUEST["prompt"]] * count, "max_tokens": 1}
    return site.http.post("completions", json=body, headers=bearer(key))


@pytest.mark.parametrize("holder", ["user", "key"])
def test_a_refused_list_costs_nothing_and_is_told_when_it_will_fit(site, holder):
    key = site.new_key(**{f"{holder}_requests_per_minute": 4})
    for age in (40, 10):
        then = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%F %T")
        request_id = ask_many(site, key, 1).json()["id"]
        site.sql("UPDATE records_request SET created_at = ? WHERE id = ?", then, request_id)
    refusal = ask_many(site, key, 4)
    assert (refusal.status_code, refusal.headers["x-ratelimit-remaining-requests"]) == (429, "2")
    assert 20 < int(refusal.headers["retry-after"]) <= 50
    admitted = ask_many(site, key, 2)
    assert (admitted.status_code, admitted.headers["x-ratelimit-remaining-requests"]) == (200, "0")


def test_a_list_needs_a_free_slot_for_each_prompt(site):
    key = site.new_key(key_concurrent_requests=2, user_requests_per_minute=3)
    with site.http.stream("POST", "chat/completions", json=endless(), headers=bearer(key)):
        assert ask_many(site, key, 2).status_code == 429
        assert ask_many(site, key, 1).headers["x-ratelimit-remaining-requests"] == "1"


def test_a_list_is_not_refused_for_its_own_holds_on_the_budget(site):
    key = site.new_key(user_token_budget=1)
    assert len(ask_many(site, key, 2).json()["choices"]) == 2
    assert ask_many(site, key, 2).json()["error"]["code"] == "insufficient_quota"


def test_a_long_prompt_outlasts_those_of_its_list_that_have_spent_the_budget(site):
    body = REQUEST | {"model": "firehose", "prompt": ["a"] * 6, "max_tokens": 1100, "ignore_eos": True}
    reply = site.http.post("completions", json=body, headers=bearer(site.new_key(user_token_budget=1)))
    assert reply.json()["usage"]["completion_tokens"] == 6600


@pytest.mark.parametrize("prompt", ["a", ["a", "b"]])
def test_user_labels_the_record(site, prompt):
    completion = site.client().completions.create(model="firehose", prompt=prompt, max_tokens=1, user="ada")
    assert site.record(completion.id)["subject"] == "ada"
