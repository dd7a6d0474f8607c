"""Batches, as a user of the SDK makes and reads them."""

import json

from tests.support.asking import prose
from tests.support.waiting import eventually

CHAT = "/v1/chat/completions"


def line(custom_id, body, url=CHAT):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def jsonl(bodies, url=CHAT):
    return "".join(line(f"line-{n}", body, url) + "\n" for n, body in enumerate(bodies, 1)).encode()


def chats(count, max_tokens=4):
    return jsonl([prose(max_tokens)] * count)


def upload(client, data, name="in.jsonl", **options):
    return client.files.create(file=(name, data), purpose="batch", **options)


def start(client, data, endpoint=CHAT, **options):
    file = upload(client, data)
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options)


def until(client, batch, condition, seconds=120):
    return eventually(lambda: condition(now := client.batches.retrieve(batch.id)) and now, seconds)


def ended(client, batch):
    return until(client, batch, lambda now: now.status in ("completed", "failed", "expired", "cancelled"))


def results(client, file_id):
    return (
        [json.loads(each) for each in client.files.content(file_id).content.splitlines()] if file_id else []
    )


def outcome(client, batch):
    """Its last state, its answers and its errors, which between them name each request once."""
    batch = ended(client, batch)
    answers, errors = results(client, batch.output_file_id), results(client, batch.error_file_id)
    counts = batch.request_counts
    assert (counts.completed, counts.failed) == (len(answers), len(errors))
    assert len({each["custom_id"] for each in answers + errors}) == len(answers + errors) == counts.total
    return batch, answers, errors


def owner_of(site, batch):
    return site.sql("SELECT user_id FROM batches_batch WHERE id = ?", batch.id)[0]["user_id"]


def assert_charged_once(site, batch, answers, besides=(), cut_short=0):
    """`besides` has the replies to all else that its user has asked, and `cut_short` the cancelled tokens."""
    tokens = cut_short + sum(each["response"]["body"]["usage"]["total_tokens"] for each in answers)
    assert batch.usage.total_tokens == tokens
    total, user = "COALESCE(SUM(prompt_tokens + completion_tokens), 0) AS tokens", owner_of(site, batch)
    (usage,) = site.sql(f"SELECT {total}, SUM(requests) AS count FROM records_usage WHERE user_id = ?", user)
    (records,) = site.sql(f"SELECT {total} FROM records_request WHERE user_id = ?", user)
    assert usage["tokens"] == records["tokens"] == tokens + sum(each.usage.total_tokens for each in besides)
    (charged,) = site.sql(
        "SELECT COUNT(*) AS count FROM records_request WHERE prompt_tokens > 0 AND user_id = ?", user
    )
    assert usage["count"] == charged["count"]
    assert cut_short or usage["count"] == len(answers) + len(besides)
