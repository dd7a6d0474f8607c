"""An effort that a template does not know, and tools that are loaded in mid-conversation."""

import pytest

from inference.jobs import Message, Tool, ToolCall
from tests.prompts.support import WEATHER, prepare, render, result, text_of, user

TURNS = "{% for message in messages %}|{{ message.role }}: {{ message.content }}{% endfor %}"
REFUSES = (
    "{% set effort = reasoning_effort | default('xhigh') %}"
    "{% if effort not in ('low', 'medium', 'xhigh') %}{{ raise_exception('Unexpected') }}{% endif %}"
    "{{ effort }}"
)
DEFAULTS = "{{ reasoning_effort if reasoning_effort in ('low', 'high') else 'no_think' }}"
ONE_LEVEL = "{{ 'max' if reasoning_effort == 'max' }}"
PRINTS = "{{ reasoning_effort }}"


@pytest.mark.parametrize(
    ("template", "asked", "shown", "is_noted"),
    [
        (REFUSES, "low", "low", False),
        (REFUSES, "high", "xhigh", True),
        (REFUSES, "minimal", "low", True),
        (REFUSES, "max", "xhigh", True),
        (REFUSES, "auto", "xhigh", True),
        (REFUSES, "none", "low", False),
        (DEFAULTS, "medium", "high", True),
        (DEFAULTS, "minimal", "low", True),
        (DEFAULTS, "none", "no_think", False),
        (ONE_LEVEL, "low", "", False),
        (PRINTS, "xhigh", "xhigh", False),
    ],
)
def test_the_template_gets_the_nearest_effort_that_it_knows(prompters, template, asked, shown, is_noted):
    prompter = prompters("hermes", chat_template=template + TURNS)
    prompt = prepare(prompter, template_variables={"reasoning_effort": asked})
    assert (text_of(prompter, prompt.tokens).partition("|")[0], bool(prompt.notes)) == (shown, is_noted)


def test_harmony_gets_only_the_efforts_that_it_was_trained_on(prompters):
    prompter = prompters("harmony", chat_template=PRINTS + TURNS, tool_format="harmony")
    assert render(prompter, template_variables={"reasoning_effort": "max"}).startswith("high|")


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "smollm"])
def test_loading_a_deferred_tool_leaves_the_prompt_before_it_as_it_was(prompters, family):
    prompter, search = prompters(family), Tool("search")
    first = prepare(prompter, user("Hi"), tools=(search,))
    history = user("Hi"), Message("assistant", tool_calls=(ToolCall("c0", "search", "{}"),)), result("Loaded")
    deferred = Tool(WEATHER.name, WEATHER.description, WEATHER.parameters, deferred=True)
    second = prepare(prompter, *history, tools=(deferred, search))
    shared = first.boundaries[-1]
    assert second.tokens[:shared] == first.tokens[:shared]
    assert "Hi" in text_of(prompter, first.tokens[:shared])
