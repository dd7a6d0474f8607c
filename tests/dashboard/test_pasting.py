"""Search boxes take what an admin would paste."""

import json

import anthropic
import httpx
import openai
import pytest

from hosting.accounts.models import ApiKey, Team, User
from hosting.catalog.models import ServedModel
from tests.dashboard.pages import KEYS, REQUESTS, USERS, words
from tests.dashboard.test_finding import REFUSALS, refuse

AUDIT = "/admin/audit/entry/"
TEAMS = "/admin/accounts/team/"
MESSAGE = "The model 'größe' can't read \"this\". `GET /v1/models` lists 100% of them."
REFUSAL_ID = "req_" + "a1" * 12


def found(client, address, text):
    return list(client.get(address, {"q": text}, follow=True).context["cl"].result_list)


def printed_by(sdk, body):
    """As the official client words the error of this response."""
    response = httpx.Response(404, json=body, request=httpx.Request("POST", "http://russet.test"))
    error = sdk(api_key="none")._make_status_error_from_response(response)
    return f"{type(error).__module__}.{type(error).__name__}: {error}"


def test_an_error_is_found_however_a_client_printed_it(as_admin, record):
    record(status="failed", error_code="internal", error_message="Something else.")
    refuse()
    request = record(status="failed", error_code="invalid_request", error_message=MESSAGE)
    refusal = refuse(id=REFUSAL_ID, status=404, message=MESSAGE)
    body = {"error": {"message": MESSAGE, "type": "invalid_request_error", "param": None, "code": "other"}}
    for text in (
        printed_by(openai.OpenAI, body),
        printed_by(
            anthropic.Anthropic, {"type": "error", "error": {"type": "api_error", "message": MESSAGE}}
        ),
        printed_by(openai.OpenAI, body)[:100],
        json.dumps(body, indent=2),
        json.dumps({"log": json.dumps(body)}),
        f"Traceback (most recent call last):\r\n  File 'x.py'\r\nopenai.APIError: {MESSAGE}",
        f"NotFoundError: 404 {MESSAGE}\n    at APIError.generate (error.mjs:50:20)",
    ):
        assert (found(as_admin, REQUESTS, text), found(as_admin, REFUSALS, text)) == ([request], [refusal]), (
            text
        )
    with_id = f"HTTP/1.1 404 Not Found\r\nx-request-id: {REFUSAL_ID}\r\n\r\n{json.dumps(body)}"
    assert (found(as_admin, REQUESTS, with_id), found(as_admin, REFUSALS, with_id)) == ([], [refusal])
    assert found(as_admin, REFUSALS, '{"error": {"message": "Another gateway said 404."}}') == []


def test_a_message_with_backslashes_is_found_however_often_it_was_quoted(as_admin, record):
    message = r"The pattern '^\d+\n' of C:\new is not valid."
    request = record(status="failed", error_code="invalid_request", error_message=message)
    for text in (message, once := json.dumps({"error": message}), repr(once)):
        assert found(as_admin, REQUESTS, text) == [request], text


def test_an_alias_a_fallback_and_a_mark_are_found(as_admin, record, member, outsider):
    ServedModel.objects.create(name="small", source="vendor/small").aliases.create(name="gpt-4o")
    record()
    moved = record(alias="gpt-4o", fallback_from="large", fallback_reason="busy")
    assert found(as_admin, REQUESTS, "GPT-4o") == [moved]
    page = as_admin.get(REQUESTS, {"fallback_reason": "busy"})
    assert (list(page.context["cl"].result_list), "small for large" in words(page)) == ([moved], True)
    User.objects.filter(pk=member.pk).update(local_only=True)
    assert found(as_admin, USERS, "Local only") == [member]


def test_records_are_found_by_a_status_or_a_name(as_admin, record, key, outsider):
    record(user=outsider)
    refuse(status=401, code="invalid_api_key", message="No.")
    request = record(
        key=key, status="failed", error_code="rate_limit_exceeded", worker="studio", subject="u-77"
    )
    refusal = refuse(id=REFUSAL_ID, user=key.user, key_prefix=key.prefix, code="rate_limit_exceeded")
    for text in ("429", "HTTP 429", "Error code: 429", "Laptop", str(key), "rate limit", "member 429"):
        assert (found(as_admin, REQUESTS, text), found(as_admin, REFUSALS, text)) == ([request], [refusal]), (
            text
        )
    for text in ("Failed", "studio", "u-7", '"member failed"'):
        assert found(as_admin, REQUESTS, text) == [request], text
    assert found(as_admin, REQUESTS, "outsider failed") == []


@pytest.mark.parametrize("pasted", ["{}", " Bearer {}\n", 'OPENAI_API_KEY="{}"', "{:.12}…", "{:.12}..."])
def test_a_key_finds_what_is_its_own_and_is_never_repeated(as_admin, member, outsider, record, pasted):
    (team := Team.objects.create(name="research")).members.add(member)
    ApiKey.issue(outsider)
    key, secret = ApiKey.issue(member, "laptop")
    record()
    text = pasted.format(secret)
    wanted = {KEYS: key, USERS: member, TEAMS: team, REQUESTS: record(key=key)}
    for address, row in wanted.items():
        page = as_admin.get(address, {"q": text}, follow=True)
        assert list(page.context["cl"].result_list) == [row], address
        assert secret[12:] not in page.text
    assert [entry.kind for entry in found(as_admin, AUDIT, text)] == ["key"]


def test_keys_and_users_are_found_by_their_state_or_their_request(as_admin, member, outsider, key, record):
    ApiKey.issue(outsider, "desktop")
    key.revoke()
    request = record(key=key)
    request_id = f"chatcmpl-{'b2' * 12}"
    type(request).objects.update(id=request_id)
    for text in ("Revoked", "member laptop", f"x-request-id: {request_id}"):
        assert found(as_admin, KEYS, text) == [key], text
    assert found(as_admin, USERS, request_id) == found(as_admin, USERS, "laptop") == [member]


def test_the_audit_log_is_searched_in_a_forms_words(as_admin, member):
    member.token_budget = 5000
    member.save()
    for text in ("token budget", "Token Budget", "token_budget", "member token budget", "updated 5000"):
        assert [list(entry.changes) for entry in found(as_admin, AUDIT, text)] == [["token_budget"]], text
