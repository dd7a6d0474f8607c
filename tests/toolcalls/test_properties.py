"""What holds for every format, whatever the model writes."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolcalls.replies import is_json, parse, random_chunks
from tests.toolcalls.writers import FAMILIES, WRITERS
from toolcalls import FORMATS

pytestmark = pytest.mark.parametrize("family", FAMILIES)
quick = settings(max_examples=25, derandomize=True, database=None, deadline=None)

KEYS = st.text("abcxyz_", min_size=1, max_size=4)
STRINGS = st.text(st.sampled_from("\"'\\\n\t <>/{}[](),:=|a1") | st.characters(codec="utf-8"), max_size=10)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | STRINGS
)
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=5
)
ARGUMENTS = st.dictionaries(KEYS, VALUES, max_size=3)
TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}

SAMPLE = ("book_table", {"venue": "Ж one", "tags": ["Ж", "two Ж"], "seating": {"area": "Ж"}, "party": 12})
NOISE = [
    *"{}[]()\"',:;=\\ \n<>",
    "Ж",
    "Ж",
    "Ж",
    "forecast",
    "ping",
    '"name"',
    '"arguments"',
    "null",
    "1",
    "```",
    "\n```\n",
    "</",
    "END",
]


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(each) for key, each in value.items()}}
    items = {"prefixItems": list(map(schema_of, value))} if isinstance(value, list) else {}
    return {"type": TYPES[type(value)], **items}


def valid_output(family):
    writer = WRITERS[family]
    return "Ж".join(writer.thought or ()) + "So Ж." + writer.calls([SAMPLE, ("ping", {})]) + "And Ж."


def damaged_output(family, random):
    """A valid output with pieces removed, repeated and replaced, down to pure garbage."""
    pieces = [*NOISE, *FORMATS[family].markers * 2, WRITERS[family].opener + WRITERS[family].head]
    text = random.choice([valid_output(family), WRITERS[family].call(*SAMPLE), ""])
    for _ in range(random.choice([1, 2, 5, 25])):
        start = random.randint(0, len(text))
        text = text[:start] + random.choice(pieces) + text[start + random.choice([0, 0, 1, 8, -8]) :]
    return text.replace("Ж", "☃")  # No name, id or header can hold a snowman, so each one is text to keep.


def count(char, reply):
    return (reply.content + reply.reasoning + "".join(call.arguments for call in reply.calls)).count(char)


@quick
@given(arguments=ARGUMENTS, seed=st.integers())
def test_a_written_call_parses_back(family, arguments, seed):
    text = WRITERS[family].call("f", arguments)
    reply = parse(family, random_chunks(text, Random(seed)), tools={"f": schema_of(arguments)})
    assert json.dumps(reply.decoded_calls) == json.dumps([("f", arguments)])
    assert (reply.content, reply.failures) == ("", [])


def test_any_chunking_of_any_text_gives_the_same_reply(family):
    random = Random(family)
    for _ in range(50):
        text = damaged_output(family, random)
        options = {"cut": random.random() < 0.5, "stop": random.choice([[], ["END", "] "]])}
        whole = parse(family, [text], **options)
        assert parse(family, text, **options) == whole, text
        assert parse(family, random_chunks(text, random), **options) == whole, text


def test_garbage_loses_no_text_and_bad_arguments_are_always_reported(family):
    random = Random(family)
    for _ in range(200):
        text = damaged_output(family, random)
        reply = parse(family, [text], cut=random.random() < 0.5)
        assert count("☃", reply) == text.count("☃"), text
        if not all(is_json(call.arguments) for call in reply.calls):
            assert {"cut_call", "malformed_arguments"} & set(reply.kinds), text


@pytest.mark.parametrize("cut", [False, True])
def test_no_prefix_loses_text(family, cut):
    text = valid_output(family)
    for end in range(len(text) + 1):
        assert count("Ж", parse(family, [text[:end]], cut=cut)) == text[:end].count("Ж"), text[:end]


def test_a_cut_call_is_never_closed(family):
    text = WRITERS[family].call(*SAMPLE)
    after_last_value = text.rindex("12") + 2
    for end in range(len(text) + 1):
        reply = parse(family, [text[:end]], cut=True)
        assert reply.finish_reason == "length"
        for call in reply.calls:
            if is_json(call.arguments):
                assert end > after_last_value, text[:end]
                assert json.loads(call.arguments) == SAMPLE[1]
            else:
                assert "cut_call" in reply.kinds, text[:end]
