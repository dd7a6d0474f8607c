"""Every conformance case through HTTP. Cases run side by side, in one batch."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.dialect_parity import anthropic_client, check_messages, check_responses
from tests.conformance import check
from tests.support.checkpoints import CASES

FAILURES = """
    SELECT DISTINCT kind, format FROM records_parserfailure JOIN records_request AS r ON r.id = request_id
    WHERE subject = ? ORDER BY kind
"""


def for_every_case(checkpoints, family, work):
    """What `work(case, body)` returns, by case id."""
    lengths = json.loads((checkpoints.family(family) / "scripts.json").read_text())
    with ThreadPoolExecutor(16) as pool:
        futures = {
            case["id"]: pool.submit(work, case, check.request_body(case, family, lengths[case["id"]]))
            for case in CASES[family]
        }
    return {case_id: future.result() for case_id, future in futures.items()}


# A worker passes on the same events whatever the family, and each further family would start a runner.
@pytest.mark.parametrize(
    ("site", "family"), [*(("embedded", family) for family in CASES), ("fleet", "hermes")], indirect=["site"]
)
def test_every_case_is_right_well_formed_and_incremental_and_records_its_failures(site, checkpoints, family):
    http = site.http

    def run(case, body):
        subject = f"conformance {case['id']}"
        faults = check.run_case(http, case, body | {"user": subject})
        for row in site.sql("SELECT id FROM records_request WHERE subject = ?", subject):
            site.record(row["id"])
        recorded = [(row["kind"], row["format"]) for row in site.sql(FAILURES, subject)]
        return [fault for fault in faults.values() if fault], recorded

    expected = {case["id"]: ([], [(kind, family) for kind in case["failures"]]) for case in CASES[family]}
    assert for_every_case(checkpoints, family, run) == expected


# A dialect sees only events. These three give every kind: calls in JSON and in tags, and reasoning channels.
@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "harmony"])
def test_every_case_reads_the_same_in_each_api(site, checkpoints, family):
    http, openai, anthropic = site.http, site.client(), anthropic_client(site)

    def compare(case, body):
        chat = check.read_whole(http.post("chat/completions", json=body).json())
        unstreamed_too = family == "hermes"
        if "stop" not in body:  # Responses has no stop strings.
            check_responses(openai, body, chat, case["id"], unstreamed_too)
        check_messages(anthropic, body, chat, case, unstreamed_too)

    assert for_every_case(checkpoints, family, compare)
