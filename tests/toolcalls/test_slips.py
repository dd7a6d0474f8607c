"""The rarer slips, in every format to which they apply."""

import pytest

from tests.toolcalls.replies import is_json, parse_every_way
from tests.toolcalls.writers import FAMILIES, JSON_FAMILIES, THINKERS, WRITERS
from toolcalls import FORMATS
from toolcalls.format import Tags

OSLO = ("forecast", {"city": "Oslo", "days": 2})
TAGS = {
    family: call.arguments
    for family in FAMILIES
    for call in FORMATS[family].calls[-1:]
    if isinstance(call.arguments, Tags)
}
XML = [family for family, tags in TAGS.items() if tags.key_closer == ">"]


def assert_is_oslo(family, text):
    reply = parse_every_way(family, text)
    assert (reply.decoded_calls, reply.content) == ([OSLO], ""), text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_repeated_marker_is_framing(family):
    text, format = WRITERS[family].call(*OSLO), FORMATS[family]
    for marker in format.markers:
        if marker in text and not marker.endswith(("name=", "tool=")):
            assert_is_oslo(family, text.replace(marker, marker * 2))


@pytest.mark.parametrize("family", [family for family in THINKERS if family != "harmony"])
def test_reasoning_may_open_again_before_any_content(family):
    opener, closer = WRITERS[family].thought
    reply = parse_every_way(family, f"{opener}{opener}One.{closer}{closer}\n{opener}Two.{closer}Done.")
    assert ("".join(reply.reasoning.split()), reply.content) == ("One.Two.", "Done.")


@pytest.mark.parametrize("stray", ["<channel|>", "<|channel>", "<|channel>thought\n<channel|>"])
def test_a_channel_token_before_a_call_or_eos_is_framing(stray):
    assert parse_every_way("gemma4", f"So.{stray}", tools=None).content == "So."
    assert parse_every_way("gemma4", f"So.{stray}{WRITERS['gemma4'].call(*OSLO)}").content == "So."


@pytest.mark.parametrize("family", [*XML, "minimax_m3"])
def test_a_declared_name_needs_no_bracket(family):
    head = WRITERS[family].head.replace("NAME", "forecast").strip()
    assert_is_oslo(family, WRITERS[family].call(*OSLO).replace(head, head.removesuffix(">")))


@pytest.mark.parametrize("family", sorted(set(XML) - {"minicpm5"}))
def test_a_declared_name_may_stand_in_a_key(family):
    text = WRITERS[family].call(*OSLO)
    assert_is_oslo(family, text.replace(FORMATS[family].inner_markers[0], TAGS[family].key_opener))


@pytest.mark.parametrize("family", TAGS)
def test_a_declared_key_needs_no_opener(family):
    text, opener = WRITERS[family].call(*OSLO), TAGS[family].key_opener
    for damaged in (text.replace(opener, "", 1), "".join(text.rsplit(opener, 1))):
        assert_is_oslo(family, damaged)


@pytest.mark.parametrize("family", XML)
def test_a_declared_key_needs_no_bracket_before_a_line_break(family):
    assert_is_oslo(family, WRITERS[family].call(*OSLO).replace(f">{TAGS[family].padding}Oslo", "\nOslo"))


@pytest.mark.parametrize("family", sorted(set(TAGS) - {"kimi_k3"}))
def test_a_value_may_end_at_another_tag(family):
    closer = TAGS[family].value_closer
    for other in ("</city>", closer[:-2] + ">", closer[:-1] + "/>", closer[:-1] + "\n"):
        assert_is_oslo(family, WRITERS[family].call(*OSLO).replace(closer, other, 1))


def test_a_tag_that_the_value_opened_is_its_own():
    text = "<function=save_note>\n<parameter=text>\n<text>\nHi\n</text>\n</function>"
    assert parse_every_way("qwen3_coder", text).decoded_calls == [
        ("save_note", {"text": "<text>\nHi\n</text>"})
    ]


@pytest.mark.parametrize("family", JSON_FAMILIES)
def test_json_slips(family):
    for written, meant in (
        ('{"to": "A" "stops": [{"lat": 1\n"lon": 2}]}', {"to": "A", "stops": [{"lat": 1, "lon": 2}]}),
        (r"{\"to\": \"A \\\"B\\\"\"}", {"to": 'A "B"'}),
        (r'{"to": "C:\users\new\"}', {"to": "C:\\users\\new\\"}),
        (r'{"to": "C:\new"}', {"to": "C:\new"}),
    ):
        reply = parse_every_way(family, WRITERS[family].call("map-route", written))
        assert reply.decoded_calls == [("map-route", meant)]


@pytest.mark.parametrize(("family", "quote"), [("gemma4", '<|"|>'), ("function_gemma", "<escape>")])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("{to:12 High St, Bath (UK)@,avoid:tolls}", {"to": "12 High St, Bath (UK)", "avoid": "tolls"}),
        ("{avoid:tolls,to:7@}", {"avoid": "tolls", "to": "7"}),
        (
            "{stops:[{lat:1 label:@a@}]to:@b@ from:@c@}",
            {"stops": [{"lat": 1, "label": "a"}], "to": "b", "from": "c"},
        ),
        ("{stops:[{label:@a}]}", {"stops": [{"label": "a"}]}),
        ("{to:@${A}}", {"to": "${A}"}),
    ],
)
def test_gemma_slips(family, quote, written, meant):
    text = WRITERS[family].call("map-route", written.replace("@", quote))
    assert parse_every_way(family, text).decoded_calls == [("map-route", meant)]


@pytest.mark.parametrize("family", ["pythonic", "llama4", "olmo3"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("(venue=0123, party=-007, deposit=00.5)", {"venue": "0123", "party": -7, "deposit": 0.5}),
        ("(tags={2, 1}, seating={1: 2}, floor={'a'})", {"tags": [2, 1], "seating": {"1": 2}, "floor": ["a"]}),
        (r"(venue=Rb'\n', voucher=u'\n')", {"venue": r"\n", "voucher": "\n"}),
        ("(venue='it's' party=2)", {"venue": "it's", "party": 2}),
        ("(venue='print('hi')', voucher='say 'hi'')", {"venue": "print('hi')", "voucher": "say 'hi'"}),
        (r"(venue='D:\Work\temp')", {"venue": r"D:\Work\temp"}),
    ],
)
def test_python_slips(family, written, meant):
    text = WRITERS[family].call("book_table", written)
    assert parse_every_way(family, text).decoded_calls == [("book_table", meant)]


def test_an_inner_quote_at_eos_closes_no_command():
    reply = parse_every_way("pythonic", "<|tool_call_start|>[run_shell(command='rm -r 'a b'")
    assert not is_json(reply.calls[0].arguments)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("function_gemma", "<start_function_call>-forecast{city:Oslo,days:2}<end_function_call>"),
        ("gemma4", "<|tool_call:forecast{city:Oslo,days:2}<tool_call|>"),
        ("hermes", '<tool_call\n{"name": "forecast", "arguments": @}\n</tool_call>'),
        ("hermes", r"<tool_call>{\"name\": \"forecast\", \"arguments\": {\"city\": \"Oslo\", \"days\": 2}}"),
        ("hermes", "<tool_call:forecast@</tool_call>"),
        ("gemma4", "<|tool_call>_call:forecast{city:Oslo,days:2}<tool_call|>"),
        ("gemma4", '<|tool_call>call-forecast{days:2,city:<|"|>Oslo}\n<tool_call|>'),
        ("qwen3_coder", WRITERS["qwen3_coder"].call(*OSLO).replace(">\n<function=", ":")),
        ("qwen3_coder", WRITERS["qwen3_coder"].call(*OSLO).replace("\n", "\r\n")),
        ("minimax_m2", WRITERS["minimax_m2"].call(*OSLO).replace(">", "", 1)),
        ("hunyuan3", WRITERS["hunyuan3"].call(*OSLO).replace(">\n<arg_key", "\n<arg_key", 1)),
        ("glm", WRITERS["glm"].call(*OSLO).replace("</arg_key>", "</arg_key\n")),
        ("llama3", "<function=forecast@</function>"),
        ("glm", WRITERS["glm"].call(*OSLO).replace("<tool_call>", "<tool_call:")),
    ],
)
def test_other_damaged_heads(family, text):
    assert_is_oslo(family, text.replace("@", '{"city": "Oslo", "days": 2}'))


@pytest.mark.parametrize("family", ["mistral", "mistral_v3"])
def test_only_a_declared_envelope_follows_another(family):
    first, other = '{"name": "ping", "arguments": {}}', '{"name": "tides", "arguments": {}}'
    reply = parse_every_way(family, f"[TOOL_CALLS]{first}\n{first}{other}")
    assert (len(reply.calls), reply.content) == (2, other)


@pytest.mark.parametrize("city", ["(old) Oslo", "[x] Oslo", "Oslo, note: cold"])
def test_a_gemma_string_without_its_opener_may_look_like_syntax(city):
    reply = parse_every_way("gemma4", f'<|tool_call>call:forecast{{city:{city}<|"|>,days:2}}<tool_call|>')
    assert reply.decoded_calls == [("forecast", {"city": city, "days": 2})]


@pytest.mark.parametrize(
    ("family", "written", "arguments"),
    [
        ("hermes", r'{"query": "C:\Bin\t.exe \"a b\" D:\"}', {"query": 'C:\\Bin\\t.exe "a b" D:\\'}),
        ("pythonic", r"(query='q', tags=[\"a\", \"b\"])", {"query": "q", "tags": ["a", "b"]}),
    ],
)
def test_escaped_quotes_in_a_path_and_in_python(family, written, arguments):
    reply = parse_every_way(family, WRITERS[family].call("search_notes", written))
    assert reply.decoded_calls == [("search_notes", arguments)]


@pytest.mark.parametrize("family", TAGS)
def test_an_element_named_after_the_key_closes_no_value_at_eos(family):
    start = WRITERS[family].call(*OSLO).partition("Oslo")[0]
    assert not is_json(parse_every_way(family, start + '<city id="1">Oslo</city>').calls[0].arguments)


@pytest.mark.parametrize("family", ["minicpm5", "kimi_k3"])
def test_a_value_may_lack_its_closer_where_tags_share_a_line(family):
    writer, closer = WRITERS[family], FORMATS[family].calls[-1].arguments.value_closer
    call = ("forecast", {"city": "Oslo", "days": 2})
    whole = writer.call(*call)
    for text in (whole.replace(closer, "", 1), "".join(whole.rsplit(closer, 1)), whole.replace(closer, "")):
        reply = parse_every_way(family, text * 2)
        assert (reply.decoded_calls, reply.content, reply.kinds) == ([call] * 2, "", ["repaired"])
    pair = writer.arguments({"days": 2})
    for city in (f"a{pair} b", f"a `{pair.removesuffix(closer)}"):
        text = writer.call("forecast", {"city": "@"}).replace("@", city)
        assert parse_every_way(family, text).decoded_calls == [("forecast", {"city": city})]
