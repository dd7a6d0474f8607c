"""A custom tool's input follows its grammar, however the model's format writes a string."""

import itertools
import random
import re

import pytest
from llguidance import LLMatcher, LLTokenizer

from hosting.core.errors import ApiError
from hosting.dialects.responses.shapes import ResponsesTool
from hosting.dialects.responses.tools import Toolbox
from inference.jobs import TextGrammar
from inference.problems import JobError
from inference.runner.grammar.schemas.patterns import pattern_of
from tests.prompts.support import FAMILIES, LAYOUTS, WEATHER, Walker, prepare
from tests.prompts.test_grammar import allows, answer

EDITS = r"""
start: "*** Begin" LF change+ "*** End" LF?  // One change or more.
change: "File: " /(.+)/ LF line*
line: ("+" | "-") /(.*)/ LF

%import common.LF
"""
EDIT = "*** Begin\nFile: a b.py\n-print(\"a\\n\")\n+\tprint('é')\n+\n*** End"
SUMS = '?start: start "+" start -> add\n  | "-" start\n  | DIGIT | "(" start ")"\n%import common.DIGIT'


def tools(definition, syntax="lark"):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    (toolbox := Toolbox()).add_all([ResponsesTool("custom", "edit", format=format)], "tools")
    return (*toolbox.choose("auto")[0], WEATHER)


def call(family, text):
    return LAYOUTS[family].write([("edit", {"input": text})])


@pytest.mark.parametrize("family", FAMILIES)
def test_only_an_input_that_follows_the_grammar_is_allowed(prompters, family):
    prompter = prompters(family)
    prompt = prepare(prompter, tools=tools(EDITS))
    assert not prompt.notes
    assert allows(prompter, prompt, call(family, EDIT))
    assert not allows(prompter, prompt, call(family, EDIT.replace("\n-", "\n ")))
    assert not allows(prompter, prompt, call(family, EDIT.removesuffix(" End")))
    assert allows(prompter, prompt, answer(family, "No edit is needed."))
    assert allows(prompter, prompt, LAYOUTS[family].write([(WEATHER.name, {"city": "Oslo"})]))


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder"])
@pytest.mark.parametrize("members", ['[^"]', '[^]"]', "[[:cntrl:]a]", r'[\x{0}-\x{7f}--["]]'])
def test_a_class_that_lacks_the_quote_keeps_it_out(prompters, family, members):
    prompter = prompters(family)
    prompt = prepare(prompter, tools=tools(f"{members}+", "regex"))
    assert [allows(prompter, prompt, call(family, text)) for text in ("a\ta", 'a"a')] == [True, False]


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "gemma4", "pythonic", "llama3", "harmony"])
def test_whatever_is_allowed_comes_back_as_a_match(prompters, family):
    prompter, regex = prompters(family), r'^[a-c]{2}\n"\\[0-9]$|x'
    prompt = prepare(prompter, tools=tools(regex, "regex"), tool_choice="required", required_tool="edit")
    replies = list(filter(None, (Walker(prompter).walk(prompt, random.Random(n), 900) for n in range(6))))
    assert replies
    for reply in replies:
        ((_, arguments),) = reply.decoded_calls()
        assert re.fullmatch(regex, arguments["input"])


@pytest.mark.parametrize(
    ("definition", "letters"),
    [
        (SUMS, "1+-()"),
        ('start: start "+" t | start "-" t | t\nt: "1" | "(" start ")"', "1+-()"),
        ('start: item ("," start)?\nitem: "a"i | "[" [start] "]"', "A,[]"),
        ('start: start "!" | a\na: "b"~2 | "c"~1..2 "d"{,1}', "!bcd"),
        ('start: N "=" /x|y/i\nN: ("0".."1")+\n%import common.WS_INLINE -> S\n%ignore S', "01=X "),
        ('start: "\\"" "\\x41"* "|"? "#"  # A comment.', '"A|#'),
    ],
)
def test_a_pattern_matches_the_texts_that_llguidance_reads_from_the_grammar(definition, letters):
    pattern = re.compile(pattern_of(TextGrammar("lark", definition), 2).regex)
    tokenizer = LLTokenizer("byte")
    reference, matches = LLMatcher(tokenizer, definition, log_level=0), 0
    for text in ("".join(each) for size in range(6) for each in itertools.product(letters, repeat=size)):
        is_read = reference.validate_tokens([*text.encode(), tokenizer.eos_token]) > len(text)
        # Lark lets what it ignores end a text, and llguidance does not.
        assert bool(pattern.fullmatch(text)) == is_read or text.endswith(" "), text
        matches += is_read
    assert matches > 2


def test_nesting_is_bounded_and_noted_whereas_repetition_is_not(prompters):
    prompter = prompters("hermes")
    prompt = prepare(prompter, tools=tools(SUMS))
    (depth,) = map(int, re.findall(r"kept to (\d+) levels", *prompt.notes))
    assert depth >= 8
    assert allows(prompter, prompt, call("hermes", "(" * depth + "+".join("1" * 100) + ")" * depth))
    assert not allows(prompter, prompt, call("hermes", "((1)"))


@pytest.mark.parametrize(
    ("definition", "syntax", "words"),
    [
        ("start: MISSING", "lark", "MISSING"),
        ('start: %json {"type": "object"}', "lark", "%json"),
        ('start: "(" start ")"', "lark", "without end"),
        ("a)(b", "regex", "group"),
    ],
)
def test_a_grammar_that_cannot_be_enforced_is_refused(prompters, definition, syntax, words):
    with pytest.raises(JobError, match=f"The grammar of the tool 'edit' cannot be enforced.*{words}"):
        prepare(prompters("hermes"), tools=tools(definition, syntax))


def test_an_unknown_syntax_is_refused():
    with pytest.raises(ApiError, match=r"tools\[0\].format"):
        tools("root ::= 'a'", "gbnf")
