import random

import pytest

from inference.jobs import Message
from tests.prompts.support import WEATHER, Walker, calling, parse, prepare, render, result, user

HERMES_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
OSLO = [("get_weather", {"city": "Oslo"})]
LONGCAT = (
    "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}"
    "<longcat_tool_call>{{ c.function | tojson }}</longcat_tool_call>{% endfor %}{% endfor %}"
)


def test_an_admin_can_override_it(prompters):
    assert prompters("hermes", tool_format="glm").tool_format == "glm"
    with pytest.raises(ValueError, match=r"no tool format 'herpes'\. Choose one of .*hermes"):
        prompters("hermes", tool_format="herpes")


def test_a_model_without_a_format_is_instructed(prompters):
    messages = Message("system", "Be brief."), user("Weather?"), calling('{"city": "Oslo"}'), result("3C")
    text = render(prompters("smollm"), *messages, tools=(WEATHER,))
    assert text.startswith("<|im_start|>system\nBe brief.\n\nYou can call these tools:")
    assert f"assistant\n{HERMES_CALL}<|im_end|>\n<|im_start|>user\nResult of get_weather:\n3C" in text
    assert parse(prepare(prompters("smollm"), tools=(WEATHER,)), HERMES_CALL).decoded_calls() == OSLO


def test_a_model_without_a_template_gets_a_transcript_and_stops_at_the_next_turn(small):
    prompter = small(chat_template=None)
    assert (
        render(prompter, Message("system", "Be brief."), user("Hi"))
        == " System: Be brief.\n\nUser: Hi\n\nAssistant:"
    )
    assert parse(prepare(prompter), " Hello.\nUser: Hi").content == " Hello."


def test_a_format_that_only_mlx_lm_knows_is_parsed_by_it_and_loses_no_text(small):
    prompter = small(chat_template=LONGCAT)
    prompt = prepare(prompter, tools=(WEATHER,))
    call = "get_weather\n<longcat_arg_key>city</longcat_arg_key><longcat_arg_value>Oslo</longcat_arg_value>"
    broken = "<longcat_tool_call>{oops</longcat_tool_call>"
    assert prompter.tool_format == "longcat"
    assert parse(prompt, f"<longcat_tool_call>{call}</longcat_tool_call>").decoded_calls() == OSLO
    assert parse(prompt, broken).content == broken


def test_such_a_format_keeps_its_guarantees_through_the_plain_instruction(small):
    prompter = small(chat_template=LONGCAT)
    prompt = prepare(prompter, tools=(WEATHER,), required_tool=WEATHER.name, tool_choice="required")
    reply = Walker(prompter).walk(prompt, random.Random(0))
    assert [name for name, _ in reply.calls] == [WEATHER.name]


def test_a_template_that_mlx_lm_writes_in_python_is_used(small):
    prompter = small(chat_template=None, chat_template_type="deepseek_v32")
    messages = user("Weather?"), calling('{"city": "Oslo"}'), result("3C")
    text = render(prompter, *messages, tools=(WEATHER,), template_variables={"reasoning_effort": "low"})
    assert all(word in text for word in ("<｜User｜>Weather?", "Oslo", "3C", WEATHER.description))


def test_a_prompt_names_the_format_that_parses_its_reply(small):
    prompter = small(chat_template=LONGCAT)
    assert prepare(prompter, tools=(WEATHER,)).tool_format == "longcat"
    assert prepare(prompter, tools=(WEATHER,), tool_choice="required").tool_format == "hermes"


def test_an_answer_in_json_is_never_taken_for_a_call(prompters):
    raw = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    assert parse(prepare(prompters("hermes"), tools=(WEATHER,)), raw).decoded_calls() == OSLO
    prompt = prepare(prompters("hermes"), tools=(WEATHER,), response_schema={"type": "object"})
    assert parse(prompt, raw).content == raw
