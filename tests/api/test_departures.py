"""What becomes of the requests of a user who is blocked, deactivated or deleted."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.dialects.support import runners_paused
from tests.support.asking import bearer, prose
from tests.support.waiting import eventually

DEPART = """
from hosting.accounts.models import User
User.objects.filter(username="deactivated").update(is_active=False)
User.objects.filter(username="deleted").delete()
"""


def test_running_replies_end_on_a_gateway_that_was_not_told_and_still_count(pair):
    request = {"model": "firehose", "input": "script:prose", "max_output_tokens": 5, "background": True}
    client = pair.client(pair.new_key("staying"))
    leavers = [pair.client(pair.new_key(name)) for name in ("deactivated", "deleted")]
    counted = "SELECT SUM(requests) AS requests FROM records_usage"
    with runners_paused(pair.gateway), ThreadPoolExecutor() as threads:
        staying = client.responses.create(**request)
        replies = [threads.submit(leaver.chat.completions.create, **prose()) for leaver in leavers]
        eventually(lambda: len(pair.sql("SELECT id FROM records_request WHERE status = 'running'")) == 3)
        (before,) = pair.sql(counted)
        pair.run("manage", "shell", "-c", DEPART)
        for reply in replies:
            with pytest.raises(openai.AuthenticationError, match="deactivated or deleted") as raised:
                reply.result()
            assert pair.record(raised.value.request_id)["status"] == "failed"
        assert pair.sql(counted) == [{"requests": before["requests"] + 2}]
    assert pair.record(staying.id)["status"] == "completed"


@pytest.mark.parametrize("limit", ["user_requests_per_minute", "key_concurrent_requests", "key_token_budget"])
def test_a_limit_of_zero_says_that_waiting_will_not_help(pair, limit):
    refusal = pair.http.post("chat/completions", json=prose(), headers=bearer(pair.new_key(**{limit: 0})))
    assert (refusal.status_code, refusal.headers["x-should-retry"]) == (429, "false")
    assert "is blocked: its limit of" in refusal.text
