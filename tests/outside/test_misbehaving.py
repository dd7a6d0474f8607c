"""Whatever a service does, the client gets a true ending and there is one true record."""

import itertools
import json
import time
from email.utils import formatdate

import pytest

from tests.outside.conftest import PROVIDER_KEY, SECRET_KEY
from tests.outside.service import (
    CUT,
    DONE,
    HANG,
    HELLO,
    PIXEL,
    MockService,
    Whole,
    call,
    delta,
    refusal,
    usage,
)
from tests.support.asking import content, sse_events
from tests.support.services import free_port
from tests.support.waiting import eventually

TOO_LONG = (
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens."
)


def test_only_what_was_asked_for_is_sent_and_the_services_counts_are_kept(front):
    counts = usage(
        11, 7, prompt_tokens_details={"cached_tokens": 4}, completion_tokens_details={"reasoning_tokens": 5}
    )
    model = front.outside([delta(reasoning="Hm."), *HELLO[:4], counts, DONE], temperature=0.5)
    response = front.chat(model, text="Hi", user="alice")
    reply, record = response.json(), front.record_of(response)
    path, headers, body = front.service.asked[-1]
    assert (path, headers["authorization"]) == ("/v1/chat/completions", f"Bearer {PROVIDER_KEY}")
    assert body == {
        "model": model,
        "messages": [{"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0.5,
    }
    message = reply["choices"][0]["message"]
    assert (message["content"], message["reasoning_content"]) == ("Hello there", "Hm.")
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 5
    assert [record[f"{x}_tokens"] for x in ("prompt", "cached", "completion")] == [11, 4, 7]
    assert (record["status"], record["notes"]) == ("completed", [])
    front.chat(model, seed=5)
    assert front.service.bodies(model)[-1]["seed"] == 5


@pytest.mark.parametrize(
    ("answer", "status", "code"),
    [
        (refusal(400, "Bad temperature."), 400, "invalid_request"),
        (refusal(400, TOO_LONG), 400, "context_length_exceeded"),
        (refusal(400, "Too long.", code="context_length_exceeded"), 400, "context_length_exceeded"),
        (refusal(401, f"Incorrect key {PROVIDER_KEY}."), 502, "upstream_error"),
        (refusal(404, "No such model."), 502, "upstream_error"),
        (refusal(429, "Slow down."), 429, "rate_limit_exceeded"),
        (refusal(429, "Pay up.", code="insufficient_quota"), 502, "upstream_error"),
        (refusal(500, f"Bearer {PROVIDER_KEY} and {PROVIDER_KEY[:12]}***\0"), 502, "upstream_error"),
        (Whole(503, b"<html>Down</html>"), 503, "unavailable"),
        (Whole(200, b"<html>Sign in</html>"), 502, "upstream_error"),
        (Whole(200, {}), 502, "upstream_error"),
        ([DONE], 502, "upstream_error"),
        ([{"error": {"message": "Overloaded", "type": "overloaded_error"}}], 503, "unavailable"),
        ([delta(content="x", index=3)], 502, "upstream_error"),
        ([delta("content_filter"), DONE], 400, "content_filter"),
    ],
)
def test_an_error_gets_a_status_that_is_true_for_the_client(front, answer, status, code):
    model = front.outside(answer)
    response = front.chat(model)
    record = front.record_of(response)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert (record["status"], record["error_code"], record["prompt_tokens"]) == ("failed", code, 0)
    assert len(front.service.bodies(model)) == 1
    assert PROVIDER_KEY[:12] not in response.text + str(record) + front.gateway.log


def test_retry_after_is_passed_on_as_a_number_or_a_date(front):
    for given, least, most in (
        ("17", 17, 17),
        (formatdate(time.time() + 60, usegmt=True), 30, 60),
        ("soon", 2, 2),
    ):
        response = front.chat(front.outside(refusal(429, "Wait.", {"retry-after": given})))
        assert least <= int(response.headers["retry-after"]) <= most


def test_a_redirect_is_not_followed(front):
    with MockService() as elsewhere:
        response = front.chat(
            front.outside(Whole(307, {}, {"location": f"{elsewhere.url}/chat/completions"}))
        )
        elsewhere.shutdown()
    assert (response.status_code, elsewhere.asked) == (502, [])


def test_a_service_that_is_absent_or_silent_is_unavailable(front):
    for model in (front.outside(None, upstream=f"http://127.0.0.1:{free_port()}/v1"), front.outside([HANG])):
        assert front.chat(model).json()["error"]["code"] == "unavailable"


@pytest.mark.parametrize(
    "ending", [[CUT], [], [b"data: {nonsense\n\n"], [{"error": "Oops"}, DONE], [delta("error")]]
)
def test_a_cut_stream_fails_and_is_charged_for_what_came(front, ending):
    response = front.chat(front.outside([delta(content="word " * 20), *ending]), stream=True)
    *chunks, last = sse_events(response)
    record = front.record_of(response)
    assert (content(chunks), last["error"]["code"]) == ("word " * 20, "upstream_error")
    assert not any(choice["finish_reason"] for chunk in chunks for choice in chunk["choices"])
    assert (record["status"], record["completion_tokens"], len(record["attempts"])) == ("failed", 25, 1)


@pytest.mark.parametrize("ending", [[DONE], [CUT], [usage(-1, "many"), DONE], [usage(0, 0), DONE]])
def test_missing_usage_is_estimated(front, ending):
    response = front.chat(front.outside([*HELLO[:4], *ending]))
    record = front.record_of(response)
    assert response.json()["choices"][0]["finish_reason"] == "stop"
    assert record["prompt_tokens"] > 0
    assert record["completion_tokens"] == response.json()["usage"]["completion_tokens"] == 3
    assert "estimates" in record["notes"][0]


def test_a_stream_with_a_byte_order_mark_comments_and_crlf(front):
    first = b"\xef\xbb\xbfdata:" + json.dumps(delta(content="Oh! ", tool_calls=[{}])).encode() + b"\r\n\r\n"
    reply = front.chat(front.outside([first, b": waiting\n\n", *HELLO])).json()
    assert reply["choices"][0]["message"]["content"] == "Oh! Hello there"


def test_a_refusal_that_quotes_the_prompt_is_recorded_without_it(front):
    fault = {"loc": ["body", "messages", 0], "msg": "Not allowed", "input": "my private words"}
    record = front.record_of(front.chat(front.outside(Whole(422, {"detail": [fault]}))))
    assert "Not allowed" in record["error_message"]
    assert "private" not in str(record)


def test_a_service_that_does_not_stream(front):
    whole = {
        "choices": [{"message": {"content": "Hi"}, "finish_reason": "length"}],
        "usage": usage(3, 1)["usage"],
    }
    chunks = list(sse_events(front.chat(front.outside(Whole(200, whole)), stream=True)))
    assert (content(chunks), chunks[-1]["choices"][0]["finish_reason"]) == ("Hi", "length")


def test_a_service_that_never_stops_is_cut_off(front):
    reply = front.chat(front.outside(lambda _: itertools.repeat(delta(content="a"))), max_tokens=5).json()
    assert reply["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    "calls",
    [
        [
            call(0, '{"x"', "a", "1"),
            call(1, "", "b", "2"),
            delta(content="So"),
            call(1, "{}"),
            call(0, ": 1}"),
        ],
        [call(0, '{"x": 1}', "a", "1"), call(0, "", "b", "2"), delta(content="So")],
        [call(None, {"x": 1}, "a"), call(None, "{}", "b"), delta(content="So")],
    ],
    ids=["interleaved", "one index", "no index or id"],
)
def test_calls_come_whole_and_in_order(front, calls):
    model = front.outside([*calls, delta("stop"), DONE])
    asked = {"model": model, "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
    reply = front.http.post("/messages", json=asked).json()
    first, second, text = reply["content"]
    assert [(x["name"], x["input"]) for x in (first, second)] == [("a", {"x": 1}), ("b", {})]
    assert (text["text"], reply["stop_reason"]) == ("So", "tool_use")
    assert first["id"] != second["id"]


def test_fields_that_a_strict_service_refuses_are_mended(front):
    def strict(body):
        if "max_tokens" in body:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return refusal(400, "Unknown: 'chat_template_kwargs'.") if "chat_template_kwargs" in body else HELLO

    response = front.chat(model := front.outside(strict), max_tokens=9, chat_template_kwargs={"a": 1})
    assert front.service.bodies(model)[-1]["max_completion_tokens"] == 9
    assert front.record_of(response)["notes"] == [
        "The outside service refused chat_template_kwargs, which was left out."
    ]


def test_a_limit_that_is_too_generous_is_dropped_and_not_taken_for_an_overflow(front):
    too_many = refusal(400, "'max_tokens' is too large: 32000. The maximum context length is 8192 tokens.")
    model = front.outside(lambda body: too_many if "max_tokens" in body else HELLO)
    assert front.chat(model, max_tokens=32000).status_code == 200


def test_a_tools_picture_follows_the_results_as_the_users(front):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "see", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [image]}]},
    ]
    front.http.post(
        "/messages", json={"model": (model := front.outside(HELLO)), "max_tokens": 9, "messages": messages}
    )
    _, called, result, shown = front.service.bodies(model)[0]["messages"]
    assert called["tool_calls"][0]["id"] == result["tool_call_id"] == "c1"
    assert (shown["role"], shown["content"][1]["image_url"]["url"]) == (
        "user",
        f"data:image/png;base64,{PIXEL}",
    )


def test_a_client_that_leaves_ends_the_request(front):
    body = {"model": front.outside([delta(content="Hi"), HANG]), "input": "Hi", "stream": True}
    front.service.left.clear()
    with front.http.stream("POST", "/responses", json=body) as response:
        next(event for event in sse_events(response) if event.get("delta") == "Hi")
    assert front.service.left.wait(3)
    record = front.record_of(response)
    assert (record["status"], record["completion_tokens"]) == ("cancelled", 1)


def test_a_budget_counts_the_services_tokens(front):
    model, key = front.outside([*HELLO[:4], usage(3000, 2000), DONE]), front.new_key(user_token_budget=5000)
    assert front.chat(model, key).status_code == 200
    assert front.chat(model, key).json()["error"]["code"] == "insufficient_quota"


def test_vectors_are_put_in_order_and_must_all_be_there(front):
    data = [{"index": 1, "embedding": [0.0, 1.0]}, {"index": 0, "embedding": [1.0, 0.5]}]
    asked = {"model": front.outside(Whole(200, {"data": data})), "input": ["a", "b"]}
    reply = front.http.post("/embeddings", json=asked).json()
    assert [each["embedding"] for each in reply["data"]] == [[1.0, 0.5], [0.0, 1.0]]
    for change in ({"input": ["a", "b", "c"]}, {"dimensions": 1}):
        assert front.http.post("/embeddings", json=asked | change).status_code == 502


def test_pdfs_and_recordings_stay_at_home_and_a_history_with_a_pdf_goes_on(front):
    model = front.outside(HELLO)
    turn = {"role": "user", "content": [{"type": "file", "file": {"file_data": "JVBERi0xLjQK"}}]}
    recording = front.http.post("/audio/transcriptions", files={"file": b"RIFF"}, data={"model": model})
    for answer in (front.chat(model, messages=[turn]), recording):
        assert (answer.status_code, "outside service" in answer.text) == (400, True)
    assert not front.service.bodies(model)
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    assert front.chat(model, messages=[turn, *later]).status_code == 200
    assert "which you cannot read" in front.service.bodies(model)[0]["messages"][0]["content"]


def test_counting_asks_nobody_and_tokenizing_is_refused(front):
    model = front.outside(HELLO)
    asked = {"model": model, "messages": [{"role": "user", "content": "word " * 100}]}
    assert 100 < front.http.post("/messages/count_tokens", json=asked).json()["input_tokens"] < 200
    assert front.http.post(f"{front.url}/tokenize", json=asked).status_code == 400
    assert not front.service.bodies(model)


@pytest.mark.parametrize("variable", ["COPY_OF_SECRET", "NOT_SET_ANYWHERE"])
def test_a_variable_that_holds_no_providers_key_sends_nothing(front, variable):
    response = front.chat(model := front.outside(HELLO, key_env=variable))
    assert (response.status_code, front.service.bodies(model)) == (502, [])
    assert variable in response.text
    assert SECRET_KEY not in response.text


def test_batches_and_readyz_need_no_mac(front, macs_down):
    answers = iter([refusal(429, "Wait.", {"retry-after": "1"})])
    model = front.outside(lambda _: next(answers, HELLO))
    assert front.gateway.answers("/readyz")
    assert front.run_batch(*[model] * 12) == (12, 0)
    query = "SELECT SUM(completion_tokens) AS n FROM records_usage WHERE model = ?"
    eventually(lambda: front.sql(query, model) == [{"n": 12 * 7}])
