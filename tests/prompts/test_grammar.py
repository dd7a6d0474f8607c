import contextlib
import json
import random

import jsonschema
import pytest

from inference.jobs import Message, RawPrompt, Tool
from inference.problems import JobError
from tests.conformance import check
from tests.prompts import vocabularies
from tests.prompts.schemas import NESTED, SCALARS, SHORT, TOOLS, obj
from tests.prompts.support import CONTEXT, FAMILIES, LAYOUTS, WEATHER, Walker, job, prepare, user
from tests.support.checkpoints import ALL_CASES, CASES

PARAMETERS = {tool.name: tool.parameters for tool in TOOLS}
ARGUMENT_STYLES = ["hermes", "qwen3_coder", "gemma4", "pythonic"]
STRICT_WEATHER = Tool(WEATHER.name, parameters=WEATHER.parameters, strict=True)
REASONERS = ["hermes", "qwen3_coder", "glm", "gemma4", "kimi_k2", "minimax_m2", "deepseek_v31", "mistral"]


def walks(prompter, count, limit=900, **request):
    """The replies that ended. Reasoning closed by plain text seldom does, at random."""
    walker, prompt = Walker(prompter), prepare(prompter, **request)
    replies = list(filter(None, (walker.walk(prompt, random.Random(seed), limit) for seed in range(count))))
    assert replies
    return replies


def assert_valid_calls(reply):
    for name, arguments in reply.decoded_calls():
        jsonschema.validate(arguments, PARAMETERS[name], format_checker=jsonschema.FormatChecker())


def allows(prompter, prompt, text):
    """Whether the text is a whole reply, by the masks alone."""
    constraint = prompt.constraint()
    for token in prompter.prepare(job(RawPrompt(text)), CONTEXT).tokens:
        if not constraint.allowed(prompter.vocabulary_size)[token]:
            return False
        constraint.advance(token)
    return bool(constraint.allowed(prompter.vocabulary_size)[sorted(prompter.eos_ids)].all())


def call(family, *cities):
    return LAYOUTS[family].write([(WEATHER.name, {"city": city}) for city in cities])


def answer(family, text):
    return {"harmony": "<|channel|>final<|message|>", "muse": " to=user<|message|>"}.get(family, "") + text


@pytest.mark.parametrize("markers", ["special", "added", "text"])
@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_required_allows_is_valid_calls(prompters, family, markers):
    count = (
        15 if (family, markers) == ("minimax_m3", "text") else 5
    )  # Most of those never end their reasoning.
    for reply in walks(prompters(family, markers), count, tools=TOOLS, tool_choice="required"):
        assert reply.calls, reply.raw
        assert not reply.content.strip(), reply.raw
        assert_valid_calls(reply)


@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_strict_tools_allow_is_text_or_at_most_one_valid_call(prompters, family):
    for reply in walks(prompters(family), 10, tools=TOOLS, parallel_tool_calls=False):
        assert len(reply.calls) <= 1
        assert_valid_calls(reply)


@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_a_schema_beside_tools_allows_is_that_object_or_valid_calls(prompters, family):
    for reply in walks(prompters(family), 10, tools=TOOLS, response_schema=SCALARS):
        assert_valid_calls(reply)
        if not reply.calls:
            jsonschema.validate(json.loads(reply.content), SCALARS)


@pytest.mark.parametrize("kind", [*vocabularies.KINDS[1:2], "python", "smollm"])
def test_a_named_tool_is_called_once_under_the_plain_instruction(prompters, small, kind):
    prompter = prompters(kind) if kind == "smollm" else small(kind)
    for reply in walks(prompter, 3, tools=TOOLS, tool_choice="required", required_tool="set"):
        assert [name for name, _ in reply.calls] == ["set"]
        assert_valid_calls(reply)


@pytest.mark.parametrize("markers", [None, "text"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_strict_tool_allows_prose_and_good_calls_but_no_bad_one(prompters, family, markers):
    prompter = prompters(family, markers)
    prompt = prepare(prompter, tools=(STRICT_WEATHER,))
    assert allows(prompter, prompt, answer(family, "If a < b, call [me]: {get_weather}."))
    assert allows(prompter, prompt, call(family, "Oslo"))
    assert not allows(prompter, prompt, call(family, "Llanfairpwll"))
    assert not allows(prompter, prompt, call(family, "Oslo").replace("get_weather", "get_wet"))


@pytest.mark.parametrize(
    ("family", "unmarked"),
    [
        ("qwen3_coder", "<function=get_weather>\n</function>"),
        ("minimax_m2", '<invoke name="get_weather">\n</invoke>'),
        ("gemma4", "call:get_weather{}"),
        ("pythonic", "[get_weather()]"),
        ("llama3", "<function=get_weather>{}</function>"),
    ],
)
def test_a_call_without_its_opener_cannot_escape_a_strict_schema(prompters, family, unmarked):
    assert not allows(
        prompters(family), prepare(prompters(family), tools=(STRICT_WEATHER,)), "So " + unmarked
    )


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"harmony"}))
def test_several_calls_are_allowed_unless_switched_off(prompters, family):
    prompter, two = prompters(family), call(family, "Oslo", "Lima")
    assert allows(prompter, prepare(prompter, tools=(WEATHER,), tool_choice="required"), two)
    assert not allows(prompter, prepare(prompter, tools=(WEATHER,), parallel_tool_calls=False), two)


@pytest.mark.parametrize("markers", [None, "text"])
@pytest.mark.parametrize("family", [*REASONERS, "harmony"])
def test_reasoning_may_come_first_but_cannot_be_all(prompters, family, markers):
    tags = {
        "gemma4": ("<|channel>thought\n", "<channel|>"),
        "mistral": ("[THINK]", "[/THINK]"),
        "harmony": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
    }
    opener, closer = tags.get(family, ("<think>\n", "</think>\n\n"))
    template = "{{ messages[-1].content }}{{ '" + opener + "' if opened }}"
    prompter = prompters(family, markers, chat_template=template, tool_format=family)
    for opened, start in ((False, opener), (True, "")):
        prompt = prepare(prompter, response_schema=SHORT, template_variables={"opened": opened})
        assert allows(prompter, prompt, f"{start}Hm, a < b.{closer}" + answer(family, '"yes"'))
        assert not allows(prompter, prompt, f"{start}Hm.")


def test_a_model_that_never_learnt_to_reason_cannot_start(prompters):
    prompter = prompters("smollm")
    prompt = prepare(prompter, response_schema=SHORT)
    assert allows(prompter, prompt, '"yes"')
    assert not allows(prompter, prompt, '<think></think>"yes"')


def test_whitespace_is_flexible_but_bounded(prompters):
    prompter = prompters("hermes")
    prompt = prepare(prompter, response_schema={"type": "object"})
    value = {"a": [{"b": [1, None]}]}
    assert all(allows(prompter, prompt, json.dumps(value, indent=indent)) for indent in (None, 2, 4, "\t"))
    assert not any(
        allows(prompter, prompt, text) for text in ("{" + " " * 9 + "}", "\n" * 9 + "{}", "{}" + " " * 9)
    )


@pytest.mark.parametrize("family", ARGUMENT_STYLES[1:])
def test_keys_come_in_any_order_once_each_where_arguments_are_not_json(prompters, family):
    prompter = prompters(family)
    prompt = prepare(prompter, tools=TOOLS)

    def allowed(arguments, change=("", "")):
        return allows(prompter, prompt, LAYOUTS[family].write([("set", arguments)]).replace(*change))

    assert allowed({"flag": True, "count": 3, "word": "abc"})
    assert allowed({"count": 3, "word": "abc", "flag": True})
    assert not allowed({"flag": True, "count": 3})
    assert not allowed({"count": 3, "word": "abc", "twice": 4}, ("twice", "count"))


def test_a_continued_reply_is_constrained_from_where_it_stands(prompters):
    prompter = prompters("hermes")

    def continuing(text):
        messages = user("Hi"), Message("assistant", text)
        return prepare(prompter, *messages, continue_last_message=True, response_schema=obj(a=SHORT))

    assert allows(prompter, continuing('{"a":'), ' "b"}')
    with pytest.raises(JobError, match="does not begin a reply"):
        continuing("Sure!")


def test_text_that_the_schema_fixes_comes_in_its_usual_tokens(prompters):
    prompter = prompters("smollm")
    constraint = prepare(prompter, response_schema=obj(temperature_today=SHORT)).constraint()
    for token in prompter.prepare(job(RawPrompt('{"')), CONTEXT).tokens:
        constraint.advance(token)
    (only,) = constraint.allowed(prompter.vocabulary_size).nonzero()[0]
    assert prompter.token_bytes(only) == b"temperature"


@pytest.mark.parametrize("kind", vocabularies.KINDS)
def test_fixed_text_is_exact_whatever_the_tokenizer_would_make_of_it(small, kind):
    value = "a b ▁ <|im_end|> é 日本 <think>"
    for reply in walks(small(kind), 2, response_schema={"const": value}):
        assert json.loads(reply.content) == value


def test_a_model_that_was_not_taught_tools_makes_one_required_call(prompters):
    prompter = prompters("smollm")
    prompt = prepare(prompter, tools=(WEATHER,), tool_choice="required")
    assert allows(prompter, prompt, call("hermes", "Oslo"))
    assert not allows(prompter, prompt, call("hermes", "Oslo", "Lima"))


def test_a_vocabulary_with_a_huge_token_can_be_constrained(small):
    (reply,) = walks(small(added=["x" * 1500]), 1, response_schema={"const": "x" * 1500}, limit=2000)
    assert json.loads(reply.content) == "x" * 1500


@pytest.mark.parametrize("family", ["hermes", "harmony"])
def test_a_raw_prompts_schema_allows_only_bare_json(prompters, family):
    prompter = prompters(family)
    prompt = prompter.prepare(job(RawPrompt("Go", response_schema=obj(n={"type": "integer"}))), CONTEXT)
    texts = ('{"n": 1}', '{"n": "a"}', '<think>a</think>{"n": 1}')
    assert [allows(prompter, prompt, text) for text in texts] == [True, False, False]


def test_a_free_request_has_no_constraint(prompters):
    assert prepare(prompters("hermes"), tools=(WEATHER,)).constraint() is None
    assert prepare(prompters("hermes"), tools=TOOLS, tool_choice="none").constraint() is None


@pytest.mark.parametrize("family", FAMILIES)
def test_a_later_turn_that_may_call_nothing_keeps_its_prompt_and_makes_no_call(prompters, family):
    prompter, history = prompters(family), (user("Hi"), Message("assistant", "Hello."), user("Sum up."))
    free, bound = (
        prepare(prompter, *history, tools=(WEATHER,), tool_choice=each) for each in ("auto", "none")
    )
    assert bound.tokens == free.tokens
    closer = "</think>" if free.parser().prompt_suffix else ""
    assert allows(prompter, bound, closer + answer(family, "All is well."))
    assert LAYOUTS[family].is_bare or not allows(prompter, bound, closer + call(family, "Oslo"))


def test_each_choice_has_its_own_constraint_as_wide_as_the_logits(prompters):
    prompter = prompters("hermes")
    prompt, width = prepare(prompter, response_schema=NESTED), prompter.vocabulary_size + 77
    first = prompt.constraint().allowed(width)
    prompt.constraint().advance(int(first.argmax()))
    assert (prompt.constraint().allowed(width) == first).all()
    assert first.shape == (width,)
    assert not first[prompter.vocabulary_size :].any()
    with pytest.raises(JobError):
        prompt.constraint().advance(int(first.argmin()))


def doubling(keyword):
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(35)}
    return {**obj(a={"$ref": "#/$defs/d0"}), "$defs": levels | {"d35": SHORT}}


UNENFORCEABLE = {
    "never fetched": obj(a={"$ref": "https://example.invalid/schema.json"}),
    "points at nothing": obj(a={"$ref": "#/$defs/Missing"}),
    "circle": obj(a={"$ref": "#"}),
    "uniqueItems": obj(a={"type": "array", "uniqueItems": True}),
    "look-around": obj(a={"type": "string", "pattern": "(?=a)b"}),
    "may overlap": obj(a={"oneOf": [SHORT, {"type": "string"}]}),
    "Unsatisfiable": obj(a={"type": "integer", "minimum": 2, "maximum": 1}),
    "must be an object": obj(a="string"),
    "subschemas": obj(**{f"k{n}": True for n in range(11_000)}),
    "optional properties": obj([], **{f"k{n}": True for n in range(600)}),
    "too large": obj(
        a={"allOf": [{"anyOf": [obj(**{f"a{n}": SHORT}), obj(**{f"b{n}": SHORT})]} for n in range(25)]}
    ),
}


@pytest.mark.parametrize("why", UNENFORCEABLE)
def test_a_schema_that_cannot_be_enforced_is_refused_with_the_reason(prompters, why):
    schema = UNENFORCEABLE[why] | {"x-guidance": {"lenient": True}}
    requests = {
        "response_format": {"response_schema": schema},
        "tools[1].function.parameters": {"tools": (WEATHER, Tool("t", parameters=schema, strict=True))},
    }
    for param, request in requests.items():
        with pytest.raises(JobError, match=f"cannot be enforced: .*{why}") as caught:
            prepare(prompters("hermes", chat_template="{{ messages[0].content[:9] }}"), **request)
        assert (caught.value.problem.code, caught.value.problem.param) == ("invalid_request", param)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf"])
def test_a_schema_that_doubles_at_each_level_is_refused(prompters, keyword):
    with pytest.raises(JobError, match="too many ways"):
        prepare(prompters("qwen3_coder"), tools=(Tool("t", parameters=doubling(keyword), strict=True),))


@pytest.mark.parametrize("family", ARGUMENT_STYLES)
def test_a_tool_that_is_not_strict_is_enforced_as_far_as_possible(prompters, family):
    odd = obj(
        city=SHORT,
        tags={"type": "array", "uniqueItems": True},
        zip={"type": "string", "format": "zip"},
        far={"$ref": "https://example.invalid/schema.json"},
    )
    tools = Tool("odd", parameters=odd), Tool("hopeless", parameters=UNENFORCEABLE["look-around"])
    prompter, layout = prompters(family), LAYOUTS[family]
    prompt = prepare(prompter, tools=tools, tool_choice="required")
    good = {"city": "Oslo", "tags": [], "zip": "1", "far": 2}
    assert allows(prompter, prompt, layout.write([("odd", good), ("hopeless", {"any": "thing"})]))
    assert not allows(prompter, prompt, layout.write([("odd", good | {"city": "Llanfairpwll"})]))


@pytest.mark.parametrize("family", ["qwen3_coder", "gemma4"])
def test_a_malformed_schema_is_refused_or_let_through_but_never_a_crash(prompters, family):
    rng = random.Random(0)
    junk = [None, True, -1, 1.5, "x", "#", [], ["x"], [1], [{}], {}, {"a": 1}, 10**30]
    keywords = ["type", "enum", "required", "properties", "items", "prefixItems", "anyOf", "allOf", "$ref"]
    keywords += [
        "minLength",
        "maxLength",
        "pattern",
        "format",
        "minItems",
        "maxItems",
        "additionalProperties",
    ]
    for _ in range(80):
        part = {"type": rng.choice(["string", "object", "array"]), rng.choice(keywords): rng.choice(junk)}
        schema = rng.choice([part, obj(a=part), obj([], a=part)])
        assert prepare(prompters(family), tools=(Tool("t", "", schema),), tool_choice="required").constraint()
        with contextlib.suppress(JobError):
            prepare(prompters(family), tools=(Tool("t", "", schema, strict=True),))


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder"])
@pytest.mark.parametrize("others", [{}, True, False])
def test_a_tool_without_properties_takes_the_keys_that_it_allows(prompters, family, others):
    schema = {"type": "object", "properties": {}, "additionalProperties": others}
    prompt = prepare(prompters(family), tools=(Tool(WEATHER.name, parameters=schema, strict=True),))
    assert allows(prompters(family), prompt, call(family, "Oslo")) == (others is not False)


@pytest.mark.parametrize("markers", [None, "text"])
@pytest.mark.parametrize("family", sorted(set(FAMILIES) - set(CASES) - {"llama4", "olmo3"}))
def test_what_a_model_writes_unconstrained_is_allowed(prompters, family, markers):
    prompter = prompters(family, markers)
    for case in ALL_CASES[family][: 4 if family == "minicpm5" else 5]:  # Its lists are Python's, not JSON.
        tools = tuple(Tool(name, parameters=check.TOOLS[name], strict=True) for name in case["tools"])
        assert allows(prompter, prepare(prompter, tools=tools), case["output"]), case["id"]


def test_apriel_may_reason_before_an_answer_that_keeps_to_a_schema(prompters):
    prompter = prompters("apriel")
    prompt = prepare(prompter, response_schema=obj(city={"type": "string"}))
    thought = "Here are my reasoning steps:\nHm.\n[BEGIN FINAL RESPONSE]\n"
    assert allows(prompter, prompt, thought + '{"city": "Oslo"}[END FINAL RESPONSE]')
    assert not allows(prompter, prompt, thought + "Oslo")
