"""What becomes of the requests of a user who is blocked, or whose access ends."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.dialects.support import runners_paused
from tests.support.asking import bearer, prose
from tests.support.waiting import eventually

DEPART = """
from hosting.accounts.models import ApiKey, Membership, User
User.objects.filter(username="deactivated").update(is_active=False)
User.objects.filter(username="deleted").delete()
ApiKey.objects.get(user__username="revoked").revoke()
ApiKey.objects.filter(user__username="expired").update(expires_at="2020-01-01T00:00Z")
Membership.objects.get(user__username="departed").delete()
User.objects.filter(username="refused").update(oidc_subject="refused", oidc_confirmed_at=None)
"""
REASONS = {
    "deactivated": "deactivated or deleted",
    "deleted": "deactivated or deleted",
    "revoked": "is revoked",
    "expired": "is expired",
    "departed": "has left its team",
    "refused": "has lapsed",
}


def test_running_replies_end_on_a_gateway_that_was_not_told_and_still_count(pair, tmp_path):
    request = {"model": "firehose", "input": "script:prose", "max_output_tokens": 5, "background": True}
    client = pair.client(pair.new_key("staying"))
    leavers = [pair.client(pair.new_key(name)) for name in REASONS]
    (path := tmp_path / "russet.toml").write_text('[teams.departures]\nmembers = ["departed"]')
    pair.run("apply", str(path))
    counted = "SELECT SUM(requests) AS requests FROM records_usage"
    with runners_paused(pair.gateway), ThreadPoolExecutor(len(REASONS)) as threads:
        staying = client.responses.create(**request)
        replies = [threads.submit(leaver.chat.completions.create, **prose()) for leaver in leavers]
        eventually(lambda: len(pair.sql("SELECT id FROM records_request WHERE status = 'running'")) == 7)
        (before,) = pair.sql(counted)
        pair.run("manage", "shell", "-c", DEPART)
        for reply, reason in zip(replies, REASONS.values(), strict=True):
            with pytest.raises(openai.AuthenticationError, match=reason) as raised:
                reply.result()
            assert pair.record(raised.value.request_id)["status"] == "failed"
        assert pair.sql(counted) == [{"requests": before["requests"] + len(REASONS)}]
    assert pair.record(staying.id)["status"] == "completed"


@pytest.mark.parametrize("limit", ["user_requests_per_minute", "key_concurrent_requests", "key_token_budget"])
def test_a_limit_of_zero_says_that_waiting_will_not_help(pair, limit):
    refusal = pair.http.post("chat/completions", json=prose(), headers=bearer(pair.new_key(**{limit: 0})))
    assert (refusal.status_code, refusal.headers["x-should-retry"]) == (429, "false")
    assert "is blocked: its limit of" in refusal.text
