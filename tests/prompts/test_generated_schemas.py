"""Schemas as Zod and Pydantic write them, and those that a client says are not strict."""

import json

import pytest

from inference.jobs import Tool
from inference.problems import JobError
from tests.prompts.schemas import obj
from tests.prompts.support import LAYOUTS, prepare
from tests.prompts.test_grammar import allows

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
RECORD = {"type": "object", "additionalProperties": NUMBER}
UUID = "123e4567-e89b-42d3-a456-426614174000"
TAGGED = [{"type": "object", "properties": {"k": {"const": tag}}} for tag in "ab"]

# A schema, a value that fits it, and values that do not.
ANY_FORMAT = {
    "record": (RECORD | {"propertyNames": TEXT}, {"any": 1}, {"any": "x"}),
    "listed keys": (RECORD | {"propertyNames": {"$ref": "#/$defs/Key"}}, {"b": 1}, {"c": 1}, {"a": "x"}),
    "format and pattern": (TEXT | {"format": "cuid", "pattern": "^c[0-9]{3}$"}, "c123", "d123"),
    "two patterns": (
        TEXT | {"format": "ends_with", "allOf": [{"pattern": "^a"}, {"pattern": "b$"}]},
        *("axb", "ax", "xb"),
    ),
    "format of a number": (NUMBER | {"format": "int64"}, 3, 1.5),
    "uuid4": (TEXT | {"format": "uuid4"}, UUID, UUID.replace("-4", "-1")),
    "never": ({"anyOf": [{"not": {}}, NUMBER]}, 1, 1.5),
    "email": (TEXT | {"pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+@x$"}, "a.b@x", ".a@x", "a..b@x"),
    "decimal": (TEXT | {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, "-1.5", "-.", "a"),
    "length ahead": (TEXT | {"pattern": "^(?=.{1,3}$)[a-z]+$"}, "abc", "abcd", "12"),
    "default tag": ({"oneOf": TAGGED, "discriminator": {"propertyName": "k"}}, {"k": "b"}, {}, {"k": "c"}),
}
ONLY_JSON = {
    "key pattern": (RECORD | {"propertyNames": TEXT | {"pattern": "^a"}}, {"ab": 1}, {"b": 1}),
    "key length": (RECORD | {"propertyNames": {"minLength": 2}}, {"ab": 1}, {"b": 1}),
}


@pytest.mark.parametrize(
    ("family", "name"),
    [*(("hermes", name) for name in ANY_FORMAT | ONLY_JSON), *(("qwen3_coder", name) for name in ANY_FORMAT)],
)
def test_it_is_accepted_and_enforced(prompters, family, name):
    schema, good, *bad = (ANY_FORMAT | ONLY_JSON)[name]
    tool = Tool("t", "", obj(v=schema) | {"$defs": {"Key": TEXT | {"enum": ["a", "b"]}}}, strict=True)
    prompter = prompters(family)
    prompt = prepare(prompter, tools=(tool,), tool_choice="required")
    verdicts = [allows(prompter, prompt, LAYOUTS[family].write([("t", {"v": v})])) for v in (good, *bad)]
    assert verdicts == [True] + [False] * len(bad)


@pytest.mark.parametrize(
    "schema",
    [TEXT | {"format": "zip"}, TEXT | {"pattern": "^(?!admin).*$"}, {"propertyNames": {"not": TEXT}}],
)
def test_what_would_constrain_and_cannot_is_still_refused(prompters, schema):
    with pytest.raises(JobError, match="cannot be enforced"):
        prepare(prompters("hermes"), response_schema=obj(v=schema))


def test_a_response_that_is_not_strict_is_enforced_as_far_as_it_can_be_and_the_rest_noted(prompters):
    prompter = prompters("hermes")
    schema = obj(
        uniqueItems={"type": "array", "items": NUMBER, "uniqueItems": True},
        name=TEXT | {"pattern": "(?<!a)b", "maxLength": 2},
        either={"oneOf": [TEXT, TEXT | {"maxLength": 1}]},
    )
    prompt = prepare(prompter, response_schema=schema, strict_response=False)
    good = {"uniqueItems": [1, 1], "name": "ab", "either": "x"}
    assert prompt.notes == ("Not enforced in the response's schema: pattern, uniqueItems.",)
    assert allows(prompter, prompt, json.dumps(good))
    for change in ({"uniqueItems": ["x"]}, {"name": "abc"}, {"either": 1}):
        assert not allows(prompter, prompt, json.dumps(good | change))

    assert prepare(prompter, response_schema=obj(v=TEXT), strict_response=False).notes == ()
    hopeless = prepare(prompter, response_schema=obj(v="string"), strict_response=False)
    assert "only kept to JSON" in hopeless.notes[0]
    assert (allows(prompter, hopeless, '{"v": 1}'), allows(prompter, hopeless, "[]")) == (True, False)
