"""The rules for text, in every format to which they apply."""

import pytest

from tests.toolcalls.replies import TOOLS, parse, parse_every_way
from tests.toolcalls.writers import FAMILIES, THINKERS, WRITERS
from toolcalls import FORMATS, Content, Parser, Reasoning
from toolcalls.format import Frames

OSLO = ("forecast", {"city": "Oslo"})
every_family = pytest.mark.parametrize("family", FAMILIES)
every_thinker = pytest.mark.parametrize("family", THINKERS)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "harmony"])
def test_without_tools_a_call_is_content_and_is_not_held_back(family):
    parser, text = Parser(FORMATS[family]), "So: " + WRITERS[family].call(*OSLO) + ". \n"
    if FORMATS[family].frames == Frames():
        assert [parser.feed(char) for char in text] == [[Content(char)] for char in text]
    else:  # What could become the answer's closer must wait.
        assert "".join(event.text for event in parser.feed(text) if isinstance(event, Content)) == text
    assert parser.finish() == []
    assert parser.finish_reason == "stop"


@every_family
def test_text_around_calls_is_content(family):
    call = WRITERS[family].call(*OSLO)
    reply = parse_every_way(family, f"  One.\n\n\tTwo {call}\nThree.{call} Four.\n")
    assert reply.content == "  One.\n\n\tTwo \nThree. Four.\n"
    assert (reply.decoded_calls, reply.failures) == ([OSLO, OSLO], [])


@every_family
@pytest.mark.parametrize(
    "after", ["```sh\nls\n```", "[1] is a note", '{"a": 1}', ", as asked", "- item", "<b>"]
)
def test_text_after_a_call_may_look_like_syntax(family, after):
    reply = parse_every_way(family, WRITERS[family].call(*OSLO) + after)
    assert (reply.content, reply.decoded_calls) == (after, [OSLO])


@every_family
def test_whitespace_that_only_frames_calls_is_dropped(family):
    call = WRITERS[family].call(*OSLO)
    reply = parse_every_way(family, f"\n\n{call}\n{call}\n")
    assert (reply.content, reply.decoded_calls) == ("", [OSLO, OSLO])


@every_family
@pytest.mark.parametrize("cut", [False, True])
def test_half_a_marker_is_released_at_the_end(family, cut):
    for marker in FORMATS[family].markers:
        for text in (marker[:-1], f"It is {marker[:-1]}"):
            is_cut_header = cut and text.startswith("to=")
            assert parse_every_way(family, text, cut=cut).content == ("" if is_cut_header else text)


@every_family
def test_a_marker_in_prose_is_content(family):
    for marker in FORMATS[family].markers:
        for text in (f"The marker {marker} is special, you see.", f"Write `{marker}` first."):
            reply = parse_every_way(family, text)
            assert (reply.content, reply.finish_reason) == (text, "stop")


@every_family
def test_prose_is_sent_once_it_cannot_be_a_call(family):
    parser = Parser(FORMATS[family], TOOLS)
    text = f"See {WRITERS[family].opener.removeprefix('<|start|>assistant')} for more on that!"
    assert parser.feed(text)[-1].text.endswith("that!")


@every_family
def test_the_first_word_is_not_held_back(family):
    assert Parser(FORMATS[family], TOOLS).feed("正在") == [Content("正在")]


def test_an_answer_in_json_streams_from_llama():
    assert Parser(FORMATS["llama3"], TOOLS).feed('{"colours": ["te') == [Content('{"colours": ["te')]


@every_thinker
def test_reasoning_opens_in_the_reply_or_in_the_prompt(family):
    opener, closer = WRITERS[family].thought
    for prompt, start in (("", opener), (f"Hi{opener}", ""), (opener + "\n", "")):
        reply = parse_every_way(family, f"{start}A\n\nB\n{closer}\n\n    C\n", prompt=prompt, tools=None)
        assert (reply.reasoning, reply.content) == ("A\n\nB", "    C\n")


@every_thinker
def test_an_opener_earlier_in_the_prompt_opens_nothing(family):
    parser = Parser(FORMATS[family], prompt=f"user: what is {WRITERS[family].thought[0]}?\nassistant:")
    assert (parser.prompt_suffix, parser.feed("Hello")) == ("", [Content("Hello")])


@every_thinker
def test_the_prompt_suffix_stands_in_for_the_prompt(family):
    suffix = Parser(FORMATS[family], prompt=f"Hi{WRITERS[family].thought[0]}").prompt_suffix
    assert Parser(FORMATS[family], prompt=suffix).feed("Hm") == [Reasoning("Hm")]


@every_thinker
def test_reasoning_tags_in_mid_answer_are_content(family):
    text = "Models write {}this{} first.".format(*WRITERS[family].thought)
    assert parse_every_way(family, text).content == text


@every_thinker
@pytest.mark.parametrize("late_closer", [False, True])
def test_a_call_ends_unclosed_reasoning(family, late_closer):
    opener, closer = WRITERS[family].thought
    reply = parse_every_way(family, f"{opener}Hm.\n{WRITERS[family].call(*OSLO)}{closer * late_closer}Done.")
    assert (reply.reasoning, reply.content, reply.decoded_calls) == ("Hm.", "Done.", [OSLO])


@every_thinker
def test_nameless_markup_in_reasoning_stays_there(family):
    opener, closer = WRITERS[family].thought
    thought = f"No {FORMATS[family].opener or '<|channel|>'} is needed, nor {FORMATS[family].opener}"
    reply = parse_every_way(family, f"{opener}{thought}{closer}Hello.")
    assert (reply.reasoning, reply.content, reply.kinds) == (thought, "Hello.", ["nameless_markup"])


@every_family
def test_stop_strings_apply_to_content_alone(family):
    writer, call = WRITERS[family], ("forecast", {"city": "a END b"})
    thought = "END".join(writer.thought or ())
    text = f"{thought}{writer.call(*call)}One END two{writer.call('unknown', {})}"
    reply = parse_every_way(family, text, stop=["END", "forecast"])
    assert (reply.content, reply.decoded_calls) == ("One ", [call])
    assert (reply.finish_reason, reply.failures) == ("stop", [])


@every_family
def test_a_stop_string_does_not_span_a_call(family):
    reply = parse_every_way(family, f"EN{WRITERS[family].call(*OSLO)}D", stop=["END"])
    assert (reply.content, reply.finish_reason) == ("END", "tool_calls")


@pytest.mark.parametrize(
    ("text", "stop", "content", "matched"),
    [
        ("one two three", ["three", "two"], "one ", "two"),
        ("xabcd", ["bc", "abcd"], "x", "abcd"),
        ("xabce", ["bc", "abcd"], "xa", "bc"),
        ("xabc", ["bc", "abcd"], "xa", "bc"),
        ("aaab", ["aab"], "a", "aab"),
        ("a]^\\b", ["]^\\"], "a", "]^\\"),
        ("almost ST", ["STOP", ""], "almost ST", None),
    ],
)
def test_the_earliest_stop_string_wins(text, stop, content, matched):
    assert parse_every_way(None, text, stop=stop).content == content
    parser = Parser(None, stop=stop)
    parser.feed(text)
    parser.finish(cut=True)
    assert (parser.stop_string, parser.finish_reason) == (matched, "stop" if matched else "length")


def test_a_stop_string_matches_in_nameless_markup():
    assert (
        parse_every_way("hermes", 'A <tool_call>{"x": "END', stop=["END"]).content == 'A <tool_call>{"x": "'
    )


def test_lone_surrogates_are_replaced():
    assert parse("hermes", ["a\ud83d"]).content == "a\ufffd"


def test_a_finished_parser_refuses_more_text():
    parser = Parser(None)
    parser.finish()
    with pytest.raises(RuntimeError, match="new Parser"):
        parser.feed("more")
