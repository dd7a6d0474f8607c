import json

import msgspec
import pytest

from hosting.dashboard.records import failures
from hosting.records.models import ParserFailure
from tests.conformance.check import mismatch
from tests.dashboard.pages import FAILURES, words
from tests.toolcalls.replies import parse


def address(view="change"):
    return f"{FAILURES}{ParserFailure.objects.get().pk}/{view}/"


def test_failures_are_grouped_by_model_and_kind(as_admin, record):
    for model, kind in [
        ("small", "repaired"),
        ("small", "repaired"),
        ("small", "cut_call"),
        ("large", "cut_call"),
    ]:
        record(model=model, failure={"kind": kind})
    assert "Model cut_call repaired large 1 – small 1 2" in words(as_admin.get(FAILURES))
    assert len(as_admin.get(FAILURES, {"model": "small", "kind": "repaired"}).context["cl"].result_list) == 2


@pytest.mark.parametrize(
    ("position", "shown"),
    [
        (102, "🍎b<mark>&lt;c&gt;</mark>\nd"),
        (107, "🍎b&lt;c&gt;\nd<mark></mark>"),
        (3, "<mark>🍎b&lt;c&gt;</mark>"),
    ],
)
def test_the_place_is_marked_within_the_excerpt(as_admin, record, position, shown):
    record(failure={"position": position}, excerpt={"output": "🍎b<c>\nd", "start": 100, "is_whole": False})
    assert shown in as_admin.get(address()).text


@pytest.mark.parametrize(("days", "reason"), [(14, "expire after 14 days"), (0, "switched off")])
def test_a_failure_without_an_excerpt_says_why(as_admin, record, monkeypatch, days, reason):
    environment = msgspec.structs.replace(failures.gateway_settings, excerpt_days=days)
    monkeypatch.setattr(failures, "gateway_settings", environment)
    record(failure={})
    assert reason in words(as_admin.get(address()))
    assert as_admin.get(address("case")).status_code == 404


def test_the_case_of_a_cancelled_reply_leaves_its_call_open(as_admin, record):
    output = '<tool_call>{"name": "run", "arguments": {"command": "rm'
    record(
        failure={}, excerpt={"output": output, "schemas": '{"run": {}}', "delivered": {"finish_reason": None}}
    )
    response = as_admin.get(address("case"))
    case = json.loads(response.text)
    assert response["Content-Disposition"] == 'attachment; filename="hermes.jsonl"'
    assert (case["end"], case["expect"]["unclosed"], case["tools"]) == ("length", True, ["run"])
    assert case["failures"] == ["cut_call"]


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_case_is_json_whatever_number_the_model_wrote(as_admin, record, number):
    output = f'<tool_call>{{"name": "run", "arguments": {{"times": {number}}}}}</tool_call>'
    delivered = {"finish_reason": "tool_calls"}
    record(failure={}, excerpt={"output": output, "schemas": '{"run": {}}', "delivered": delivered})
    case = json.loads(as_admin.get(address("case")).text, parse_constant=pytest.fail)
    assert mismatch(parse("hermes", [output], tools=case["schemas"]), case["expect"]) is None


@pytest.mark.parametrize("other", ['{"times": 2 3}}</tool_call>', '{"command": "rm'])
def test_a_case_holds_for_calls_that_fail_in_different_ways(as_admin, record, other):
    head = '<tool_call>{"name": "run", "arguments": '
    output = f'{head}{{"times": NaN}}}}</tool_call>{head}{other}'
    delivered = {"finish_reason": "tool_calls"}
    record(failure={}, excerpt={"output": output, "schemas": '{"run": {}}', "delivered": delivered})
    case = json.loads(as_admin.get(address("case")).text)
    assert mismatch(parse("hermes", [output], tools=case["schemas"]), case["expect"]) is None
    mended = output.replace(other, "{}}</tool_call>")
    assert mismatch(parse("hermes", [mended], tools=case["schemas"]), case["expect"])
