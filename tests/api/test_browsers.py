"""What a web page may do: tokens, cookies and CORS."""

import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from tests.api.servers import both_backends, both_servers
from tests.support.asking import bearer, prose
from tests.support.deployment import LOOPBACK
from tests.support.sockets import ChatSocket
from tests.support.waiting import eventually


def mint(site, key=None, **fields):
    response = site.http.post("tokens", json={"subject": "visitor"} | fields, headers=bearer(key or site.key))
    return response.raise_for_status().json()["token"]


def page_socket(site, token):
    return ChatSocket(site, subprotocols=["russet", f"russet.token.{token}"], origin="https://app.example")


@both_servers
def test_a_token_streams_from_its_model_alone_and_the_record_names_its_subject(site):
    with page_socket(site, mint(site, model="firehose", subject="visitor <7>")) as socket:
        assert socket.connection.subprotocol == "russet"
        assert socket.ask(prose(model="hermes")) == "model_not_found"
        socket.create("a", prose())
        chunks, _ = socket.read("a")
    assert site.record(chunks[0]["id"])["subject"] == "visitor <7>"


def test_a_token_can_only_generate(site):
    headers = bearer(mint(site))
    assert site.http.post("chat/completions", json=prose(), headers=headers).status_code == 200
    assert site.http.post("tokens", json={"subject": "other"}, headers=headers).status_code == 403
    assert site.http.get("models", headers=headers).status_code == 403


def test_a_token_dies_with_its_key_and_with_time_even_on_an_open_socket(site):
    key = site.new_key()
    with page_socket(site, mint(site, key)) as socket:
        site.run("keys", "revoke", key)
        assert socket.ask(prose(1)) == "invalid_api_key"
    with page_socket(site, mint(site, expires_in=2)) as socket:
        assert eventually(lambda: socket.ask(prose(1)) == "invalid_api_key")


@both_servers
def test_a_page_cannot_use_a_key_or_an_altered_token(site):
    payload, signature = mint(site).split("~")
    other_payload = mint(site, subject="someone else").split("~")[0]
    assert payload != other_payload
    for secret in (site.key, f"{other_payload}~{signature}"):
        with pytest.raises(InvalidStatus):
            page_socket(site, secret)


@both_backends
def test_subjects_and_users_do_not_share_cached_prefixes(site):
    body = prose(1) | {"messages": [{"role": "user", "content": "a private story " * 100}]}

    def cached_tokens(secret):
        usage = site.http.post("chat/completions", json=body, headers=bearer(secret)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert cached_tokens(mint(site, subject="one")) == 0
    assert cached_tokens(mint(site, subject="one")) > 100
    assert cached_tokens(mint(site, subject="two")) == 0
    assert cached_tokens(site.new_key()) == 0


@both_servers
def test_a_session_works_only_from_russets_own_origin_and_until_it_ends(site):
    password = site.run("password").stdout.strip()
    with httpx.Client(base_url=site.url, timeout=60, **LOOPBACK) as browser:
        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/admin/login/").text)[1]
        browser.post(
            "/admin/login/", data={"username": "admin", "password": password, "csrfmiddlewaretoken": csrf}
        )
        assert browser.post("/v1/chat/completions", json=prose()).status_code == 401
        cookie = {"cookie": f"russet_session={browser.cookies['russet_session']}"}
    for origin in (None, "null", "http://127.0.0.1:1", f"{site.url}.example"):
        with pytest.raises(InvalidStatus):
            ChatSocket(site, cookie, origin=origin)
    with ChatSocket(site, cookie, origin=site.url) as socket:
        assert socket.ask(prose(1)) == "Once"
        site.run("password")
        assert socket.ask(prose(1)) == "invalid_api_key"


def test_cors_is_closed_by_default(site):
    headers = {"origin": "https://app.example", "access-control-request-method": "POST"}
    assert "access-control-allow-origin" not in site.http.options("chat/completions", headers=headers).headers
