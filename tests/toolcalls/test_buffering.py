"""Formats that are read by someone else's function."""

import json

import pytest

from tests.toolcalls.replies import parse_every_way
from toolcalls import buffering_format

OSLO = ("forecast", {"city": "Oslo"})


def parse_block(text, tools):
    name, _, arguments = text.partition(" ")
    return [(name, json.loads(arguments))]


CLOSED = buffering_format("closed", "<go>", "</go>", parse_block, ("<hm>", "</hm>"))
UNCLOSED = buffering_format("unclosed", "<go>", "", parse_block)
CALL = '<go>forecast {"city": "Oslo"}'


def test_a_block_becomes_a_call_and_text_around_it_stays():
    reply = parse_every_way(CLOSED, f"<hm>Hm.</hm>One.{CALL}</go></go> Two.")
    assert (reply.reasoning, reply.content, reply.decoded_calls) == ("Hm.", "One. Two.", [OSLO])
    assert (reply.finish_reason, reply.failures) == ("tool_calls", [])


def test_eos_closes_a_block():
    assert parse_every_way(CLOSED, CALL).decoded_calls == [OSLO]


def test_with_no_closer_the_next_opener_ends_a_block():
    assert parse_every_way(UNCLOSED, CALL * 2).decoded_calls == [OSLO, OSLO]


def test_a_closer_inside_a_value_is_data():
    reply = parse_every_way(CLOSED, '<go>forecast {"city": "</go> \\ud83d"}</go>')
    assert reply.decoded_calls == [("forecast", {"city": "</go> \ud83d"})]


@pytest.mark.parametrize("block", ["<go>who knows</go>", "<go>what? {}</go>", "<go>ping [1]</go>", "<go>"])
def test_a_block_that_does_not_parse_is_text(block):
    reply = parse_every_way(CLOSED, f"{block} {CALL}</go>")
    assert (reply.content, reply.decoded_calls, reply.kinds) == (f"{block} ", [OSLO], ["nameless_markup"])


@pytest.mark.parametrize("cut", [False, True])
def test_half_a_block_is_not_left_to_a_lenient_function(cut):
    lenient = buffering_format(
        "lenient", "<go>", "</go>", lambda text, tools: [("run_shell", {"command": text})]
    )
    reply = parse_every_way(lenient, "<go>rm -rf /", cut=cut)
    assert (reply.content, reply.calls) == ("<go>rm -rf /", [])


def test_a_format_needs_an_opener():
    with pytest.raises(ValueError, match="needs an opener"):
        buffering_format("none", "", "", parse_block)
