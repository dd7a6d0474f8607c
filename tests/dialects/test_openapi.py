"""The OpenAPI description covers every route, and real replies fit it."""

import json
import re

import httpx
import jsonschema
import pytest
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema

from hosting.api import urls
from tests.dialects.support import WEATHER, cue, events_of
from tests.support.deployment import LOOPBACK

FUNCTION = {"name": "get_weather", "parameters": WEATHER}
MESSAGES = [{"role": "user", "content": cue("text-around-calls")}]
BODIES = {
    "/v1/chat/completions": {"messages": MESSAGES, "tools": [{"function": FUNCTION}], "logprobs": True},
    "/v1/responses": {"input": MESSAGES, "tools": [{"type": "function", **FUNCTION}], "top_logprobs": 1},
    "/v1/messages": {"messages": MESSAGES, "tools": [{"name": "get_weather", "input_schema": WEATHER}]},
    "/v1/completions": {"prompt": "~" * 32, "logprobs": 1},
}


@pytest.fixture(scope="module")
def description(site_in):
    return httpx.get(site_in("embedded").url + "/openapi.json", timeout=60, **LOOPBACK).json()


def test_it_is_valid_and_covers_every_route():
    generated = SchemaGenerator(urlconf=urls.__name__).get_schema(public=True)
    validate_schema(generated)
    assert not GENERATOR_STATS
    references = set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(generated)))
    assert references <= {f"#/components/schemas/{name}" for name in generated["components"]["schemas"]}
    served = [
        route for route in urls.urlpatterns if vars(route.callback.cls).get("schema", True)
    ]  # Others only refuse.
    routes = [re.sub(r"<\w+:(\w+)>", r"{\1}", f"/{route.pattern}") for route in served]
    assert list(generated["paths"]) == routes


@pytest.mark.parametrize("path", BODIES)
def test_replies_and_events_fit_it(site, description, path):
    def check(value, schema):
        jsonschema.Draft202012Validator(schema | {"components": description["components"]}).validate(value)

    def post(**fields):
        return site.http.post(site.url + path, json=body | fields)

    body = {"model": "hermes", "max_tokens": 200, **BODIES[path]}
    operation = description["paths"][path]["post"]
    replies = {status: response["content"] for status, response in operation["responses"].items()}
    check(body, operation["requestBody"]["content"]["application/json"]["schema"])
    check(post().json(), replies["200"]["application/json"]["schema"])
    check(post(model="absent").json(), replies["404"]["application/json"]["schema"])
    frame, *others = (
        each["properties"]["data"] for each in replies["200"]["text/event-stream"]["schema"]["anyOf"]
    )
    stream = post(stream=True)
    for event in events_of(stream):
        check(event, frame["contentSchema"])
    assert stream.text.endswith("data: [DONE]\n\n") == ({"const": "[DONE]"} in others)


@pytest.mark.parametrize("route", ["chat", "generate", "show", "tags", "ps", "version"])
def test_ollamas_replies_and_lines_fit_it(site, description, route):
    ((method, operation),) = description["paths"][f"/api/{route}"].items()
    body = {"model": "hermes", "messages": MESSAGES, "prompt": cue("plain")}
    body |= {"tools": [{"function": FUNCTION}]} if route == "chat" else {}
    for status, fields in (("200", {}), ("200", {"stream": False}), ("404", {"model": "absent"}))[
        : 3 if method == "post" else 1
    ]:
        response = site.http.request(method, f"{site.url}/api/{route}", json=body | fields)
        schema = operation["responses"][status]["content"][response.headers["content-type"]]["schema"]
        for line in response.text.splitlines():
            jsonschema.validate(json.loads(line), schema | {"components": description["components"]})


def test_the_page_loads_nothing_from_elsewhere(site):
    with httpx.Client(base_url=site.url, timeout=60, **LOOPBACK) as browser:
        page = browser.get("/docs/").text
        assets = re.findall(r'(?:src|<link [^>]*href)="([^"]+)"', page)
        assert "/openapi.json" in page
        assert assets
        assert all(asset.startswith("/static/") and browser.get(asset).is_success for asset in assets)


@pytest.mark.parametrize("path", [*BODIES, "/v1/messages/count_tokens", "/v1/tokens"])
def test_an_example_works_once_it_names_a_model(site, description, path):
    example = description["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert None not in example.values()
    shortened = {"model": "firehose", "max_tokens": 1, "max_output_tokens": 1}
    assert site.http.post(site.url + path, json=example | shortened).is_success
