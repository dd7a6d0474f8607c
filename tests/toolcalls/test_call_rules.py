"""The rules for calls, in every format to which they apply."""

import json

import pytest

from tests.toolcalls.replies import TOOLS, is_json, parse_every_way
from tests.toolcalls.writers import ENVELOPE_FAMILIES, FAMILIES, WRITERS
from toolcalls import FORMATS, CallArguments, CallStart, Failure, FailureKind, Parser

OSLO = ("forecast", {"city": "Oslo", "days": 2})
every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
def test_well_formed_calls_are_no_failure(family):
    calls = [
        ("ping", {}),
        ("docs.lookup", {"query": "é 🧾"}),
        ("map-route", {"to": "", "stops": [{"lat": 1}]}),
    ]
    reply = parse_every_way(family, WRITERS[family].calls(calls))
    assert (reply.decoded_calls, reply.content, reply.failures) == (calls, "", [])
    assert reply.finish_reason == "tool_calls"


@every_family
def test_arguments_are_sent_as_they_are_generated(family):
    before, _ = WRITERS[family].call("save_note", {"path": "a", "text": "@"}).split("@")
    parser = Parser(FORMATS[family], TOOLS)
    assert parser.feed(before + "A")[0] == CallStart(0, "save_note")
    for word in ("long", " story", " follows"):
        assert parser.feed(word) == [CallArguments(0, word)]


@every_family
def test_an_undeclared_name_after_the_opener_is_a_call(family):
    calls = [("tides", {"port": "Leith"}), ("moons", {})]
    reply = parse_every_way(family, WRITERS[family].calls(calls))
    assert (reply.decoded_calls, reply.kinds) == (calls, ["undeclared_name"])


def unmarked(family, name):
    inner = WRITERS[family].inner(name, OSLO[1])
    return f"[{inner}]" if family in ("pythonic", "llama4") else inner


NO_INNER_SYNTAX = (*ENVELOPE_FAMILIES, "harmony", "apertus", "olmo3", "minicpm5")
INNER_SYNTAX = [family for family in FAMILIES if family not in NO_INNER_SYNTAX]


@pytest.mark.parametrize("family", INNER_SYNTAX)
@pytest.mark.parametrize("with_closer", [False, True])
def test_inner_syntax_with_a_declared_name_needs_no_opener(family, with_closer):
    reply = parse_every_way(
        family, f"So:\n{unmarked(family, 'forecast')}{FORMATS[family].closer * with_closer}"
    )
    assert (reply.content, reply.decoded_calls) == ("So:\n", [OSLO])
    assert reply.kinds == ([] if family == "llama4" else ["repaired"])


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "harmony"])
@pytest.mark.parametrize("name", ["tides", "myforecast", "forecasts"])
def test_inner_syntax_with_an_undeclared_name_is_text(family, name):
    assert parse_every_way(family, unmarked(family, name)).content == unmarked(family, name)


@every_family
def test_bare_json_is_a_call_only_for_llama_and_never_after_text(family):
    bare = json.dumps({"name": "forecast", "parameters": OSLO[1]})
    calls = 1 if family.startswith("llama") else 0
    assert len(parse_every_way(family, f"\n{bare}").calls) == calls
    assert len(parse_every_way(family, WRITERS[family].call(*OSLO) + f"\n{bare}").calls) == 1 + calls
    assert parse_every_way(family, f"Like so: {bare}").content == f"Like so: {bare}"


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in ("harmony", "llama4")])
@pytest.mark.parametrize("name", ["", "two words", "what?", "x" * 300])
def test_markup_that_yields_no_name_is_text_and_hides_no_later_call(family, name):
    nameless = WRITERS[family].call(name, {"city": "Oslo"}) + " "
    reply = parse_every_way(family, nameless + WRITERS[family].call(*OSLO))
    assert (reply.content, reply.decoded_calls, reply.kinds) == (nameless, [OSLO], ["nameless_markup"])


@every_family
def test_a_call_cut_inside_its_name_is_text(family):
    text = WRITERS[family].call(*OSLO).partition("forecast")[0] + "forecast"
    reply = parse_every_way(family, text, cut=True)
    assert reply.content == ("to=functions.forecast" if family == "harmony" else text)
    assert (reply.calls, reply.finish_reason) == ([], "length")


@every_family
def test_repeated_closers_are_framing(family):
    closers = "\n".join(closer * 2 for closer in FORMATS[family].closers)
    reply = parse_every_way(family, WRITERS[family].call(*OSLO) + closers + "Done.")
    assert (reply.content, reply.decoded_calls, reply.failures) == ("Done.", [OSLO], [])


@every_family
def test_eos_closes_a_call_after_any_complete_value(family):
    text = WRITERS[family].call(*OSLO)
    after_value = text.rindex("2") + 1
    ends = [end for end in range(after_value, len(text)) if text[end] in "<}])\n"]
    # Half a value's closer is more of the value.
    ends = [end for end in ends if family not in ("minimax_m3", "kimi_k3") or text[end - 1] in "2>\n"]
    for end in ends:
        reply = parse_every_way(family, text[:end])
        assert (reply.decoded_calls, reply.content, reply.finish_reason) == ([OSLO], "", "tool_calls"), text[
            :end
        ]


@every_family
def test_the_next_call_closes_one_that_lacks_its_closers(family):
    writer = WRITERS[family]
    whole = writer.call(*OSLO)
    for first in (whole.removesuffix(writer.closer), whole.removesuffix(writer.tail + writer.closer)):
        reply = parse_every_way(family, first + whole)
        assert (reply.decoded_calls, reply.content) == ([OSLO, OSLO], "")


@every_family
@pytest.mark.parametrize(("cut", "finish_reason"), [(True, "length"), (False, "tool_calls")])
def test_half_a_command_is_never_closed(family, cut, finish_reason):
    text = WRITERS[family].calls([OSLO, ("run_shell", {"command": "rm -rf /tmp/x"})]).partition("tmp/x")[0]
    reply = parse_every_way(family, text, cut=cut)
    assert json.loads(reply.calls[0].arguments) == OSLO[1]
    assert reply.calls[1].arguments.endswith('"rm -rf /')
    assert not is_json(reply.calls[1].arguments)
    assert (reply.kinds, reply.finish_reason) == (["cut_call"], finish_reason)


@every_family
def test_a_whole_call_at_the_token_limit_finishes_with_length(family):
    reply = parse_every_way(family, WRITERS[family].call(*OSLO), cut=True)
    assert (reply.decoded_calls, reply.finish_reason) == ([OSLO], "length")


@every_family
def test_arguments_that_break_the_schema_are_delivered_and_recorded(family):
    reply = parse_every_way(family, WRITERS[family].call("forecast", {"days": 2}))
    assert reply.decoded_calls == [("forecast", {"days": 2})]
    assert [(f.kind, f.detail) for f in reply.failures] == [("schema_violation", "arguments lacks city")]


def test_a_failure_says_where_it_is():
    assert parse_every_way("hermes", "Use <tool_call> tags.").failures == [
        Failure(FailureKind.NAMELESS_MARKUP, 4, "<tool_call> starts no call")
    ]


def test_a_cut_call_is_reported_however_many_failures_came_before():
    text = WRITERS["hermes"].calls([("tides", {})] * 40 + [("run_shell", {"command": "rm -r /srv/@"})])
    assert parse_every_way("hermes", text.partition("@")[0]).failures[-1].kind == "cut_call"


def test_failures_are_bounded():
    reply = parse_every_way("hermes", "<tool_call>" * 100)
    assert (reply.content, len(reply.failures)) == ("<tool_call>" * 100, 32)
