"""The two translations of Responses, without a server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting.dialects.custom_tools import FreeText
from hosting.dialects.responses.reader import ResponsesDialect
from inference.events import CallArguments, CallStart, Content, Reasoning
from inference.jobs import Message, ToolCall
from tests.dialects.support import as_sent, written

PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
}
CRM = {
    "type": "namespace",
    "name": "crm",
    "description": "Customers.",
    "tools": [{"type": "function", "name": "find"}],
}


def read(**fields):
    return ResponsesDialect().read({"model": "m", "input": "Hi", "store": False} | fields, None)


def test_output_sent_back_is_the_one_message_that_the_model_wrote():
    parts = [Reasoning("Hm."), Content("First "), CallStart("a", "crm__find"), CallArguments("{}")]
    parts += [Content("then."), CallStart("b", "patch"), CallArguments('{"input": "x"}')]
    writer, _ = written(read(tools=[PATCH, CRM]), parts)
    result = {
        "type": "custom_tool_call_output",
        "call_id": "b",
        "output": [{"type": "input_text", "text": "ok"}],
    }
    ask = read(
        instructions="Be brief.",
        input=[*as_sent(writer.whole())["output"], result, {"role": "developer", "content": "Go"}],
    )
    calls = (ToolCall("a", "crm__find", "{}"), ToolCall("b", "patch", '{"input": "x"}'))
    assert ask.input.messages == (
        Message("system", "Be brief."),
        Message("assistant", "First then.", "Hm.", calls),
        Message("tool", "ok", tool_call_id="b"),
        Message("system", "Go"),
    )


def test_reasoning_survives_a_client_that_keeps_only_encrypted_content():
    writer, _ = written(read(include=["reasoning.encrypted_content"]), [Reasoning("Hmm, é.")])
    ours = {
        "type": "reasoning",
        "encrypted_content": as_sent(writer.whole())["output"][0]["encrypted_content"],
    }
    foreign = {"type": "reasoning", "encrypted_content": "gAAAA"}
    assert read(input=[ours, foreign]).input.messages == (Message("assistant", reasoning="Hmm, é."),)


def test_custom_and_namespace_tools_are_shown_as_functions():
    patch, find = read(tools=[PATCH, CRM]).input.tools
    assert (patch.parameters["required"], find.name, find.description) == (
        ["input"],
        "crm__find",
        "Customers.",
    )
    assert "start: X" in patch.description


@pytest.mark.parametrize("called", ["crm__find", "crm.find", "find"])
def test_a_call_gets_its_namespace_back(called):
    writer, _ = written(read(tools=[CRM]), [CallStart("a", called), CallArguments("{}")])
    (call,) = as_sent(writer.whole())["output"]
    assert (call["namespace"], call["name"]) == ("crm", "find")


def test_a_name_in_two_namespaces_is_not_guessed():
    writer, _ = written(
        read(tools=[CRM, CRM | {"name": "erp"}]), [CallStart("a", "find"), CallArguments("{}")]
    )
    assert "namespace" not in as_sent(writer.whole())["output"][0]


def test_tool_choice_narrows_the_tools():
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    chat = read(tools=[PATCH, CRM], tool_choice=allowed).input
    assert {tool.name: tool.withheld for tool in chat.tools} == {"patch": False, "crm__find": True}
    assert chat.tool_choice == "required"
    assert (
        read(tools=[CRM], tool_choice={"type": "function", "name": "find"}).input.required_tool == "crm__find"
    )


def test_a_tool_declared_again_in_the_input_replaces_the_first():
    again = {"type": "additional_tools", "role": "developer", "tools": [CRM | {"description": "Clients."}]}
    (tool,) = read(tools=[CRM], input=[again, {"role": "user", "content": "Hi"}]).input.tools
    assert tool.description == "Clients."


def test_a_picture_in_a_tools_result_does_not_end_the_conversation():
    ask = read(input=[{"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]}])
    assert "input_image" in ask.input.messages[0].content
    assert ask.notes


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(), st.booleans(), st.integers(1, 9))
def test_free_text_streams_whole_wherever_it_is_split(text, escaped, size):
    arguments, free_text = json.dumps({"input": text}, ensure_ascii=escaped), FreeText()
    pieces = [free_text.feed(arguments[i : i + size]) for i in range(0, len(arguments), size)]
    assert ("".join(pieces), free_text.flush()) == (text, ("", True))


def test_free_text_under_another_key_is_not_lost():
    _, events = written(read(tools=[PATCH]), [CallStart("a", "patch"), CallArguments('{"patch": "a\\n"}')])
    assert (events[-2]["item"]["input"], events[-2]["item"]["status"]) == ("a\n", "completed")


@pytest.mark.parametrize(
    "arguments",
    [
        '{"input":"ls","timeout":5}',
        '{"timeout":5,"input":"ls"}',
        '{"input":"ls","input":"rm"}',
        '{"cmd":"ls","cmd":"rm"}',
        '{"input":["ls"]}',
        "{}",
    ],
)
def test_a_custom_call_that_is_not_one_string_is_kept_but_never_done(arguments):
    writer, events = written(read(tools=[PATCH]), [CallStart("a", "patch"), CallArguments(arguments)])
    assert not [event for event in events if event["type"].endswith(".done")]
    (call,) = as_sent(writer.whole())["output"]
    assert (call["input"], call["status"]) == (arguments.removeprefix('{"input":"'), "incomplete")
    assert "".join(event.get("delta", "") for event in events) == call["input"]


@pytest.mark.parametrize("reason", ["length", "tool_calls"])
def test_half_a_custom_call_is_never_done(reason):
    writer, events = written(
        read(tools=[PATCH]), [CallStart("a", "patch"), CallArguments('{"input": "rm -r sr')], reason
    )
    assert not [event for event in events if event["type"].endswith(".done")]
    assert [(item["input"], item["status"]) for item in as_sent(writer.whole())["output"]] == [
        ("rm -r sr", "incomplete")
    ]
