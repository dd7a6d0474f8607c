"""Embeddings and reranking as clients see them, with real weights, embedded and in a fleet."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import numpy as np
import pytest

from tests.support.deployment import LOOPBACK
from tests.support.waiting import eventually

CATS = ["The cat sits on the mat.", "A kitten rests on a rug."]
BERLIN = {
    "model": "marco",
    "query": "How many people live in Berlin?",
    "documents": [
        "Berlin is well known for its museums.",
        {"text": "Berlin has 3.5 million inhabitants."},
        "",
    ],
}


@pytest.fixture(params=["embedded", "fleet"])
def site(request, site_in):
    return site_in(request.param)


@pytest.fixture
def gateway(site_in):
    return site_in("embedded")


def error_of(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def test_the_sdk_gets_the_checkpoints_vectors_and_leaves_a_record(site):
    raw = site.client().embeddings.with_raw_response.create(model="minilm", input=CATS)
    reply = raw.parse()
    cat, kitten = (np.array(each.embedding) for each in reply.data)
    assert cat @ kitten == pytest.approx(0.649, abs=0.001)
    assert (len(cat), np.linalg.norm(cat)) == (384, pytest.approx(1))
    record = site.record(raw.headers["x-request-id"])
    assert (record["api"], record["status"], record["completion_tokens"]) == ("embeddings", "completed", 0)
    assert record["prompt_tokens"] == reply.usage.prompt_tokens == 18
    as_floats = site.client().embeddings.create(model="minilm", input=CATS[1], encoding_format="float")
    np.testing.assert_allclose(as_floats.data[0].embedding, kitten, atol=1e-5)


def test_vectors_come_in_the_order_of_their_texts(gateway):
    texts = ["word " * (7 * number % 23 + 1) for number in range(40)]
    data = gateway.client().embeddings.create(model="minilm", input=texts, dimensions=16).data
    assert [each.index for each in data] == list(range(40))
    alone = gateway.client().embeddings.create(model="minilm", input=[101, *[2773] * 22, 102], dimensions=16)
    np.testing.assert_allclose(data[3].embedding, alone.data[0].embedding, atol=1e-5)


def test_a_long_text_is_refused_by_its_index_unless_it_may_be_truncated(site):
    body = {"model": "minilm", "input": ["short", "word " * 300]}
    error = error_of(site.http.post("embeddings", json=body))
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input[1]")
    spaces = site.http.post("embeddings", json=body | {"input": " " * 10**7})
    assert error_of(spaces)["code"] == "context_length_exceeded"
    for asked, tokens in [({"truncate": True}, 256), ({"truncate_prompt_tokens": 10}, 10)]:
        response = site.http.post("embeddings", json=body | asked)
        assert response.json()["usage"]["prompt_tokens"] == 3 + tokens
    assert "indices: 1." in site.record(response.headers["x-request-id"])["notes"][0]


def test_documents_are_ranked_best_first(site):
    reply = site.http.post("rerank", json=BERLIN).json()
    scores = [each["relevance_score"] for each in reply["results"]]
    assert [each["index"] for each in reply["results"]] == [1, 0, 2]
    assert 1 >= scores[0] > 0.99 > 0.1 > scores[1] >= scores[2] >= 0
    assert site.record(reply["id"])["prompt_tokens"] == reply["usage"]["total_tokens"] > 0
    unlimited = site.http.post("rerank", json=BERLIN | {"top_n": 0, "max_tokens_per_doc": 0}).json()
    assert len(unlimited["results"]) == len(BERLIN["documents"])
    top = site.http.post(f"{site.url}/v2/rerank", json=BERLIN | {"top_n": 1, "return_documents": True})
    assert [each["document"] for each in top.json()["results"]] == BERLIN["documents"][1:2]


def test_a_long_document_is_truncated_with_a_warning(gateway):
    body = BERLIN | {"documents": ["short", "word " * 600]}
    assert "indices: 1." in gateway.http.post("rerank", json=body).json()["meta"]["warnings"][0]
    assert error_of(gateway.http.post("rerank", json=body | {"truncate": False}))["param"] == "documents[1]"


@pytest.mark.parametrize(
    ("path", "body", "can_do"),
    [
        (
            "chat/completions",
            {"model": "minilm", "messages": [{"role": "user", "content": "Hi"}]},
            "embeddings",
        ),
        ("responses", {"model": "marco", "input": "Hi", "stream": True}, "rerank"),
        ("embeddings", {"model": "hermes", "input": "Hi"}, "chat/completions"),
        ("embeddings", {"model": "marco", "input": "Hi"}, "rerank"),
        ("rerank", BERLIN | {"model": "minilm"}, "embeddings"),
    ],
)
def test_a_model_of_another_kind_says_what_it_can_do(gateway, path, body, can_do):
    error = error_of(gateway.http.post(path, json=body))
    assert error["param"] == "model"
    assert f"/v1/{can_do}" in error["message"]


@pytest.mark.parametrize("site", ["fleet"], indirect=True)
def test_a_gateway_without_the_files_learns_the_kind_from_a_worker(site):
    site.sql("UPDATE catalog_servedmodel SET kind = '' WHERE name = 'minilm'")
    error = error_of(site.http.post("completions", json={"model": "minilm", "prompt": "Hi"}))
    assert "/v1/embeddings" in error["message"]
    eventually(lambda: site.http.get("models/minilm").json()["kind"] == "embedding")


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("embeddings", {"input": []}, "input"),
        ("embeddings", {"input": ["a", ""]}, "input[1]"),
        ("embeddings", {"input": [[]]}, "input[0]"),
        ("embeddings", {"input": ["a", 1]}, "input"),
        ("embeddings", {"input": [[1], [10**6]], "own_token_ids": True}, "input[1]"),
        ("embeddings", {"input": [[1820, 8415, 7731]]}, "input[0]"),  # As LangChain sends "the cat sat".
        ("embeddings", {"input": ["a"] * 2049}, "input"),
        ("embeddings", {"dimensions": 385}, "dimensions"),
        ("embeddings", {"encoding_format": "hex"}, "encoding_format"),
        ("embeddings", {"truncate": "middle"}, "truncate"),
        ("embeddings", {"truncate_prompt_tokens": 2}, "truncate_prompt_tokens"),
        ("rerank", {"documents": []}, "documents"),
        ("rerank", {"documents": [{"title": "a"}]}, "documents[0].text"),
        ("rerank", {"top_n": -1}, "top_n"),
        ("rerank", {"rank_fields": ["title"]}, "rank_fields"),
    ],
)
def test_bad_input_is_named(gateway, path, fields, param):
    body = BERLIN if path == "rerank" else {"model": "minilm", "input": "a"}
    assert error_of(gateway.http.post(path, json=body | fields))["param"] == param


def test_keys_and_budgets_apply(gateway):
    def post(key):
        body = {"model": "minilm", "input": CATS, "service_tier": "flex"}
        return gateway.http.post("embeddings", json=body, headers={"authorization": f"Bearer {key}"})

    assert post("rsk_wrong").status_code == 401
    assert post(gateway.new_key(key_allowed_models=["hermes"])).status_code == 404
    key = gateway.new_key(user_token_budget=18)
    assert post(key).json()["service_tier"] == "flex"
    assert error_of(post(key), 429)["code"] == "insufficient_quota"


def test_replies_fit_the_openapi_description(gateway):
    description = httpx.get(f"{gateway.url}/openapi.json", timeout=60, **LOOPBACK).json()
    for path, body in {"embeddings": {"model": "minilm", "input": CATS}, "rerank": BERLIN}.items():
        content = description["paths"][f"/v1/{path}"]["post"]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"] | {"components": description["components"]}
        jsonschema.Draft202012Validator(schema).validate(gateway.http.post(path, json=body).json())


@pytest.mark.parametrize("site", ["fleet"], indirect=True)
def test_a_job_that_loses_its_runner_is_finished_by_the_next(site):
    texts = [f"passage {number} " * 20 for number in range(100)]
    client = site.client()
    expected = client.embeddings.create(model="minilm", input=texts[:2]).data
    runners = {runner: runner.cpu_times().user for runner in site.workers[0].runners()}
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(client.embeddings.with_raw_response.create, model="minilm", input=texts)
        eventually(lambda: next((r for r in runners if r.cpu_times().user > runners[r] + 0.3), None)).kill()
        data = asked.result().parse().data
    record = site.record(asked.result().headers["x-request-id"])
    assert (record["status"], len(record["attempts"]), len(data)) == ("completed", 2, 100)
    np.testing.assert_allclose([e.embedding for e in data[:2]], [e.embedding for e in expected], atol=1e-5)
