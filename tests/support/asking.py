"""Short ways to write chat requests, and to read their streams."""

import json

from tests.conformance import check
from tests.support.checkpoints import CASES

CASE_BY_ID = {case["id"]: case for cases in CASES.values() for case in cases}


def case_request(case_id, **fields):
    """The request of a conformance case that ends by itself, for the model named after its family."""
    return check.request_body(CASE_BY_ID[case_id], case_id.partition("-")[0], tokens=500) | fields


def prose(max_tokens=8, **fields):
    """A request that the firehose answers with this many words."""
    messages = [{"role": "user", "content": "script:prose"}]
    return {"model": "firehose", "messages": messages, "max_tokens": max_tokens} | fields


def endless(**fields):
    """A streamed request that will still be running when the test acts on it."""
    return prose(4000, n=8, stream=True) | fields


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def sse_events(response):
    for line in response.iter_lines():
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


def deltas(chunks):
    return [choice["delta"] for chunk in chunks for choice in chunk["choices"]]


def content(chunks):
    return "".join(delta.get("content", "") for delta in deltas(chunks))
