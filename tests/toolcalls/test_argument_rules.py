"""The rules for arguments, in every format to which they apply."""

import json

import pytest

from tests.toolcalls.replies import TOOLS, is_json, parse, parse_every_way
from tests.toolcalls.writers import ENVELOPE_FAMILIES, FAMILIES, JSON_FAMILIES, TAG_FAMILIES, WRITERS
from toolcalls import FORMATS, CallArguments, Parser

ANY = {"f": {"type": "object"}}
every_family = pytest.mark.parametrize("family", FAMILIES)
every_json_family = pytest.mark.parametrize("family", JSON_FAMILIES)
every_tag_family = pytest.mark.parametrize("family", TAG_FAMILIES)


@every_family
@pytest.mark.parametrize("pattern", ["a {} b", "{}", "a\n{}\nb", "{} b", "a {}", "a{}", '"{}";'])
def test_a_marker_inside_a_value_is_data(family, pattern):
    for marker in FORMATS[family].markers:
        call = ("save_note", {"text": pattern.format(marker), "path": pattern.format(marker)})
        text = WRITERS[family].call(*call)
        if pattern == "a{}" and f"a{marker}{marker}" in text:
            continue  # That is how a doubled closer looks, which test_slips.py covers.
        reply = parse_every_way(family, text)
        assert (reply.decoded_calls, reply.content, reply.failures) == ([call], "", [])


@every_family
def test_a_whole_call_inside_a_value_is_data(family):
    call = ("save_note", {"path": "a", "text": f"Say:\n{WRITERS[family].call('ping', {})}\nand wait."})
    assert parse_every_way(family, WRITERS[family].call(*call)).decoded_calls == [call]


@pytest.mark.parametrize(("family", "closer"), [("qwen3_coder", "</function>"), ("minimax_m2", "</invoke>")])
def test_two_closers_in_a_sentence_are_data(family, closer):
    call = ("save_note", {"path": "a", "text": f'END = "</parameter>{closer}";'})
    assert parse_every_way(family, WRITERS[family].call(*call)).decoded_calls == [call]


@every_json_family
def test_valid_json_is_passed_on_exactly(family):
    arguments = '{\n "a" :[ 1.10, -0, 1E+400,12345678901234567890 ],"\\u00e9\\/":{ } }'
    assert (
        parse_every_way(family, WRITERS[family].call("f", arguments), tools=ANY).calls[0].arguments
        == arguments
    )


@every_json_family
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('{"a": "x\n\ty\x01"}', {"a": "x\n\ty\x01"}),
        (r'{"a": "\d+ C:\users\x41 \u12"}', {"a": r"\d+ C:\users\x41 \u12"}),
        (r'{"a": "it\'s"}', {"a": "it's"}),
        ('{"a": [1, {"b": 2, }, ] ,\n}', {"a": [1, {"b": 2}]}),
        (r"""{'a': 'it\'s "x"', 'b': "it's"}""", {"a": 'it\'s "x"', "b": "it's"}),
        ('{"a": [True, False, None, "None"], "b": (1, 2)}', {"a": [True, False, None, "None"], "b": [1, 2]}),
        ('{"a": [1, 2}', {"a": [1, 2]}),
        ('{"a": {"b": [1]', {"a": {"b": [1]}}),
        ('{"a": "x",', {"a": "x"}),
        ('{"a": 1}}', {"a": 1}),
        (json.dumps(json.dumps({"a": 'é "q" \\ 🚀\n'})), {"a": 'é "q" \\ 🚀\n'}),
        (json.dumps('{"a": "🚀",}'), {"a": "🚀"}),
        ("""'{"a": 1}'""", {"a": 1}),
        ('"{"a": 1}"', {"a": 1}),
        ('""', {}),
        ("null", {}),
        ("", {}),
    ],
)
def test_slips_become_valid_json(family, written, meant):
    reply = parse_every_way(family, WRITERS[family].calls([("f", written)]), tools=ANY)
    assert (reply.decoded_calls, reply.content, reply.kinds) == ([("f", meant)], "", ["repaired"])


@every_json_family
@pytest.mark.parametrize(
    "written",
    [
        '{"a": Oslo}',
        '{a: "}"}',
        '{"a": 1 "b": 2}',
        '{"a": 2+3}',
        '{"a": }',
        '{"a": NaN}',
        '{"a": 007}',
        "[1, 2]",
    ],
)
def test_anything_else_is_passed_on_as_written(family, written):
    reply = parse_every_way(family, WRITERS[family].calls([("f", written), ("f", {})]), tools=ANY)
    assert [call.arguments for call in reply.calls] == [written, "{}"]
    assert (reply.content, reply.kinds) == ("", ["malformed_arguments"])


@pytest.mark.parametrize("family", ["hermes", "kimi_k2", "deepseek_v31", "harmony"])
def test_a_stray_quote_does_not_swallow_the_next_call(family):
    reply = parse_every_way(family, WRITERS[family].calls([("f", '{"a": "27" wide"}'), ("f", {})]), tools=ANY)
    assert reply.calls[0].arguments.startswith('{"a": "27" wide"}')
    assert reply.calls[1].arguments == "{}"


@pytest.mark.parametrize(
    "family", [*ENVELOPE_FAMILIES, "qwen3_coder", "glm", "mistral", "gemma4", "pythonic"]
)
@pytest.mark.parametrize(
    "envelope",
    [
        '{"parameters": {"name": "x"}, "name": "run_job"}',
        '{"arguments": "{\\"name\\": \\"x\\"}", "name": "run_job",}',
        "{'name': 'run_job', 'arguments': {'name': 'x'}}",
        '{name: "run_job", args: {"name": "x"}}',
        '{"id": 7, "type": "function", "function": {"name": "run_job", "arguments": {"name": "x"}}}',
        '{"name": "run_job", "id": abc, "arguments": {"name": "x"}}',
        '{"function": "run_job", "name": "x"}',
        '```json\n{"name": "run_job", "arguments": {"name": "x"}}\n```',
        '[{"name": "run_job", "arguments": {"name": "x"}},]',
    ],
)
def test_envelopes_vary(family, envelope):
    reply = parse_every_way(family, FORMATS[family].opener + envelope + FORMATS[family].closer)
    assert (reply.decoded_calls, reply.content) == ([("run_job", {"name": "x"})], "")


def test_an_unknown_member_of_an_envelope_becomes_content():
    reply = parse_every_way(
        "hermes", '<tool_call>{"name": "ping", "why": "to see", "arguments": {}}</tool_call>'
    )
    assert (reply.decoded_calls, reply.content) == ([("ping", {})], '"why": "to see"')


@every_tag_family
@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ({"type": "string"}, " 1\n\n", '" 1\\n\\n"'),
        ({"type": "string"}, "", '""'),
        ({"type": "integer"}, " 12345678901234567890\n", "12345678901234567890"),
        ({"type": "integer"}, "3.0", "3.0"),
        ({"type": "integer"}, "3.5", '"3.5"'),
        ({"type": "integer"}, "007", "7"),
        ({"type": "integer"}, "3 days", '"3 days"'),
        ({"type": "integer"}, "true", '"true"'),
        ({"type": "integer"}, "null", '"null"'),
        ({"type": "integer"}, "", '""'),
        ({"type": "number"}, "1.10", "1.10"),
        ({"type": "number"}, "NaN", '"NaN"'),
        ({"type": "boolean"}, "False", "false"),
        ({"type": "boolean"}, "1", '"1"'),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": ["string", "null"]}, " null", '" null"'),
        ({"type": ["string", "null"]}, "nullify", '"nullify"'),
        ({"type": ["string", "null"]}, "[1]", '"[1]"'),
        ({"type": "integer", "nullable": True}, "None", "null"),
        ({"type": "int"}, "4", "4"),
        ({"enum": ["1", "2"]}, "1", '"1"'),
        ({"enum": [1, 2]}, "1", "1"),
        ({"const": True}, "true", "true"),
        ({"oneOf": [{"type": "integer"}, {"type": "string"}]}, "auto", '"auto"'),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}]}, "4", "4"),
        ({"$ref": "#/properties/a"}, "x", '"x"'),
        ({"type": "array"}, "['x', None,]", '["x", null]'),
        ({"type": "array"}, '["x", "y"', '["x", "y"]'),
        ({"type": "array"}, '["x', '"[\\"x"'),
        ({"type": "array"}, "[urgent] bills", '"[urgent] bills"'),
        ({"type": "array"}, "[1] and [2]", '"[1] and [2]"'),
        ({"type": "array"}, "{}", '"{}"'),
        ({"type": "object"}, '\n{"b": 1.0}\n', '{"b": 1.0}'),
        ({}, '{"b": 1}', '{"b": 1}'),
        ({}, "{'b': 1}", "\"{'b': 1}\""),
    ],
)
def test_untyped_values_take_their_type_from_the_schema(family, schema, written, expected):
    tools = {"f": {"properties": {"a": schema}, "$defs": {"a/b": {"type": "integer"}}}}
    reply = parse_every_way(family, WRITERS[family].call("f", {"a": written}), tools=tools)
    assert reply.calls[0].arguments == f'{{"a": {expected}}}'


@every_tag_family
def test_a_long_array_streams(family):
    before, _ = WRITERS[family].call("search_notes", {"tags": ["tag"] * 100 + ["@"]}).split("@")
    parser = Parser(FORMATS[family], TOOLS)
    parser.feed(before)
    assert parser.feed("more") == [CallArguments(0, "more")]


@every_tag_family
@pytest.mark.parametrize("arguments", [{"city": "Oslo", "days": 2}, {"days": 2, "city": "Oslo"}])
@pytest.mark.parametrize("missing", [1, 2])
@pytest.mark.parametrize("after", ["", "\nDone.", "Done."])
def test_a_value_may_lack_its_closer(family, arguments, missing, after):
    tags = FORMATS[family].calls[-1].arguments
    closer = tags.padding + tags.value_closer
    pieces = WRITERS[family].call("forecast", arguments).split(closer)
    text = closer.join(pieces[:missing]) + closer.join(pieces[missing:])
    reply = parse_every_way(family, text + after + text)
    assert reply.decoded_calls == [("forecast", arguments)] * 2
    assert (reply.content, reply.kinds) == (after.strip(), ["repaired"])


@every_tag_family
def test_a_closer_in_a_command_does_not_make_half_of_it_runnable(family):
    text = (
        WRITERS[family].call("run_shell", {"command": f"echo {FORMATS[family].closer} && rm @"}).split("@")[0]
    )
    assert not is_json(parse_every_way(family, text).calls[0].arguments)


@pytest.mark.parametrize("family", ["qwen3_coder", "minimax_m2"])
def test_text_in_place_of_tags_is_kept(family):
    writer = WRITERS[family]
    assert parse_every_way(family, writer.call("forecast", "Oslo")).calls[0].arguments == "Oslo"
    reply = parse_every_way(family, writer.call("forecast", "Well:" + writer.arguments({"city": "Oslo"})))
    assert (reply.decoded_calls, reply.content) == ([("forecast", {"city": "Oslo"})], "Well:")


@every_family
@pytest.mark.parametrize("depth", [90, 5000])
def test_deep_nesting_is_passed_on(family, depth):
    nested = "[" * depth + "]" * depth
    text = WRITERS[family].call("f", {"a": 12345}).replace("12345", nested)
    reply = parse(family, [text], tools={"f": {"properties": {"a": {"type": "array"}}}})
    assert nested in reply.calls[0].arguments
    assert bool(reply.failures) == (depth > 100)
