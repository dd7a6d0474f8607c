"""Requests within the bounds whose cost could grow faster than their size."""

import pytest

from inference.jobs import Message, ToolCall
from inference.problems import JobError
from inference.runner.grammar.schemas import reduction, shapes
from inference.runner.prompts.chat import history
from inference.runner.prompts.templates.features import TemplateFeatures
from inference.runner.prompts.templates.message_style import MessageStyle
from tests.prompts.schemas import SHORT, obj
from tests.prompts.support import LAYOUTS, prepare, result, user


class CountingPrefix(str):
    """Stands for a reference, and counts how often it is followed."""

    uses = 0

    def removeprefix(self, prefix):
        CountingPrefix.uses += 1
        return super().removeprefix(prefix)


def adapted(*messages):
    return history.adapt(messages, TemplateFeatures(MessageStyle()), LAYOUTS["hermes"])


def test_a_key_that_is_required_twice_does_not_double_the_work():
    schema = SHORT
    for _ in range(35):
        schema = obj(["a", "a"], a=schema)
    assert reduction.reduced(schema, strict=True)["required"] == ["a", "a"]


def test_each_reference_is_followed_once_whatever_the_order_of_definitions(monkeypatch):
    def counted(reducer, *arguments, original=reduction._Reducer._reference):
        return {"$ref": CountingPrefix(original(reducer, *arguments)["$ref"])}

    monkeypatch.setattr(reduction._Reducer, "_reference", counted)
    monkeypatch.setattr(CountingPrefix, "uses", 0)
    references = [{"$ref": f"#/$defs/d{n}"} for n in range(50)]
    definitions = {f"d{n}": part for n, part in enumerate([SHORT, *references[:-1]])}
    reduction.reduced({"allOf": references, "$defs": definitions}, strict=True)
    assert CountingPrefix.uses < 2 * len(references)


@pytest.mark.parametrize("large", [{"enum": list(range(1000))}, {"const": "x" * 16_000}])
def test_a_large_definition_counts_at_each_use(monkeypatch, large):
    monkeypatch.setattr(shapes, "MAX_VALUES", 10_000)
    finder, reference = shapes.Shapes({"0": large}), {"$ref": "#/$defs/0"}
    assert finder.of(reference)
    with pytest.raises(reduction.Unenforceable, match="more than 10000 values"):
        finder.of({"anyOf": [reference] * 20})


def test_a_type_that_is_listed_many_times_is_one_alternative():
    assert shapes.Shapes({}).of({"type": ["string"] * 3}) == [{"type": "string"}]


def test_neighbours_are_joined_once(monkeypatch):
    joined = []

    def recorded(*texts, original=history._joined):
        joined.append(original(*texts))
        return joined[-1]

    monkeypatch.setattr(history, "_joined", recorded)
    (message,) = adapted(*[user("Hi")] * 100)
    assert message.content == "\n\n".join(["Hi"] * 100)
    assert sum(map(len, joined)) <= 2 * len(message.content)


def test_stray_results_do_not_repeat_a_huge_name():
    name = "f" * 1000
    messages = adapted(Message("assistant", tool_calls=(ToolCall("c0", name, "{}"),)), *[result("Done")] * 9)
    text = "".join(message.content for message in messages)
    assert (text.count(name), text.count("Done")) == (2, 9)


def test_the_number_of_variables_is_bounded(prompters):
    variables = {f"v{n}": n for n in range(64)}
    assert prepare(prompters("hermes"), template_variables=variables).tokens
    with pytest.raises(JobError, match="65 variables, and the limit is 64") as caught:
        prepare(prompters("hermes"), template_variables=variables | {"more": 1})
    assert caught.value.problem.param == "chat_template_kwargs"
