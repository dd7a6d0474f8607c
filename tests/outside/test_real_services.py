"""A second Russet must answer through the first as it does directly. So must mlx-lm's own server."""

import os
import sys

import pytest

from tests.outside.service import PIXEL
from tests.support.asking import CASE_BY_ID, case_request, prose
from tests.support.deployment import Gateway
from tests.support.waiting import eventually

PICTURE = f"data:image/png;base64,{PIXEL}"
SEEING = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}]
WEATHER = {"name": "weather", "input_schema": {"type": "object"}}


@pytest.fixture(scope="module")
def second(front, site_in):
    site = site_in("embedded")
    front.adopt(site, front.second_key)
    for name in ("hermes", "firehose", "minilm", "marco", "eyes"):
        fields = {"upstream": f"{site.url}/v1", "key_env": "SECOND_RUSSET_KEY"}
        front.admin("POST", "models", name=f"far-{name}", source=name, **fields)
    return site


def essence(reply):
    """Without what differs between any two replies."""
    if isinstance(reply, dict):
        passing = (
            "id",
            "call_id",
            "model",
            "created",
            "created_at",
            "completed_at",
            "signature",
            "input_tokens",
        )
        return {k: essence(v) for k, v in reply.items() if k not in passing and "cache" not in k}
    return (
        list(map(essence, reply))
        if isinstance(reply, list)
        else round(reply, 3)
        if type(reply) is float
        else reply
    )


HERMES = [
    id for id, case in CASE_BY_ID.items() if id.startswith("hermes-") and case["expect"].get("tool_calls")
]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        *(("/chat/completions", case_request(id)) for id in HERMES[:4]),
        ("/chat/completions", prose(n=2, logprobs=True, top_logprobs=1)),
        ("/chat/completions", {"model": "eyes", "messages": SEEING, "max_tokens": 3, "temperature": 0}),
        ("/completions", {"model": "firehose", "prompt": "script:prose", "max_tokens": 4, "temperature": 0}),
        ("/messages", prose(tools=[WEATHER])),
        ("/responses", {"model": "firehose", "input": "script:prose", "max_output_tokens": 16}),
        ("/embeddings", {"model": "minilm", "input": ["one", "two"]}),
        ("/rerank", {"model": "marco", "query": "fruit", "documents": ["a car", "an apple"]}),
    ],
)
def test_a_second_russet_answers_as_it_does_directly(front, second, path, body):
    direct, through = (
        second.http.post(path, json=body),
        front.http.post(path, json=body | {"model": f"far-{body['model']}"}),
    )
    assert (direct.status_code, through.status_code) == (200, 200), through.text
    assert essence(through.json()) == essence(direct.json())


def test_mlx_lms_server(front, checkpoints, tmp_path):
    folder = str(checkpoints.firehose())
    command = [sys.executable, "-m", "mlx_lm.server", "--model", folder, "--host", "127.0.0.1"]
    server = Gateway(command, os.environ | {"HF_HUB_OFFLINE": "1"}, tmp_path / "log")
    try:
        eventually(lambda: server.answers("/health"))
        front.admin("POST", "models", name="mlx", source=folder, upstream=server.url)
        own, through = (front.chat(model, max_tokens=8).json() for model in ("firehose", "mlx"))
    finally:
        server.stop()
    assert through["choices"] == own["choices"]
    assert through["usage"]["completion_tokens"] == 8
