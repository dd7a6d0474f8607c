"""What is wrong is refused by name; what is merely untidy works."""

import json
import socket

import pytest

from hosting.transport import bounds
from tests.api.servers import both_servers
from tests.support.asking import prose

MALFORMED_TYPE = {"content-type": "a/b; x*=bogus''%41"}


def user_says(content):
    return {"messages": [{"role": "user", "content": content}]}


def tool(name="f", **function):
    return {"type": "function", "function": {"name": name, **function}}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


REFUSED = [
    ("model", {"model": None}),
    ("messages", {"messages": []}),
    ("messages", {"messages": "hello"}),
    ("messages", {"messages": [{"role": "user", "content": ""}] * (bounds.MAX_MESSAGES + 1)}),
    ("messages[0].role", {"messages": [{"role": "wizard", "content": "x"}]}),
    ("messages[0].role", {"messages": [{"content": "x"}]}),
    ("messages[0].content", user_says(None)),
    ("messages[0].content", user_says(7)),
    (
        "messages[0].content[1]",
        user_says([{"type": "text", "text": "x"}, {"type": "image_url", "image_url": {}}]),
    ),
    ("temperature", {"temperature": 2.5}),
    ("temperature", {"temperature": "hot"}),
    ("top_p", {"top_p": -0.1}),
    ("max_tokens", {"max_tokens": 0}),
    ("max_tokens", {"max_tokens": True}),
    ("n", {"n": bounds.MAX_CHOICES + 1}),
    ("stop", {"stop": ["x"] * (bounds.MAX_STOP_STRINGS + 1)}),
    ("stop", {"stop": "x" * (bounds.MAX_STOP_LENGTH + 1)}),
    ("logit_bias", {"logit_bias": {"cat": 1}}),
    ("logit_bias", {"logit_bias": {"5": 101}}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("tools", {"tools": [tool(), tool()]}),
    ("tools", {"tools": [tool(f"f{i}") for i in range(bounds.MAX_TOOLS + 1)]}),
    ("tools[0].custom", {"tools": [{"type": "custom"}]}),
    ("tools[0].function.name", {"tools": [tool("two words")]}),
    ("tools[0].function.parameters", {"tools": [tool(parameters={"title": "x" * bounds.MAX_SCHEMA_BYTES})]}),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice", {"tools": [tool()], "tool_choice": tool("other")}),
    ("response_format.json_schema.schema", {"response_format": {"type": "json_schema"}}),
    ("modalities", {"modalities": ["text", "audio"]}),
    ("functions", {"functions": [{"name": "f"}]}),
    (None, {"unknown": nested(bounds.MAX_DEPTH)}),
]


@pytest.mark.parametrize(("param", "fields"), REFUSED, ids=[str(param) for param, _ in REFUSED])
def test_a_bad_field_is_refused_by_name(site, param, fields):
    response = site.http.post("chat/completions", json=prose() | fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert len(error["message"]) < 400


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b"\xff\xfe\xfd",
        b'{"top_p": NaN}',
        b'{"top_p": 1e999}',
        b"[" * 100_000,
        b"[%b]" % (b"0," * 3_000_000),
    ],
    ids=lambda body: repr(body[:16]),
)
@both_servers
def test_a_body_that_is_not_a_reasonable_json_object_is_refused(site, body):
    response = site.http.post("chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")


def test_an_oversized_body_is_refused_before_it_is_sent(site):
    # Daphne reads a whole body first.
    with socket.create_connection(("127.0.0.1", site.gateway.port), timeout=30) as connection:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {site.key}\r\n"
        connection.sendall(f"{head}Content-Length: {2**40}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413 ")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/admin/login/"])
@both_servers
def test_an_oversized_chunked_body_is_refused_with_the_limit(site, path):
    response = site.http.post(site.url + path, content=(b" " * 2**20 for _ in range(40)))
    assert response.status_code == 413
    assert "32 MiB" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"unknown": {"a": 1}, "user": "u", "store": False, "metadata": {}, "prompt_cache_key": "k"},
        dict.fromkeys(
            ("temperature", "stop", "tools", "tool_choice", "n", "stream", "response_format", "audio")
        ),
        {"stop": "never said", "tools": [], "tool_choice": "auto", "modalities": ["text"], "top_k": -1},
        {"max_tokens": 1.0, "seed": 2**70, "stop": [""]},
        {"messages": [{"role": "system", "content": "cut \ud83d and \0"}, *prose()["messages"]]},
        {
            "messages": [
                {"role": "developer", "content": [{"type": "text", "text": "x"}]},
                *prose()["messages"],
            ]
        },
        {"tools": [tool(f"f{i}", description="d" * 15_000) for i in range(200)]},
    ],
    ids=["unknown", "nulls", "empties", "numbers", "surrogate-and-nul", "parts", "200-tools-3-MB"],
)
def test_untidy_fields_work(site, fields):
    response = site.http.post("chat/completions", content=json.dumps(prose(1) | fields))
    assert response.json()["choices"][0]["message"]["content"] == "Once"


@both_servers
def test_untidy_http_works(site):
    body = json.dumps(prose(1)).encode()
    post, path = site.http.post, "chat/completions"
    responses = [
        post(path, content=b"\xef\xbb\xbf" + body),
        post(path, content=body.decode().encode("utf-16")),
        post(path, content=iter([body[:9], body[9:]])),
        post(path, content=body, headers={"content-type": "application/x-www-form-urlencoded"}),
        post(path, content=body, headers={"authorization": f"bearer  {site.key}"}),
        post(path, content=body, headers={"accept": "text/event-stream"}),
        post(path, content=body, headers=MALFORMED_TYPE),
        post(f"{path}/?format=xml", content=body),
    ]
    assert [response.json()["choices"][0]["message"]["content"] for response in responses] == ["Once"] * 8


@both_servers
def test_a_page_refuses_a_malformed_content_type(site):
    assert site.http.post(f"{site.url}/admin/login/", headers=MALFORMED_TYPE).status_code == 400


def test_a_query_with_too_many_parameters_is_refused(site):
    response = site.http.get("responses/resp_1?" + "&".join(["a=1"] * 1001))
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/moderations", 404),
        ("POST", "/chat/completions", 404),
        ("GET", "/v1/chat/completions", 405),
    ],
)
@both_servers
def test_a_wrong_route_gets_an_error_in_openais_shape(site, method, path, status):
    response = site.http.request(method, site.url + path)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert response.headers["x-request-id"]
