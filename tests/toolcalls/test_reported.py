"""The kinds of fault in tests/conformance/reported, each in every format where it can occur."""

import json
import re

import pytest

from tests.toolcalls.replies import TOOLS, is_json, parse_every_way
from tests.toolcalls.test_slips import TAGS, XML
from tests.toolcalls.writers import ENVELOPE_FAMILIES, FAMILIES, JSON_FAMILIES, M3, WRITERS
from toolcalls import FORMATS, CallArguments, Parser

OSLO = ("forecast", {"city": "Oslo", "days": 2})
PING = ("ping", {})
GLM = [family for family, tags in TAGS.items() if tags.value_opener]
GEMMA = ["gemma4", "function_gemma"]
PYTHON = ["pythonic", "llama4", "olmo3"]
every_family = pytest.mark.parametrize("family", FAMILIES)


def assert_calls(family, text, *calls, content="", **options):
    reply = parse_every_way(family, text, **options)
    assert (reply.decoded_calls, reply.content) == (list(calls), content), text


def assert_cannot_run(family, text):
    reply = parse_every_way(family, text)
    assert [is_json(call.arguments) for call in reply.calls] == [False], text
    assert "malformed_arguments" in reply.kinds


@pytest.mark.parametrize("family", GLM)
def test_another_marker_may_stand_for_a_keys_opener(family):
    text, tags = WRITERS[family].call(*OSLO), TAGS[family]
    for other in (*FORMATS[family].starts, tags.value_opener):
        assert_calls(family, text.replace(tags.key_opener, other, 1), OSLO)
        assert_calls(family, other.join(text.rsplit(tags.key_opener, 1)), OSLO)


@pytest.mark.parametrize("family", TAGS)
def test_a_spare_value_closer_may_follow_the_name(family):
    assert_calls(family, WRITERS[family].call("ping", TAGS[family].value_closer), PING)


@pytest.mark.parametrize("family", sorted({*TAGS, "minimax_m3"} - {"kimi_k3"}))
def test_a_misspelt_closer_of_the_call_is_no_part_of_a_value(family):
    closer = FORMATS[family].calls[-1].closer or FORMATS[family].closer
    call = ("forecast", {"city": "Oslo"})
    for other in (closer[:-3] + closer[-2:], closer[:-1] + "_invocation>"):
        assert_calls(family, WRITERS[family].call(*call).replace(closer, other), call)


@pytest.mark.parametrize("family", [family for family, tags in TAGS.items() if tags.key_quote])
def test_a_quoted_key_may_hold_an_angle_bracket(family):
    call = ("filter", {"age>=": "thirty", "a > b": "x"})
    assert_calls(family, WRITERS[family].call(*call), call, tools={"filter": {"type": "object"}})


@pytest.mark.parametrize("family", [*ENVELOPE_FAMILIES, "glm", "gemma4"])
@pytest.mark.parametrize("name", ['"name="forecast"', '"name"="forecast"', 'name="forecast"'])
def test_an_envelopes_name_may_be_an_attribute(family, name):
    envelope = f'{{{name}, "arguments": {json.dumps(OSLO[1])}}}'
    assert_calls(family, FORMATS[family].opener + envelope + FORMATS[family].closer, OSLO)


@pytest.mark.parametrize("family", sorted(set(XML) - {"minicpm5"}))
def test_a_name_in_a_key_needs_no_opener(family):
    text = WRITERS[family].inner(*OSLO).replace(FORMATS[family].inner_markers[0], TAGS[family].key_opener)
    assert_calls(family, text, OSLO)


@pytest.mark.parametrize("family", GEMMA)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("{to:'A'@,from:\"B\"@}", {"to": "A", "from": "B"}),
        ("{to:Bath, then Wells, note: slowly}", {"to": "Bath, then Wells, note: slowly"}),
        ("{to:Bath, Avon, from:Wells,}", {"to": "Bath, Avon", "from": "Wells"}),
        ("{stops:[{lat:08,label:one, two}]}", {"stops": [{"lat": 8, "label": "one, two"}]}),
    ],
)
def test_gemma_strings_without_their_own_quotes(family, written, meant):
    written = written.replace("@", FORMATS[family].inner_markers[0])
    assert_calls(family, WRITERS[family].call("map-route", written), ("map-route", meant))


@pytest.mark.parametrize("family", PYTHON)
@pytest.mark.parametrize(
    "command",
    [
        """py -c "f(s='-')\"""",
        """py -c "print(d['a'])" | wc""",
        """py -c "x = [f('a')] ; g('b')\"""",
        """py -c "f(s='-', timeout=3)\"""",
        """py -c "a='x', b='y'\"""",
        "echo $(basename 'a b') done",
        "echo ') done' x",
        "tr -d ')]' < f",
        """py -c "f('a'), g(x)\"""",
    ],
)
def test_a_quote_and_a_bracket_never_cut_a_command_short(family, command):
    for quote, other in ("'\"", "\"'"):
        text = command.translate(str.maketrans("'\"", quote + other))
        reply = parse_every_way(family, WRITERS[family].call("run_shell", f"(command={quote}{text}{quote})"))
        whole = [json.loads(call.arguments) for call in reply.calls if is_json(call.arguments)]
        assert reply.calls
        assert whole in ([], [{"command": text}]), text


@pytest.mark.parametrize("family", JSON_FAMILIES)
def test_a_quote_and_a_brace_never_cut_a_command_short(family):
    assert_cannot_run(family, WRITERS[family].call("run_shell", '{"command": "echo "}" && ls"}'))


@pytest.mark.parametrize(
    ("family", "opener", "closer"),
    [
        ("cohere", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
        ("kimi_k3", "<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        ("harmony", "<|channel|>final<|message|>", ""),
        ("muse", " to=user<|message|>", ""),
    ],
)
def test_a_call_quoted_in_an_answer_is_text(family, opener, closer):
    call = WRITERS[family].call(*OSLO).removesuffix("<|call|>")
    quotation = f"It looks like {call} in a log."
    assert_calls(family, opener + quotation + closer, content=quotation)
    if family != "muse":
        assert_calls(family, f"{opener}Wait.{call}", OSLO, content="Wait.")


@every_family
def test_a_doubled_name_is_the_name(family):
    assert_calls(family, WRITERS[family].call("ping.ping", {}), PING)
    assert_calls(family, WRITERS[family].call("a.a", {}), ("a.a", {}), tools={"a": {}, "a.a": {}})


@pytest.mark.parametrize("first", ["self", "commentary"])
def test_a_muse_message_needs_no_closer_before_a_call(first):
    text = f" to={first}<|message|>Hm. to=ping<|message|>{WRITERS['muse'].call(*PING)}"
    reply = parse_every_way("muse", text)
    assert (reply.decoded_calls, reply.reasoning + reply.content) == ([PING], "Hm. ")


@pytest.mark.parametrize("family", [*TAGS, "minimax_m3"])
def test_the_next_key_ends_a_value_on_its_line(family):
    writer = WRITERS[family]
    start = writer.arguments({"city": "Oslo"}).partition("Oslo")[0]
    # These write nothing between two arguments, so the space is the value's own.
    city = "Oslo " if family in ("minimax_m3", "minicpm5", "kimi_k3", "glm") else "Oslo"
    text = writer.call("forecast", f"{start}Oslo {writer.arguments({'days': 2})}")
    assert_calls(family, text, ("forecast", {"city": city, "days": 2}))


@every_family
@pytest.mark.parametrize("key", ["arguments", "input"])
def test_an_undeclared_wrapper_is_taken_off(family, key):
    writer = WRITERS[family]
    assert_calls(family, writer.call("forecast", {key: OSLO[1]}), OSLO)
    assert_calls(family, writer.call("forecast", {key: json.dumps(OSLO[1])}), OSLO)
    for kept in ({key: OSLO[1], "days": 3}, {key: {"town": "Oslo"}}, {key: "Oslo"}):
        assert_calls(family, writer.call("forecast", kept), ("forecast", kept))


@pytest.mark.parametrize("family", [*XML, "minimax_m3"])
def test_a_call_may_close_itself(family):
    writer = WRITERS[family]
    empty = writer.head.replace("NAME", "ping").strip().removesuffix(">") + "/>"
    block = writer.opener + empty + writer.closer * (family != "minicpm5")
    assert_calls(family, block + block + writer.call(*OSLO), PING, PING, OSLO)
    assert_calls(family, block + "Done.", PING, content="Done.")


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {*ENVELOPE_FAMILIES, "harmony", "llama4"}))
def test_a_name_alone_calls_a_tool_that_needs_nothing(family):
    text = WRITERS[family].call(*PING).partition("ping")[0] + "ping"
    text += '"' * text.endswith('"ping')
    assert_calls(family, text, PING)
    assert_calls(family, text[:-1] + "x", content=text[:-1] + "x")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("<tags>a</tags><party>2</party><tags>7</tags>", {"tags": ["a", "7"], "party": 2}),
        ("<seating><k>1</k><j>x</j><k><i>2</i></k></seating>", {"seating": {"k": [1, {"i": 2}], "j": "x"}}),
        ("<venue>A</venue>2</party>", {"venue": "A", "party": 2}),
        (f"{M3}A</venue>", {"venue": "A"}),
    ],
)
def test_elements_may_repeat_or_lack_their_opener(written, meant):
    written = written.replace(M3, "§").replace("<", M3 + "<").replace("§", M3)
    assert_calls("minimax_m3", WRITERS["minimax_m3"].call("book_table", written), ("book_table", meant))


@pytest.mark.parametrize("family", [*TAGS, "minimax_m3"])
def test_two_values_for_one_key_cannot_run(family):
    writer = WRITERS[family]
    first, second = (writer.arguments({"command": command}) for command in ("id", "ls"))
    assert_cannot_run(family, writer.call("run_shell", first + second))


@every_family
def test_a_scalar_in_another_spelling_takes_the_schemas_type(family):
    text = WRITERS[family].call("forecast", {"city": "Oslo", "days": 71, "hourly": 72})
    meant = ("forecast", {"city": "Oslo", "days": 8, "hourly": True})
    assert_calls(family, text.replace("71", "08").replace("72", "TRUE"), meant)


@pytest.mark.parametrize("family", [family for family in FAMILIES if FORMATS[family].frames.asides])
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_citations_and_markers_of_tool_output_are_framing(family, tools):
    for aside in FORMATS[family].frames.asides:
        marker = f"{aside} 0:[1,2],1:[0]>" if aside.endswith(":") else aside
        assert_calls(family, f"It is {marker}12{marker} today.", content="It is 12 today.", tools=tools)
        for text in (f"Write `{marker}` first.", f"So:\n```\n{marker}x\n```"):
            assert_calls(family, text, content=text, tools=tools)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"harmony", "llama4"}))
def test_an_opener_before_plain_prose_is_framing(family):
    format = FORMATS[family]
    reply = parse_every_way(family, f"{format.opener}Sorry, no tool does that.{format.closer}")
    assert (reply.content, reply.kinds) == ("Sorry, no tool does that.", ["nameless_markup"])


@pytest.mark.parametrize(
    ("text", "content"), [("@ no tool fits", "no tool fits"), ("So. @None fits.", "So. None fits.")]
)
def test_such_prose_may_follow_other_text_or_start_in_lower_case(text, content):
    assert_calls("mistral_v3", text.replace("@", "[TOOL_CALLS]"), content=content)


@pytest.mark.parametrize("family", ["glm", "qwen3_coder", "minimax_m3"])
def test_a_call_is_closed_without_waiting_for_the_text_after_it(family):
    events = Parser(FORMATS[family], TOOLS).feed(WRITERS[family].call(*OSLO) + "That is")
    assert is_json("".join(event.text for event in events if isinstance(event, CallArguments)))


@pytest.mark.parametrize("family", sorted({*TAGS, "minimax_m3"} - {"kimi_k3"}))
@pytest.mark.parametrize("end", ["/>", " />"])
@pytest.mark.parametrize("arguments", [{"path": "@", "text": "a"}, {"text": "a", "path": "@"}])
def test_a_values_tag_that_closes_itself_is_empty(family, end, arguments):
    text = re.sub(r">\n?@.*?</[^>]*>", end, WRITERS[family].call("save_note", arguments), flags=re.DOTALL)
    assert_calls(family, text, ("save_note", arguments | {"path": ""}))


@pytest.mark.parametrize("family", ["qwen3_coder", "minimax_m2", "deepseek_v4", "minimax_m3"])
def test_a_value_may_follow_a_tag_that_seems_to_close_itself(family):
    text = re.sub(r">(\n?Oslo)", r"/>\1", WRITERS[family].call(*OSLO))
    assert_calls(family, text, OSLO)
