"""The id that a client got with an error leads to that error."""

import json
import re

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.asking import bearer, prose
from tests.support.sockets import ChatSocket
from tests.support.waiting import eventually

BODIES = {
    "chat/completions": prose(),
    "messages": prose(),
    "responses": {"model": "firehose", "input": "script:prose", "max_output_tokens": 16},
    "completions": {"model": "firehose", "prompt": "script:prose", "max_tokens": 2},
}


def refusal(site, headers):
    query = (
        "SELECT *, (SELECT username FROM accounts_user WHERE id = user_id) AS username FROM records_refusal"
    )
    (row,) = eventually(lambda: site.sql(f"{query} WHERE id = ?", headers["x-request-id"]))
    return row


@pytest.mark.parametrize("route", BODIES)
def test_each_kind_of_refusal_is_found_by_its_id(site, route):
    body, spent = BODIES[route], site.new_key("spendthrift", key_token_budget=0)
    for status, code, user, key, changes in (
        (400, "invalid_request", "tester", site.key, {"temperature": "hot"}),
        (401, "invalid_api_key", None, "rsk_" + "0" * 64, {}),
        (404, "model_not_found", "tester", site.key, {"model": "absent"}),
        (429, "insufficient_quota", "spendthrift", spent, {}),
    ):
        response = site.http.post(route, json=body | changes, headers=bearer(key))
        row = refusal(site, response.headers)
        assert (response.status_code, row["status"], row["code"]) == (status, status, code)
        assert (row["username"], row["key_prefix"], row["address"]) == (user, key[:12], "127.0.0.1")
        assert (row["route"], row["message"]) == (f"POST /v1/{route}", response.json()["error"]["message"])
        assert row["model"] == ((body | changes)["model"] if user else "")
        user_id = row["user_id"] or "-"
        line = f"{row['id']} refused {status} {code} user={user_id} key={key[:12]} address=127.0.0.1 "
        assert site.gateway.log.count(row["id"]) == site.gateway.log.count(line) == 1
        assert not site.sql("SELECT id FROM records_request WHERE id = ?", row["id"])


def test_a_revoked_key_tells_whose_it_was(site):
    key = site.new_key("former", key_revoked_at="2026-01-02 00:00:00")
    assert refusal(site, site.http.get("models", headers=bearer(key)).headers)["username"] == "former"


def test_only_the_record_says_whose_list_lacks_the_model(site):
    key = site.new_key(key_allowed_models="[]")
    response = site.http.post("chat/completions", json=prose(), headers=bearer(key))
    assert refusal(site, response.headers)["cause"].endswith("not among the allowed models of the key.")
    assert "allowed models" not in response.text


def test_no_secret_is_kept_and_no_log_line_is_forged(site):
    foreign = site.http.get("models", headers=bearer("hunter2-is-a-password"))
    misplaced = site.http.post("chat/completions", json=prose(model=f"a\0\nFORGED {site.key}"))
    kept = str([refusal(site, response.headers) for response in (foreign, misplaced)]) + site.gateway.log
    assert "FORGED" in kept
    assert not any(secret in kept for secret in ("hunter2", site.key[:21], "\nFORGED"))


def test_a_socket_is_refused_on_record_too(site):
    with pytest.raises(InvalidStatus) as handshake:
        ChatSocket(site)
    assert refusal(site, handshake.value.response.headers)["route"] == "WEBSOCKET /v1/chat/completions"

    with ChatSocket(site, bearer(site.key)) as socket:
        socket.connection.send("not JSON")
        assert refusal(site, socket.receive()["headers"])["status"] == 400
    with connect(
        f"{site.gateway.socket_url}/v1/responses", additional_headers=bearer(site.key), proxy=None
    ) as socket:
        socket.send(json.dumps({"type": "response.create", "model": "absent", "input": "Hello"}))
        row = refusal(site, json.loads(socket.recv(60))["headers"])
    assert (row["username"], row["model"], row["code"]) == ("tester", "absent", "model_not_found")


def test_the_command_lists_refusals_only_when_asked(site):
    row = refusal(site, site.http.get("nowhere").headers)
    listed = json.loads(site.run("requests", "--refused", "--json", "--last", "1").stdout)
    assert listed | {"id": row["id"], "user": "tester", "status": 404, "code": "unknown_url"} == listed
    assert row["id"] not in site.run("requests").stdout


@pytest.mark.parametrize("stream", [False, True])
def test_the_error_of_a_list_of_prompts_leads_to_the_one_that_failed(site, stream):
    body = BODIES["completions"] | {"prompt": ["script:prose", "a " * 20_000], "stream": stream}
    response = site.http.post("completions", json=body)
    assert "context_length_exceeded" in response.text
    (named,) = re.findall(r"Prompt 2 of 2 \((cmpl-\w+)\): ", response.text)
    assert response.status_code == 200 or response.headers["x-request-id"] == named
    record = site.record(named)
    assert (record["status"], record["error_code"]) == ("failed", "context_length_exceeded")


def test_a_hold_is_at_most_the_context(site):
    site.http.post("chat/completions", json=prose(1)).raise_for_status()
    key = bearer(site.new_key(user_token_budget=100_000_000))
    with site.http.stream(
        "POST", "chat/completions", json=prose(10**9, n=8, stream=True), headers=key
    ) as first:
        second = site.http.post("chat/completions", json=prose(1), headers=key)
    assert second.status_code == 200
    assert 0 < site.record(first.headers["x-request-id"])["reserved_tokens"] <= 2**15
