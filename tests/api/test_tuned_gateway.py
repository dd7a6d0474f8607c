"""What shows only with settings other than the defaults: one slot, quick keep-alives, CORS, no excerpts."""

import openai
import pytest

from tests.support.asking import bearer, case_request, content, deltas, endless, prose, sse_events
from tests.support.deployment import Deployment

APP = "https://app.example"


@pytest.fixture(scope="module")
def tuned(checkpoints, tmp_path_factory):
    models = {"firehose": checkpoints.firehose(), "hermes": checkpoints.family("hermes")}
    settings = {"batch_size": 1, "keep_alive_seconds": 0.05, "max_requests_per_user": 2, "excerpt_days": 0}
    with Deployment(
        tmp_path_factory.mktemp("tuned"),
        models,
        cors_origins=APP,
        drain_seconds=0,
        response_quota_mb=1,
        **settings,
    ) as site:
        yield site.start()


def test_an_error_after_a_keep_alive_is_an_event_that_the_sdk_raises(tuned, checkpoints):
    # A model that is not loaded takes seconds to learn that the prompt is too long.
    cold = checkpoints.variant("cold", checkpoints.firehose())
    tuned.run("models", "add", "cold", str(cold), "--context-limit", "8")
    stream = tuned.client().chat.completions.create(**prose(model="cold", stream=True))
    assert next(stream).choices[0].delta.role == "assistant"
    with pytest.raises(openai.APIError, match="maximum context length is 8 tokens"):
        list(stream)


def test_a_queued_stream_gets_keep_alives_and_then_its_reply(tuned):
    with tuned.http.stream("POST", "chat/completions", json=endless()) as first:
        running = sse_events(first)
        next(chunk for chunk in running if content([chunk]))
        with tuned.http.stream("POST", "chat/completions", json=prose(1, stream=True)) as second:
            queued = sse_events(second)
            assert deltas([next(queued), next(queued), next(queued)])[1:] == [{}, {}]
            assert tuned.http.post("chat/completions", json=prose()).status_code == 429
            first.close()
            assert content(queued) == "Once"


def test_a_paused_stream_gets_keep_alives_and_then_carries_on(tuned):
    with tuned.http.stream("POST", "chat/completions", json=endless(service_tier="flex")) as flex:
        paused = sse_events(flex)
        next(chunk for chunk in paused if content([chunk]))
        with tuned.http.stream("POST", "chat/completions", json=endless()) as other:
            running = sse_events(other)
            next(chunk for chunk in running if content([chunk]))
            next(
                chunk
                for chunk in paused
                if deltas([chunk]) == [{}] and not chunk["choices"][0]["finish_reason"]
            )
        assert next(chunk for chunk in paused if content([chunk]))["service_tier"] == "flex"


def test_excerpts_can_be_switched_off(tuned):
    completion = tuned.client().chat.completions.create(**case_request("hermes-undeclared-name"))
    assert tuned.record(completion.id)["parser_failure_count"] == 1
    assert tuned.sql("SELECT * FROM records_excerpt") == []


def test_a_listed_origin_may_call_the_api_and_read_its_errors(tuned):
    def allowed_origin(response):
        return response.headers.get("access-control-allow-origin")

    for origin, expected in [(APP, APP), ("https://other.example", None)]:
        headers = {"origin": origin, "access-control-request-method": "POST"}
        assert allowed_origin(tuned.http.options("chat/completions", headers=headers)) == expected
        for key in (tuned.key, "wrong"):
            response = tuned.http.post(
                "chat/completions", json=prose(stream=True), headers=headers | bearer(key)
            )
            assert allowed_origin(response) == expected


def test_one_subject_cannot_take_all_of_its_apps_requests(tuned):
    def as_subject(subject):
        return bearer(tuned.http.post("tokens", json={"subject": subject}).json()["token"])

    with tuned.http.stream("POST", "chat/completions", json=endless(), headers=as_subject("one")):
        assert tuned.http.post("chat/completions", json=prose(), headers=as_subject("one")).status_code == 429
        with tuned.http.stream(
            "POST", "chat/completions", json=endless(), headers=as_subject("two")
        ) as other:
            assert other.status_code == 200


def test_stored_responses_are_bounded_for_each_user_and_each_visitor_of_an_app(tuned):
    unused = {"type": "web_search", "note": "a" * 300_000}  # A response repeats it, and no prompt holds it.
    body = {
        "model": "firehose",
        "input": "Hi",
        "max_output_tokens": 1,
        "tools": [unused],
        "tool_choice": "none",
    }

    def post(key, **fields):
        return tuned.http.post("responses", json=body | fields, headers=bearer(key))

    key = tuned.new_key()
    token = tuned.http.post("tokens", json={"subject": "visitor"}, headers=bearer(key)).json()["token"]
    assert [post(token).status_code for _ in range(2)] == [200, 413]
    *kept, refused = (post(key) for _ in range(4))
    assert [each.status_code for each in (*kept, refused)] == [200, 200, 200, 413]
    assert "RUSSET_RESPONSE_QUOTA_MB" in refused.json()["error"]["message"]
    assert post(key, store=False).status_code == post(tuned.new_key()).status_code == 200
    tuned.http.delete(f"responses/{kept[0].json()['id']}", headers=bearer(key))
    assert post(key).status_code == 200
