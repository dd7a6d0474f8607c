"""Ways of writing a call that one family's models have beside the usual one."""

import pytest

from tests.toolcalls.replies import parse_every_way

OSLO = ("forecast", {"city": "Oslo"})
ARGUMENTS = '{"city": "Oslo"}'
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
KIMI = "<|tool_calls_section_begin|>\n<|tool_call_begin|> {} <|tool_call_end|>\n<|tool_calls_section_end|>"


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("deepseek_v31", DEEPSEEK.format("function<｜tool▁sep｜>forecast\n```json\n@\n```")),
        ("deepseek_v31", DEEPSEEK.format("function<｜tool▁sep｜>forecast\n@")),
        ("deepseek_v31", DEEPSEEK.format("forecast<｜tool▁sep｜>```json\n@\n```")),
        ("deepseek_v31", DEEPSEEK.format("forecast @")),
        ("kimi_k2", KIMI.format("functions.forecast:12 <|tool_call_argument_begin|> @")),
        ("kimi_k2", KIMI.format("forecast:0<|tool_call_argument_begin|>@")),
        ("kimi_k2", KIMI.format("functions.forecast<|tool_call_argument_begin|>@")),
        ("kimi_k2", KIMI.format("functionsforecast3<|tool_call_argument_begin|>@")),
        ("kimi_k2", KIMI.format("functions.forecast:0@")),
        ("mistral", "[TOOL_CALLS]forecast@"),
        ("mistral", "[TOOL_CALLS]forecast[CALL_ID]k3Pq81xZa@"),
        ("qwen3_coder", "<tool_call><function=forecast><parameter=city>Oslo</parameter></function"),
        ("mistral", "[TOOL_CALLS] forecast [ARGS] @"),
        ("mistral_v3", "[TOOL_CALLS]forecast[ARGS]@"),
        ("llama3", "<function=forecast>@</function>"),
        ("llama3", '{"name": "forecast", "parameters": @};'),
        ("llama3", '<|python_tag|>forecast(city="Oslo")'),
        ("hermes", "<tool_call><function=forecast><parameter=city>Oslo</parameter></function></tool_call>"),
        ("qwen3_coder", '<tool_call><function="forecast">@</function></tool_call>'),
        (
            "qwen3_coder",
            "<tool_call>\n<function=forecast>\n<parameter=city>\nOslo\n</parameter>\n</tool_call>",
        ),
        ("minimax_m2", "<invoke name=forecast><parameter name='city'>Oslo</parameter></invoke>"),
        ("glm", "<tool_call>forecast\n@\n</tool_call>"),
        ("glm", "<tool_call>\nforecast<arg_key>city<arg_value>Oslo</arg_value></tool_call>"),
        ("gemma4", "<|tool_call>call:forecast{city:Oslo,}<tool_call|>"),
        ("gemma4", "<|tool_call>forecast(city='Oslo')<tool_call|>"),
        (
            "function_gemma",
            "<start_function_call>call: forecast {city: <escape>Oslo<escape> }<end_function_call>",
        ),
        ("pythonic", '<|tool_call_start|>forecast(city="Oslo")<|tool_call_end|>'),
        ("pythonic", '<|tool_call_start|>[\n  forecast(\n    city = "Oslo",\n  ),\n]<|tool_call_end|>'),
        ("pythonic", '<|tool_call_start|>[forecast(city="Oslo"]<|tool_call_end|>'),
        ("harmony", "<|channel|>commentary to=functions.forecast json<|message|>@"),
        ("harmony", "<|channel|>commentary to=functions.forecast <|constrain|> json <|message|>@<|end|>"),
        ("harmony", "<|channel|>commentary<|constrain|>json to=functions.forecast<|message|>@"),
        ("harmony", "<|channel|>commentary to=functions.forecast<|channel|>commentary json<|message|>@"),
        ("harmony", "<|channel|>commentary to=functions.forecast <|constrain|>application/json<|message|>@"),
        ("harmony", "<|channel|>commentary to=functions.forecast json@"),
        ("harmony", "<|channel|>commentary to=functions.forecast @"),
        ("harmony", "<|channel|>commentary? to=functions.forecast<|message|>@"),
        ("harmony", "<|channel|>final to=functions.forecast<|message|>@"),
        ("harmony", "<|start|>assistant to=functions.forecast<|message|>@"),
        ("harmony", " to=functions.forecast<|message|>@"),
        (
            "harmony",
            "<|channel|>analysis<|message|><|end|>assistant<|channel|>analysis to=forecast<|message|>@",
        ),
    ],
)
def test_a_call_in_another_spelling_is_the_same_call(family, text):
    reply = parse_every_way(family, text.replace("@", ARGUMENTS))
    assert (reply.decoded_calls, reply.content) == ([OSLO], "")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"'\x41\U0001f680\d'", "A🚀\\d"),
        ('"""say "hi"\nnow"""', 'say "hi"\nnow'),
        (r"r'\n+'", r"\n+"),
        ("''", ""),
        ("(1_000, .5, +2, 3., -1e3)", [1000, 0.5, 2, 3.0, -1000.0]),
        ("{1: None, 'b': [True]}", {"1": None, "b": [True]}),
    ],
)
def test_python_literals_keep_their_meaning(written, meant):
    reply = parse_every_way("pythonic", f"<|tool_call_start|>[f(a={written})]<|tool_call_end|>")
    assert reply.decoded_calls == [("f", {"a": meant})]


def test_a_positional_argument_is_passed_on():
    reply = parse_every_way("pythonic", "<|tool_call_start|>[forecast('Oslo', 2), ping()]<|tool_call_end|>")
    assert [call.arguments for call in reply.calls] == ['{"Oslo", 2)', "{}"]


@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        ("<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Yes.", "Hm.", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|start|>assistant<|channel|>final<|message|>Yes.", "Hm.", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|end|>\n<|start|>assistant<|message|>Yes.<|end|>", "Hm.", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant Yes.", "Hm.", "Yes."),
        ("<|channel|>analysis<|message|>The <|end|> ends.<|end|>Yes.", "The <|end|> ends.", "Yes."),
        ("<|channel|>analysis Hm, so.<|end|><|start|>assistant<|channel|>final Yes", "Hm, so.", "Yes"),
        ("analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>finalYes.<|return|>", "Hm.", "Yes."),
        ("<|channel|>commentary to=user<|message|>\n  Yes.\n", "", "\n  Yes.\n"),
        ("<|channel|>aside<|message|>Yes.", "", "Yes."),
        ("<|channel|>commentary to=<|message|>{}", "", "to= {}"),
        ("<|channel|>commentary<|message|>So. <|channel|>final<|message|>Yes.", "", "So. Yes."),
        (
            "<|channel|>final<|message|>Say <|channel|>final<|message|>.",
            "",
            "Say <|channel|>final<|message|>.",
        ),
        ("final answer: to=5", "", "final answer: to=5"),
        ("to=5 is a setting", "", "to=5 is a setting"),
    ],
)
def test_harmony_headers_vary(text, reasoning, content):
    reply = parse_every_way("harmony", text)
    assert (reply.reasoning, reply.content, reply.calls) == (reasoning, content, [])


@pytest.mark.parametrize("rest", ["", "<|start|>assi", "<|start|>assistant<|channel|>", "<|channel|>fin"])
def test_a_cut_harmony_header_is_framing(rest):
    reply = parse_every_way("harmony", f"<|channel|>analysis<|message|>Hm.<|end|>{rest}", cut=True)
    assert (reply.reasoning, reply.content) == ("Hm.", "")


def test_text_inside_a_block_is_content_and_the_block_goes_on():
    call = "<|tool_call_begin|>functions.{}:0<|tool_call_argument_begin|>{{}}<|tool_call_end|>"
    inside = f"{call.format('a')}Next.{call.format('b')} Done."
    reply = parse_every_way("kimi_k2", f"<|tool_calls_section_begin|>{inside}<|tool_calls_section_end|>")
    assert (reply.decoded_calls, reply.content) == ([("a", {}), ("b", {})], "Next. Done.")


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("gemma4", "Your call: forecast (maybe), or recall:forecast{}."),
        ("qwen3_coder", "The tag <function=forecast> opens a call."),
        ("glm", "<tool_call>forecast is the one</tool_call>"),
        ("deepseek_v31", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>no such thing"),
        ("mistral", "The forecast [1] is dry, says forecast"),
        ("pythonic", "See [forecast] or forecast(city='Oslo')."),
    ],
)
def test_prose_that_names_a_tool_is_content(family, text):
    assert parse_every_way(family, text).content == text
