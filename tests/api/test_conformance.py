"""Every conformance case through HTTP. Cases run side by side, in one batch."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.dialect_parity import anthropic_client, check_messages, check_responses
from tests.conformance import check
from tests.support.checkpoints import CASES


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
def test_every_case_is_right_well_formed_and_incremental(site, checkpoints, family):
    client = site.http
    scores = for_every_case(checkpoints, family, lambda case, body: check.run_case(client, case, body))
    assert {case_id: faults for case_id, faults in scores.items() if any(faults.values())} == {}


@pytest.mark.parametrize("family", CASES)
def test_every_case_records_its_failures_and_reads_the_same_in_each_api(site, checkpoints, family):
    http, openai, anthropic = site.http, site.client(), anthropic_client(site)

    def ask(case, body):
        completion = http.post("chat/completions", json=body).json()
        chat = check.read_whole(completion)
        unstreamed_too = family == "hermes"  # A dialect folds the same events in any family.
        if "stop" not in body:  # Responses has no stop strings.
            check_responses(openai, body, chat, case["id"], unstreamed_too)
        check_messages(anthropic, body, chat, case, unstreamed_too)
        site.record(completion["id"])
        query = "SELECT DISTINCT kind, format FROM records_parserfailure WHERE request_id = ?"
        return sorted((row["kind"], row["format"]) for row in site.sql(query, completion["id"]))

    expected = {case["id"]: [(kind, family) for kind in case["failures"]] for case in CASES[family]}
    assert for_every_case(checkpoints, family, ask) == expected
