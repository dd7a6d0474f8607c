import importlib
import pkgutil

import pytest
from mlx_lm import tool_parsers

from inference.jobs import Message
from tests.prompts.support import WEATHER, calling, parse, prepare, render, result, user
from tests.toolcalls.replies import CONFORMANCE
from toolcalls import FORMATS

HERMES_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
OSLO = [("get_weather", {"city": "Oslo"})]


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


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(tool_parsers.__path__)])
def test_each_name_of_a_parser_in_mlx_lm_stands_for_a_format_with_its_markers(small, name):
    theirs = importlib.import_module(f"mlx_lm.tool_parsers.{name}")
    ours = FORMATS[small(tool_parser_type=name).tool_format]
    assert (ours.opener, ours.closer) == (theirs.tool_call_start, theirs.tool_call_end)


def test_a_registration_may_name_a_format_as_mlx_lm_does(prompters):
    assert prompters("hermes", tool_format="glm47").tool_format == "glm"


def test_the_template_decides_where_the_checkpoint_names_a_parser_that_is_unknown_or_ambiguous(small):
    source = (CONFORMANCE / "families/longcat_json.jinja").read_text()
    for name in ("longcat", "unheard_of"):
        assert small(chat_template=source, tool_parser_type=name).tool_format == "longcat_json"


def test_tokens_that_only_one_family_has_suggest_its_format(small):
    assert small(added=["<|tool_call_start|>", "<|tool_call_end|>"]).tool_format == "pythonic"


def test_a_template_that_mlx_lm_writes_in_python_is_used(small):
    prompter = small(chat_template=None, chat_template_type="deepseek_v32")
    messages = user("Weather?"), calling('{"city": "Oslo"}'), result("3C")
    text = render(prompter, *messages, tools=(WEATHER,), template_variables={"reasoning_effort": "low"})
    assert all(word in text for word in ("<｜User｜>Weather?", "Oslo", "3C", WEATHER.description))


def test_an_answer_in_json_is_never_taken_for_a_call(prompters):
    raw = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    assert parse(prepare(prompters("hermes"), tools=(WEATHER,)), raw).decoded_calls() == OSLO
    prompt = prepare(prompters("hermes"), tools=(WEATHER,), response_schema={"type": "object"})
    assert parse(prompt, raw).content == raw
