"""Guaranteed calls and objects, through the official SDK, from a real model that was never taught them."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from tests.api.servers import both_backends


class Weather(BaseModel):
    """Tells the weather in a city."""

    city: str = Field(max_length=12)
    unit: Literal["c", "f"]


class Visit(BaseModel):
    weather: Weather
    days: int = Field(ge=1, le=9)
    guided: bool | None


def tool(name, **changes):
    declared = openai.pydantic_function_tool(Weather, name=name)
    return {"type": "function", "function": declared["function"] | changes}


def ask(question="What is the weather in Oslo?", **fields):
    messages = [{"role": "user", "content": question}]
    return {"model": "smollm", "messages": messages, "temperature": 1, "seed": 1, "max_tokens": 250} | fields


def test_parse_returns_a_pydantic_model_for_each_choice(site):
    completion = site.client().chat.completions.parse(**ask(response_format=Visit, n=2))
    assert [type(choice.message.parsed) for choice in completion.choices] == [Visit, Visit]
    assert {choice.finish_reason for choice in completion.choices} == {"stop"}


def test_required_gives_a_valid_call_of_a_tool_that_is_not_strict(site):
    request = ask(tools=[tool("weather", strict=False)], tool_choice="required")
    (choice,) = site.client().chat.completions.create(**request).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, choice.message.content or "") == (
        "tool_calls",
        "weather",
        "",
    )
    assert Weather.model_validate_json(call.function.arguments)


def test_a_named_function_is_streamed_and_called_once(site):
    named = {"type": "function", "function": {"name": "tides"}}
    request = ask(tools=[tool("weather"), tool("tides")], tool_choice=named)
    with site.client().chat.completions.stream(**request) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.name == "tides"
    assert Weather.model_validate_json(call.function.arguments)


def test_json_object_holds_back_a_model_that_is_asked_for_prose(site):
    request = ask("Write a poem.", response_format={"type": "json_object"}, max_tokens=3)
    (choice,) = site.client().chat.completions.create(**request).choices
    assert choice.message.content.startswith("{")


def test_a_strict_tool_leaves_a_valid_call_and_prose_as_the_model_wrote_them(site):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    fields = {"model": "hermes", "tools": [tool("get_weather", parameters=schema)]}
    called, spoke = (
        site.client().chat.completions.create(**ask(f"script:hermes-{case}", **fields)).choices[0].message
        for case in ("single", "plain")
    )
    assert json.loads(called.tool_calls[0].function.arguments) == {"city": "Oslo"}
    assert spoke.content == "The ferry leaves at half past nine."


@both_backends
def test_without_parallel_calls_a_model_that_wants_two_makes_one(site):
    request = ask("script:hermes-parallel", model="hermes", tools=[tool("get_weather", strict=False)])
    (choice,) = site.client().chat.completions.create(**request, parallel_tool_calls=False).choices
    assert [json.loads(call.function.arguments)["city"] for call in choice.message.tool_calls] == ["Turku"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_cannot_be_enforced_is_a_400_that_says_why(site, stream):
    schema = {"type": "object", "properties": {"a": {"$ref": "https://example.invalid/a.json"}}}
    response_format = {"type": "json_schema", "json_schema": {"name": "remote", "schema": schema}}
    with pytest.raises(openai.BadRequestError, match="never fetched") as caught:
        site.client().chat.completions.create(**ask(response_format=response_format, stream=stream))
    assert caught.value.param == "response_format"
