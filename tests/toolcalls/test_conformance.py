"""Every conformance case, straight through the parser."""

from random import Random

import pytest

from hosting.dialects.blocks import is_unfinished
from tests.conformance.check import mismatch
from tests.conformance.scripted import read_cases
from tests.toolcalls.replies import CONFORMANCE, TOOLS, parse, random_chunks

FOLDERS = [CONFORMANCE / name for name in ("cases", "slips", "formats", "reported")]
CASES = [
    pytest.param(family, case, id=case["id"])
    for family, cases in read_cases(FOLDERS).items()
    for case in cases
]


def parse_case(family, case, chunks):
    schemas, request = TOOLS | case.get("schemas", {}), case.get("request", {})
    return parse(
        family,
        chunks,
        tools=None
        if request.get("tool_choice") == "none"
        else {name: schemas[name] for name in case["tools"]},
        cut=case["end"] == "length",
        prompt=case.get("prompt_suffix", ""),
        stop=request.get("stop", ()),
        bare_calls="response_format" not in request,
    )


@pytest.mark.parametrize(("family", "case"), CASES)
def test_case_gives_the_expected_reply_however_it_is_chunked(family, case):
    output, random = case["output"], Random(case["id"])
    reply = parse_case(family, case, [output])
    assert mismatch(reply, case["expect"]) is None
    assert reply.kinds == case["failures"]
    is_left_open = "cut_call" in reply.kinds or (
        case["kind"] == "damaged-marker" and "unclosed" in case["expect"]
    )
    assert any(is_unfinished(call.arguments) for call in reply.calls[-1:]) == is_left_open
    for chunks in (output, *(random_chunks(output, random) for _ in range(3))):
        assert parse_case(family, case, chunks) == reply
