"""Telling a checkpoint's format."""

import json

import pytest

from tests.toolcalls.replies import CONFORMANCE, parse
from tests.toolcalls.writers import WRITERS
from toolcalls import FORMATS, detect_format


@pytest.mark.parametrize("family", FORMATS)
def test_each_family_is_told_by_its_template(family):
    template = (CONFORMANCE / "families" / f"{family}.jinja").read_text(encoding="utf-8")
    tokens = json.loads((CONFORMANCE / "families" / f"{family}.json").read_text(encoding="utf-8"))
    assert detect_format(template, {*tokens["special_tokens"], *tokens["added_tokens"]}) is FORMATS[family]


def test_every_format_has_a_writer_for_the_tests():
    assert set(WRITERS) == set(FORMATS)


def test_the_vocabulary_decides_when_the_template_only_lists_tools():
    assert detect_format("{{ tools | tojson }}", {"<|tool_call_start|>"}) is FORMATS["pythonic"]


@pytest.mark.parametrize(
    "template",
    [
        "{{ message.content }}",
        "{{ tools }} functools{{ message.tool_calls }}",
        "{{ tools }} <tool_calls>[{{ call.arguments }}]</tool_calls> or <tool_call>",
    ],
)
def test_an_inherited_token_does_not_overrule_the_template(template):
    assert detect_format(template, {"<tool_call>"}) is None


def test_apriels_list_needs_no_repair_in_its_own_format_alone():
    text = '\n<tool_calls>[{"name": "ping", "arguments": {}, "id": "call00001"}]</tool_calls>'
    replies = {family: parse(family, [text]) for family in FORMATS}
    assert [family for family, reply in replies.items() if reply.calls and not reply.failures] == ["apriel"]
