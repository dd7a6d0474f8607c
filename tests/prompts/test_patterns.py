"""A schema's patterns mean what they mean in ECMAScript, however the model's format writes a string."""

import pytest

from inference.jobs import Tool
from inference.problems import JobError
from tests.prompts.schemas import obj
from tests.prompts.support import LAYOUTS, prepare
from tests.prompts.test_grammar import allows

# Each pattern, with texts that match it and texts that do not.
PATTERNS = [
    (r"^[^\0]+$", ["a0", "é\n."], [""]),
    (r"^[^/[\]]+$", ["a.b"], ["a/b", "a[", "]"]),
    (r'^[^"]+$', ["a\\b\n"], ['a"b']),
    (r"^([^/\\\s]|\s)+$", ['a" b'], ["a\\b"]),
    (r"^[\0-\x1f]\p{Cc}$", ["\t\b"], ['"\b', "\b\\"]),
    (r"^[[\]]+$", ["[]"], ["a"]),
    (r"^[a&&b~~c]+$", ["a&b~c"], ["d"]),
    (r"^[+--]$", [","], ["a"]),
    (r"^[\w-.]+$", ["a-b.c_"], ["é", "a,b"]),
    (r"^[\d\W]+$", ["1é-"], ["a"]),
    (r"^a[^]b$", ["a\nb", "a]b"], ["ab"]),
    (r"^(a[]|b)$", ["b"], ["a", "a]"]),
    (r"^a.b$", ["aéb"], ["a\nb", "a\rb", "a\u2028b"]),
    (r"^a\sb$", ["a b", "a\ufeffb"], ["a\x85b"]),
    (r"^\D\S$", ["٣x"], ["3x", "a "]),
    (r"^a\cJ\x41\u0042\/\-\e$", ["a\nAB/-e"], ["acJAB/-e"]),
    (r"^\<a\>$", ["<a>"], ["a"]),
    (r"^{a}]{2}x{,2}$", ["{a}]]x{,2}"], ["{a}]]xx"]),
    (r"^\ud83d\ude00[\u{1F601}-\u{1F603}]\p{Lu}$", ["😀😂É"], ["😀😂é"]),
    (r"^[^\ud800-\udfff]$", ["é"], ["ab"]),
    (r"^(?<$year>\d{2})[\101-\103]$", ["27B"], ["27D", "٢٧B"]),
    (r"^(?=.*[[])[^\0]{2}$", ["a["], ["ab"]),
    (r"(^a$)|(^b$)", ["a", "b"], ["ab"]),
    (r"(?:^|/)a(?:/|$)", ["a", "x/a/y"], ["xa", "ax"]),
    (r"^(?:\.|[$^])+?$", [".$^"], ["a"]),
]


def prompt_for(prompter, schema):
    return prepare(prompter, tools=(Tool("f", "", obj(text=schema), strict=True),), tool_choice="required")


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "gemma4", "pythonic"])
def test_a_pattern_allows_what_ecmascript_matches(prompters, family):
    prompter, wrong = prompters(family), []
    for pattern, matching, others in PATTERNS:
        prompt = prompt_for(prompter, {"type": "string", "pattern": pattern})
        for text in (*matching, *others):
            if allows(prompter, prompt, LAYOUTS[family].write([("f", {"text": text})])) != (text in matching):
                wrong.append((pattern, text))
    assert not wrong


@pytest.mark.parametrize("keyword", ["patternProperties", "propertyNames"])
def test_so_does_a_pattern_for_keys(prompters, keyword):
    pattern, prompter = r"^[^/[\]]+$", prompters("hermes")
    rule = {"pattern": pattern} if keyword == "propertyNames" else {pattern: {}}
    closed = {} if keyword == "propertyNames" else {"additionalProperties": False}
    prompt = prompt_for(prompter, {"type": "object", keyword: rule, **closed})
    calls = (LAYOUTS["hermes"].write([("f", {"text": {key: 1}})]) for key in ("a", "a["))
    assert [allows(prompter, prompt, call) for call in calls] == [True, False]


def test_what_only_rust_understands_keeps_its_meaning(prompters):
    prompter = prompters("hermes")
    prompt = prompt_for(prompter, {"type": "string", "pattern": r"\A(?i:a)[[:digit:]](?s:.)b\Z"})
    calls = (LAYOUTS["hermes"].write([("f", {"text": text})]) for text in ("A1\nb", "Ad\nb"))
    assert [allows(prompter, prompt, call) for call in calls] == [True, False]


@pytest.mark.parametrize("pattern", ["[z-a]", "[a", r"(a)\1", r"\u{110000}"])
def test_a_pattern_that_is_wrong_or_not_regular_is_refused(prompters, pattern):
    with pytest.raises(JobError, match="cannot be enforced"):
        prompt_for(prompters("hermes"), {"type": "string", "pattern": pattern})


@pytest.mark.parametrize("family", ["qwen3_coder", "minimax_m2", "muse", "seed_oss"])
@pytest.mark.parametrize("bound", [{"maxLength": 120}, {"pattern": "^.{1,120}$"}])
def test_a_long_bounded_string_may_end_with_a_marker_that_is_plain_text(prompters, family, bound):
    prompter = prompters(family)
    prompt = prompt_for(prompter, {"type": "string", **bound})
    calls = (LAYOUTS[family].write([("f", {"text": "</p é" * 24 + more})]) for more in ("", "ab"))
    assert [allows(prompter, prompt, call) for call in calls] == [True, False]
