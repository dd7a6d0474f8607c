"""Where a request goes when its model cannot answer, and where it never goes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.outside.service import CUT, HANG, HELLO, delta, refusal
from tests.support.asking import bearer, endless, sse_events
from tests.support.hub import REPO
from tests.support.waiting import eventually

DOWN = refusal(503, "Down.")
TOO_LONG = refusal(400, "Too long.", code="context_length_exceeded")


@pytest.fixture
def backed_up(front):
    """Gives "firehose" an outside fallback."""

    def back_up(*causes, answer=HELLO, **fields):
        spare = front.outside(answer)
        front.admin("PATCH", "models/firehose", fallbacks=[spare], fallback_on=causes, **fields)
        return spare

    yield back_up
    front.admin("PATCH", "models/firehose", fallbacks=[])


def told(front, response):
    record = front.record_of(response)
    assert response.json()["model"] == record["model"]
    return record["model"], record["fallback_from"], record["fallback_reason"]


def test_with_every_mac_down(front, macs_down, backed_up):
    spare = backed_up()
    assert told(front, front.chat("firehose")) == (spare, "firehose", "unavailable")
    assert front.chat("firehose", service_tier="flex").status_code == 503
    assert front.chat("firehose", front.new_key(key_allowed_models=["firehose"])).status_code == 503
    batch = front.start_batch("firehose")
    eventually(
        lambda: front.sql("SELECT 1 FROM batches_batch WHERE id = ? AND obstacle LIKE 'No worker%'", batch)
    )
    front.http.post(f"/batches/{batch}/cancel")
    assert len(front.service.bodies(spare)) == 1
    ollama = {"model": "firehose:latest", "prompt": "Hi", "stream": False}
    assert front.http.post(f"{front.url}/api/generate", json=ollama).json()["model"] == spare


def test_a_prompt_that_is_too_long(front, checkpoints):
    spare = front.outside(HELLO)
    small = {"name": "small", "source": str(checkpoints.firehose()), "context_limit": 16}
    front.admin("POST", "models", **small, fallbacks=[spare])
    assert front.chat("small", text="word " * 50).json()["error"]["code"] == "context_length_exceeded"
    front.admin("PATCH", "models/small", fallback_on=["context"])
    assert told(front, front.chat("small", text="word " * 50)) == (spare, "small", "context")
    front.admin("DELETE", "models/small")


def test_a_model_that_cannot_load(front, checkpoints):
    spare, folder = front.outside(HELLO), checkpoints.variant("damaged-later", checkpoints.firehose())
    front.admin("POST", "models", name="damaged", source=str(folder), fallbacks=[spare])
    for path in folder.glob("*.safetensors"):
        path.write_bytes(b"not weights")
    assert told(front, front.chat("damaged")) == (spare, "damaged", "unavailable")


def test_a_download_is_left_or_waited_for_and_the_record_says_how_long(front, checkpoints):
    hub, leaving = front.hub, {"fallbacks": [front.outside(HELLO)], "fallback_on": ["busy"]}
    hub.files = {path.name: path.read_bytes() for path in checkpoints.firehose().iterdir()}
    hub.weights_quota, hub.stalls = 0, True
    front.admin("POST", "models", name="far", source=REPO, **leaving, fallback_wait=0.2)
    eventually(lambda: "download" in front.record_of(front.chat("far"))["phases_ms"])

    front.admin("PATCH", "models/far", fallbacks=[])
    asked = {"model": "far", "max_tokens": 2, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    with front.http.stream("POST", "/chat/completions", json=asked) as response:  # It opens at a keep-alive.
        hub.weights_quota = float("inf")
        hub.closing.set()
        response.read()
    record = front.record_of(response)
    front.admin("DELETE", "models/far")
    assert (record["model"], record["status"]) == ("far", "completed")
    assert {"download", "loading", "reading", "writing"} <= record["phases_ms"].keys()


def test_a_busy_model_is_left_and_waited_for_again_if_its_fallback_fails(front, backed_up):
    with (
        ThreadPoolExecutor() as pool,
        front.http.stream("POST", "/chat/completions", json=endless(n=1, ignore_eos=True)) as hog,
    ):
        events = sse_events(hog)
        next(chunk for chunk in events if chunk["choices"][0]["delta"].get("content"))
        spare = backed_up("busy", fallback_wait=0.05)
        assert told(front, front.chat("firehose", max_tokens=1)) == (spare, "firehose", "busy")
        spare = backed_up("busy", answer=DOWN, fallback_wait=0.05)
        waiting = pool.submit(front.chat, "firehose", max_tokens=1)
        eventually(lambda: front.service.bodies(spare))
    response = waiting.result()
    assert told(front, response) == ("firehose", "", "")
    assert len(front.record_of(response)["attempts"]) == 3


def test_an_outside_model_falls_back_to_a_local_one(front):
    model = front.outside(DOWN, fallbacks=["firehose"])
    response = front.chat(model, max_tokens=3)
    assert told(front, response) == ("firehose", model, "unavailable")
    assert response.json()["usage"]["completion_tokens"] == 3


def test_a_stream_names_only_the_model_that_answers(front):
    spare = front.outside(HELLO)
    model = front.outside([HANG], fallbacks=[spare], fallback_on=["busy"], fallback_wait=0.8)
    asked = {"model": model, "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    assert next(sse_events(front.http.post("/messages", json=asked)))["message"]["model"] == spare


def test_never_after_the_first_token_nor_for_another_cause(front):
    spare = front.outside(HELLO)
    for answer, status in (([delta(content="Hi"), CUT], 502), (TOO_LONG, 400), (refusal(400, "Bad."), 400)):
        assert front.chat(front.outside(answer, fallbacks=[spare])).status_code == status
    assert not front.service.bodies(spare)


def test_each_model_of_a_circle_is_tried_once_and_the_first_error_is_told(front):
    third = front.outside(refusal(400, "Bad."))
    second = front.outside(DOWN, fallbacks=[third])
    first = front.outside(DOWN, fallbacks=[second])
    front.admin("PATCH", f"models/{second}", fallbacks=[first, third])
    assert front.chat(first).status_code == 503
    assert [len(front.service.bodies(each)) for each in (first, second, third)] == [1, 1, 1]


def test_a_russet_that_leads_to_itself_gives_up(front):
    front.adopt(front, front.second_key)
    fields = {"upstream": f"{front.url}/v1", "key_env": "SECOND_RUSSET_KEY"}
    front.admin("POST", "models", name="mirror", source="mirror", **fields)
    assert front.chat("mirror").status_code == 503
    assert len(front.sql("SELECT id FROM records_request WHERE model = 'mirror'")) == 3


@pytest.mark.parametrize("marked", ["user", "key", "team", "another team"])
def test_nothing_gets_around_local_only(front, macs_down, backed_up, marked):
    spare, user = backed_up(), marked.replace(" ", "-")
    front.admin("PATCH", f"models/{spare}", aliases=[f"{spare}-alias", f"{spare}-any*"])
    front.admin("POST", "teams", name=f"{user}-a", members=[user], local_only=marked == "team")
    front.admin("POST", "teams", name=f"{user}-b", members=[user], local_only=marked == "another team")
    front.admin("PATCH", f"users/{user}", local_only=marked == "user")
    key = front.admin("POST", "keys", user=user, team=f"{user}-a", local_only=marked == "key")["secret"]
    token = front.http.post("/tokens", json={"subject": "s"}, headers=bearer(key)).json()["token"]
    for secret in (key, token):
        for name in (spare, f"{spare}-alias", f"{spare}-anything"):
            assert front.chat(name, secret).status_code == 404
        assert front.chat("firehose", secret).status_code == 503
    for listing in ("/models", f"{front.url}/api/tags"):
        assert spare in front.http.get(listing).text
        assert spare not in front.http.get(listing, headers=bearer(key)).text
    asked = {"model": spare, "messages": [{"role": "user", "content": "Hi"}]}
    assert front.http.post("/messages/count_tokens", json=asked, headers=bearer(key)).status_code == 404
    assert front.run_batch(spare, key=key) == (0, 1)
    assert not front.service.bodies(spare)


def test_flex_work_goes_outside_only_by_name(front):
    model = front.outside(HELLO, aliases=["far"])
    front.admin("PUT", "aliases/mixed", targets={model: 99, "firehose": 1})
    assert front.chat("far", service_tier="flex").status_code == 403
    assert front.record_of(front.chat("mixed", service_tier="flex", max_tokens=1))["model"] == "firehose"
    assert not front.service.bodies(model)
    assert front.chat(model, service_tier="flex").status_code == 200
