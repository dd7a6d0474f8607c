"""What the model only thinks or quotes must not run, in any format."""

import json

import pytest

from tests.toolcalls.replies import TOOLS, parse, parse_every_way
from tests.toolcalls.writers import FAMILIES, THINKERS, WRITERS
from toolcalls import FORMATS, CallStart, Parser

DRAFT = ("run_shell", {"command": "rm -r /srv"})
OSLO = ("forecast", {"city": "Oslo"})
BARE = json.dumps({"name": "forecast", "arguments": OSLO[1]})
every_family = pytest.mark.parametrize("family", FAMILIES)
every_thinker = pytest.mark.parametrize("family", THINKERS)


@every_thinker
def test_a_call_that_more_reasoning_follows_is_a_draft(family):
    (opener, closer), call = WRITERS[family].thought, WRITERS[family].call
    sketch = call("run_shell", {"command": "@"}).partition("@")[0]
    for draft in (call(*DRAFT), call(*DRAFT) * 2, sketch):
        thought = f"Try:\n{draft}\nNo, too rash."
        reply = parse_every_way(family, f"{opener}{thought}\n{closer}Done.")
        assert (reply.reasoning, reply.content, reply.calls, reply.failures) == (thought, "Done.", [], [])
    thought = f"Try {call(*DRAFT)} No."
    for rest in (closer + call(*OSLO), call(*OSLO) + closer):
        reply = parse_every_way(family, opener + thought + rest)
        assert (reply.reasoning, reply.decoded_calls) == (thought, [OSLO])


@every_thinker
def test_a_draft_stays_one_if_the_token_limit_comes_before_the_closer(family):
    thought = f"Try {WRITERS[family].call(*DRAFT)} No, because"
    reply = parse_every_way(family, WRITERS[family].thought[0] + thought, cut=True)
    assert (reply.reasoning, reply.calls) == (thought, [])


@every_thinker
def test_the_closer_in_a_value_closes_no_reasoning(family):
    opener, closer = WRITERS[family].thought
    calls = [OSLO, ("docs.lookup", {"query": f"the {closer} tag"})]
    reply = parse_every_way(family, f"{opener}Both.{WRITERS[family].calls(calls)}")
    assert (reply.reasoning, reply.decoded_calls) == ("Both.", calls)


@every_thinker
def test_a_call_after_the_reasoning_is_not_held(family):
    opener, closer = WRITERS[family].thought
    start = WRITERS[family].call(*OSLO).partition("Oslo")[0]
    assert CallStart(0, "forecast") in Parser(FORMATS[family], TOOLS).feed(f"{opener}```\nHm.{closer}{start}")


@every_family
@pytest.mark.parametrize(
    ("opener", "closer"), [("```xml", "```"), ("  ~~~", "  ~~~\r"), ("````\n```", "````")]
)
def test_a_call_in_a_fence_is_text(family, opener, closer):
    call = WRITERS[family].call
    for sample in (call(*DRAFT), call("run_shell", {"command": "@"}).partition("@")[0]):
        text = f"Like so:\n{opener}\n{sample}\n{closer}"
        assert parse_every_way(family, text).content == text
    text = f"Like so:\n{opener}\n{call(*DRAFT)}\n{closer}\n"
    reply = parse_every_way(family, text + call(*OSLO))
    assert (reply.content, reply.decoded_calls) == (text, [OSLO])


@every_family
def test_a_fence_hides_no_call_unless_it_follows_text_and_closes(family):
    note = ("save_note", {"path": "a", "text": "x\n```\ny"})
    for before, after in (
        ("```\n", "\n```"),
        ("So:\n```sh\nls\n", ""),
        ("Run ```ls``` or\n```ls```\n", "\n```"),
    ):
        assert parse_every_way(family, before + WRITERS[family].call(*note) + after).decoded_calls == [note]


@every_family
def test_a_fence_may_open_after_a_colon(family):
    text = f"Like so: ```xml\n{WRITERS[family].call(*DRAFT)}\n```\n"
    reply = parse_every_way(family, text + WRITERS[family].call(*OSLO) + "\n```")
    assert reply.decoded_calls == [OSLO]


@every_thinker
def test_a_sketch_does_not_borrow_the_end_of_a_later_call(family):
    (opener, closer), call = WRITERS[family].thought, WRITERS[family].call
    sketch = call(*DRAFT).partition("/srv")[0]
    for text in (f"{opener}Try {sketch} No.{closer}", f"Like so:\n```\n{sketch}\n```\n"):
        assert parse_every_way(family, text + call(*OSLO)).decoded_calls == [OSLO]


@pytest.mark.parametrize("family", [family for family in FAMILIES if "gemma" not in family])
def test_calls_that_a_value_quotes_are_data(family):
    call = WRITERS[family].call
    manual = f"Write\n{call(*OSLO)}\nor\n{call(*DRAFT)}\nto call a tool."
    calls = [("save_note", {"text": manual, "path": "a"}), OSLO]
    text = WRITERS[family].calls(calls)
    assert parse_every_way(family, text).decoded_calls == calls
    assert len(parse_every_way(family, text.partition("to call a")[0], cut=True).calls) == 1


def test_seeds_prompt_for_no_thinking_leaves_the_reasoning_open():
    prompt = "<seed:bos>assistant\n<seed:think><seed:cot_budget_reflect>"
    reply = parse_every_way("seed_oss", "None.</seed:cot_budget_reflect></seed:think>Hi.", prompt=prompt)
    assert (reply.reasoning, reply.content) == ("None.</seed:cot_budget_reflect>", "Hi.")


def test_the_answer_streams_again_once_the_fence_has_closed():
    text = f"So:\n```\n{WRITERS['hermes'].call(*DRAFT)}\n```\nThat is"
    assert Parser(FORMATS["hermes"], TOOLS).feed(text)[-1].text == text


@pytest.mark.parametrize(
    "pattern",
    ["@", "<think>Hm.</think>\n@\n@", "```\n[@, @]\n```", "<tools>@</tools>\n<tools>@", "```xml\n@\n```"],
)
def test_an_answer_of_nothing_but_envelopes_is_calls(pattern):
    text = pattern.replace("@", BARE)
    reply = parse_every_way("hermes", text)
    assert (reply.content, reply.decoded_calls) == ("", [OSLO] * pattern.count("@"))
    assert not parse("hermes", [text], bare_calls=False).calls
    assert not parse("hermes", [text], cut=True).calls


@pytest.mark.parametrize(
    "pattern", ["@ is the shape.", "Send @", '@\n{"name": "tides", "arguments": {}}', BARE[:-5]]
)
def test_envelopes_beside_anything_else_are_content(pattern):
    text = pattern.replace("@", BARE)
    assert parse_every_way("hermes", text).content == text


@pytest.mark.parametrize("family", ["pythonic", "llama4"])
def test_an_unmarked_list_must_start_its_line(family):
    for before, calls in (("I sent ", 0), ("So:\n    ", 0), ("So:\n ", 1), ("", 1)):
        assert len(parse_every_way(family, before + "[ping()]").calls) == calls


@every_family
@pytest.mark.parametrize("prose", [" That is all.", ", you see. ", "That is all.", "。", " Now: ", ""])
def test_a_fence_closes_whatever_follows_on_its_line(family, prose):
    call = WRITERS[family].call
    for sample in (call(*DRAFT), "ls"):
        text = f"Like so:\n```\n{sample}\n```{prose}"
        assert parse_every_way(family, text).content == text
        for gap in ("", "\n"):
            reply = parse_every_way(family, f"{text}{gap}{call(*OSLO)}\n```\nls\n```")
            assert reply.decoded_calls == [OSLO]


@pytest.mark.parametrize("line", ["```xml", "``` xml", "```JSON", "```js title=a", "``` Or: ```xml"])
def test_a_line_that_opens_a_sample_leaves_a_fence_open(line):
    text = f"Like so:\n```\n{line}\n{WRITERS['hermes'].call(*DRAFT)}\n```"
    assert parse_every_way("hermes", text).content == text


@pytest.mark.parametrize(("family", "start"), [("pythonic", "["), ("llama4", "["), ("gemma4", "call:")])
def test_an_unmarked_name_and_a_bracket_may_be_prose(family, start):
    for rest in ("(s) vary]", "(s)]", "(8)](a.html)", "(see: below)", "(...)]", "(s"):
        for text in (f"{start}forecast{rest}", f"So:\n{start}forecast{rest}"):
            reply = parse_every_way(family, text)
            assert (reply.content, reply.calls, reply.failures) == (text, [], [])
    assert parse_every_way(family, f"{start}forecast( city = 'Oslo')").decoded_calls == [OSLO]
    assert "cut_call" in parse_every_way(family, f"{start}forecast(ci", cut=True).kinds


@pytest.mark.parametrize("text", ["[ping() is a tool]", "[ping()](ping.html)"])
def test_empty_brackets_make_no_call_outside_a_list(text):
    assert parse_every_way("pythonic", text).content == text
