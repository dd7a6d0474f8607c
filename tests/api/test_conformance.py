"""Every conformance case through HTTP, embedded and through Celery."""

import json

import pytest

from tests.api.dialect_parity import assert_dialects_agree
from tests.conformance import check
from tests.support.checkpoints import CASES


def requests_of(checkpoints, family):
    lengths = json.loads((checkpoints.family(family) / "scripts.json").read_text())
    return [(case, check.request_body(case, family, lengths[case["id"]])) for case in CASES[family]]


@pytest.mark.parametrize("family", CASES)
def test_every_case_is_right_well_formed_and_incremental(site, checkpoints, family):
    faults = {
        (case["id"], score): fault
        for case, body in requests_of(checkpoints, family)
        for score, fault in check.run_case(site.http, case, body).items()
        if fault
    }
    assert faults == {}


@pytest.mark.parametrize("family", CASES)
def test_every_case_records_its_parser_failures(embedded, checkpoints, family):
    asked = [
        (case, embedded.http.post("chat/completions", json=body).json()["id"])
        for case, body in requests_of(checkpoints, family)
    ]
    for case, request_id in asked:
        embedded.record(request_id)
        rows = embedded.sql("SELECT kind, format FROM records_parserfailure WHERE request_id = ?", request_id)
        assert {row["kind"] for row in rows} == set(case.get("failures", [])), case["id"]
        assert all(row["format"] == family for row in rows)


@pytest.mark.parametrize("family", CASES)
def test_every_case_reads_the_same_through_responses_and_messages(embedded, checkpoints, family):
    assert_dialects_agree(embedded, requests_of(checkpoints, family))
