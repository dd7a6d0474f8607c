"""A token costs the same however many tools are declared."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcalls import FORMATS, CallStart, Parser
from toolcalls.needles import Needles


class Name(str):
    """Counts how often the parser compares or respells it."""

    looks = 0

    def __len__(self):
        Name.looks += 1
        return super().__len__()

    def translate(self, table):
        Name.looks += 1
        return super().translate(table)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("glm", "the tool_9 or tool_0999<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>\n"),
        ("mistral", "the tool_9 or tool_0999[ARGS]{}\n"),
        ("kimi_k2", "<|tool_call_begin|>functions_tool0999_1<|tool_call_argument_begin|>{}<|tool_call_end|>"),
    ],
    ids=["glm", "mistral", "kimi_k2"],
)
def test_the_names_are_not_gone_through_again(family, text):
    tools = {Name(f"tool_{number:04}"): {} for number in range(1000)}
    parser = Parser(FORMATS[family], tools)
    parser.feed(text * 2)
    Name.looks = 0
    events = [event for character in text for event in parser.feed(character)]
    assert CallStart(2, "tool_0999") in events
    assert Name.looks < len(tools) / 10


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("abc", max_size=4)), st.text("abc", max_size=6), st.booleans())
def test_words_are_found_as_if_listed_shortest_first(words, text, final):
    listed = Needles(["ab", *sorted(words, key=len)])
    assert Needles(["ab"], words).find(text, 0, final) == listed.find(text, 0, final)
