"""Asking for the flex tier, and being told of it. tests/runner/test_preemption.py has what it does."""

import pytest

from tests.api.servers import both_backends
from tests.support.asking import bearer, prose

ASK = {"model": "firehose", "input": "Hello", "max_output_tokens": 2}


@pytest.mark.parametrize(
    ("asked", "served"), [("flex", "flex"), ("Flex", "flex"), ("priority", "default"), (None, None)]
)
@both_backends
def test_a_chat_reply_names_its_tier(site, asked, served):
    create = site.client().chat.completions.create
    assert create(**prose(2), service_tier=asked).service_tier == served
    assert {chunk.service_tier for chunk in create(**prose(2, stream=True), service_tier=asked)} == {served}


def test_a_response_keeps_its_tier(site):
    responses = site.client().responses
    flex = responses.create(**ASK, service_tier="flex")
    assert flex.service_tier == responses.retrieve(flex.id).service_tier == "flex"
    assert responses.create(**ASK).service_tier == "default"


def test_a_marked_key_is_flex_in_every_api_whatever_it_asks(site):
    key = site.run("keys", "create", "night", "--flex").stdout.strip()

    def post(path, **body):
        body = {"model": "firehose", "max_tokens": 2, "service_tier": "auto"} | body
        return site.http.post(path, json=body, headers=bearer(key)).json()

    assert post("chat/completions", **prose(2))["service_tier"] == "flex"
    assert post("responses", **ASK)["service_tier"] == "flex"
    assert post("completions", prompt=["a", "b"])["service_tier"] == "flex"
    assert post("messages", messages=[{"role": "user", "content": "a"}])["usage"]["service_tier"] == "batch"
    site.run("keys", "flex", key[:12], "--off")
    assert post("chat/completions", **prose(2))["service_tier"] == "default"
