"""`prediction`, and what speculation leaves in a record."""

import pytest

from tests.api.servers import both_backends
from tests.support.asking import prose


@both_backends
def test_it_changes_nothing_but_usage_and_the_count_of_drafts(site):
    create = site.client(site.new_key()).chat.completions.create
    plain = create(**prose(200))
    text = plain.choices[0].message.content
    parts = [{"type": "text", "text": part} for part in (text[:300], " An edit.", text[320:])]
    options = prose(200, prediction={"type": "content", "content": parts})
    reply = create(**options)
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == (text, 200)
    details = reply.usage.completion_tokens_details
    assert 180 < details.accepted_prediction_tokens < 200
    assert 0 < details.rejected_prediction_tokens < 30
    *_, last = create(**options | {"stream": True, "stream_options": {"include_usage": True}})
    assert last.usage.completion_tokens_details == details
    record = site.record(reply.id)
    assert 0 < record["accepted_draft_tokens"] < record["completion_tokens"] == 200


@pytest.mark.parametrize(
    "prediction",
    ["text", {"type": "file", "content": "a"}, {"type": "content"}, {"content": [{"type": "image_url"}]}],
)
def test_a_misshapen_one_is_refused_by_name(site, prediction):
    response = site.http.post("chat/completions", json=prose(prediction=prediction))
    assert response.status_code == 400
    assert response.json()["error"]["param"].startswith("prediction")
