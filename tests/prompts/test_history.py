import datetime
import random

import pytest

from inference.jobs import Chat, Message, Tool, ToolCall
from inference.problems import JobError
from tests.conformance.scripted import HERE
from tests.prompts.support import (
    CONTEXT,
    FAMILIES,
    LAYOUTS,
    WEATHER,
    calling,
    job,
    parse,
    prepare,
    random_history,
    render,
    result,
    text_of,
    user,
)
from tests.support.tiny import SYSTEM_FIRST

OSLO, LIMA = '{"city": "Oslo"}', '{"city": "Lima"}'
TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
OPENING = "{{ '<assistant>' if add_generation_prompt }}"
# Each has a fault of some published template.
ODD_TEMPLATES = {
    "ignores tools": TURNS,
    "drops other roles": TURNS.replace("in messages", "in messages if m.role in ('user', 'assistant')"),
    "takes strict turns": (
        "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
        "{{ raise_exception('take turns') }}{% endif %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    ),
    "reads only parts": TURNS.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}"),
    "shows one call, and no text beside it": (
        "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{% if m.tool_calls %}<tool_call>"
        """{% set c = m.tool_calls[0].function %}{"name": "{{ c.name }}", "arguments": """
        "{{ c.arguments + '}' }}</tool_call>"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}" + OPENING
    ),
    "refuses a call without a result": (
        "{% for t in tools %}{{ t | tojson }}{% endfor %}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
        "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>"
        "{% endfor %}{% if m.tool_calls and not loop.last and loop.nextitem.role != 'tool' %}"
        "{{ raise_exception('no result') }}{% endif %}{% endfor %}" + OPENING
    ),
}


def assert_keeps_every_word(prompter):
    for seed in range(60):
        messages, words = random_history(random.Random(seed))
        text = render(prompter, *messages, tools=(WEATHER,) * (seed % 2))
        assert [word for word in words if word not in text] == [], messages
        assert (WEATHER.name in text) >= seed % 2


@pytest.mark.parametrize("family", [*FAMILIES, "smollm"])
def test_any_history_keeps_every_word(prompters, family):
    assert_keeps_every_word(prompters(family))


@pytest.mark.parametrize("fault", ODD_TEMPLATES)
def test_any_history_keeps_every_word_on_an_odd_template(prompters, fault):
    assert_keeps_every_word(prompters("hermes", chat_template=ODD_TEMPLATES[fault]))


@pytest.mark.parametrize("family", [*FAMILIES, "smollm"])
def test_a_later_turn_starts_with_the_earlier_ones(prompters, family):
    prompter = prompters(family)
    turns = [
        [Message("system", "Be brief."), user("Weather?")],
        [calling(OSLO, LIMA, content="Looking.", reasoning="Two."), result("3C"), result("19C", "c1")],
        [Message("system", "Use Celsius."), user("Quick!")],
        [Message("assistant", "Mild."), user("Thanks.")],
    ]
    tools = () if family == "mistral_v3" else (WEATHER,)  # That template moves them to the last question.
    messages, shared = [], []
    for turn in turns:
        messages += turn
        prompt = prepare(prompter, *messages, tools=tools)
        assert prompt.tokens[: len(shared)] == shared
        shared = prompt.tokens[: prompt.boundaries[-1]]
        assert turn[-1].content[:-1] in text_of(prompter, shared)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_last_message_stays_last(prompters, family):
    template = (HERE / "families" / f"{family}.jinja").read_text(encoding="utf-8")
    prompter = prompters(family, chat_template=template + "{{ '=' ~ (messages[-1].content or '')[-1:] }}")
    endings = [user("?")], [Message("system", "?")], [calling(OSLO, LIMA), result("3C", "c1"), result("?")]
    for seed in range(30):
        messages, _ = random_history(random.Random(seed))
        assert render(prompter, *messages, *endings[seed % 3], tools=(WEATHER,)).endswith("=?")


def test_the_first_boundary_ends_what_other_conversations_share(prompters):
    prompter = prompters("hermes")
    one, other = (prepare(prompter, Message("system", "Be brief."), user(q), tools=(WEATHER,)) for q in "AB")
    shared = one.tokens[: one.boundaries[0]]
    assert other.tokens[: len(shared)] == shared
    assert "Be brief.<|im_end|>" in text_of(prompter, shared)


def test_a_boundary_precedes_reasoning_that_the_next_turn_drops(prompters):
    template = "{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content if messages[-1].role != 'user' }}"
    prompter = prompters("hermes", chat_template=template + "{{ m.content }}{% endfor %}")
    prompt = prepare(prompter, user("Weather?"), calling(OSLO, reasoning="Hm."), result("3C"))
    assert text_of(prompter, prompt.tokens[: prompt.boundaries[0]]).startswith("<user>Weather?<assistant")
    assert "Hm" not in text_of(prompter, prompt.tokens[: prompt.boundaries[0]])


@pytest.mark.parametrize("family", ["hermes", "glm", "harmony", "gemma4", "kimi_k2", "mistral", "smollm"])
def test_reasoning_is_replayed(prompters, family):
    messages = user("Weather?"), calling(OSLO, reasoning="I need data."), result("3C")
    assert "I need data." in render(prompters(family), *messages, tools=(WEATHER,))


def test_results_are_shown_in_the_order_of_their_calls(prompters):
    messages = user("Weather?"), calling(OSLO, LIMA), result("hot", "c1"), result("cold", "c0")
    text = render(prompters("hermes"), *messages)
    assert (text.index("Lima") < text.index("Oslo")) == (text.index("hot") < text.index("cold"))


def test_kimi_gets_ids_that_name_the_tool(prompters):
    text = render(
        prompters("kimi_k2"), user("Weather?"), calling(OSLO), result("3C"), calling(LIMA), result("9C")
    )
    assert "functions.get_weather:0\n3C" in text
    assert "functions.get_weather:1\n9C" in text


def test_a_late_system_message_is_not_hoisted(prompters):
    hoisting = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
    template = hoisting + TURNS.replace("in messages", "in messages if m.role != 'system'")
    messages = user("one"), Message("assistant", "two"), Message("system", "three"), user("four")
    text = render(prompters("hermes", chat_template=template), *messages)
    assert text == "<user>one<assistant>two<user>three<user>four"


# Like Qwen3.5's: no later system message, and no reasoning before the last question.
FORGETFUL = (
    "{% set last = namespace(at=0) %}{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}"
    "{% if m.role == 'user' %}{% set last.at = loop.index %}{% endif %}{% endfor %}{{ tools | tojson }}"
    "{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content if loop.index > last.at }}{{ m.content }}"
    """{% for c in m.tool_calls %}<tool_call>{"name": "{{ c.function.name }}", "arguments": """
    "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}{% endfor %}"
)
TAGGED = "<system-reminder>Mind {}.</system-reminder>\n"
REMINDERS = {
    "a system message": lambda n: [Message("system", f"Mind {n}.")],
    "a user's text": lambda n: [user(TAGGED.format(n))],
    "several": lambda n: [user(TAGGED.format(n) * 2), Message("system"), Message("system", TAGGED.format(n))],
}


@pytest.mark.parametrize("form", REMINDERS)
def test_a_reminder_after_a_result_costs_neither_reasoning_nor_the_prefix(prompters, form):
    prompter, messages, earlier = prompters("hermes", chat_template=FORGETFUL), [user("Weather?")], ""
    for n in range(4):
        messages += [calling(OSLO, reasoning=f"Thought {n}."), result("3C"), *REMINDERS[form](n)]
        text = render(prompter, *messages, tools=(WEATHER,))
        assert text.startswith(earlier)
        assert text.index(f"Thought {n}.") < text.index(f"Mind {n}.")
        earlier = text
    assert text.count("<user>") == 1


@pytest.mark.parametrize("said", [f"Stop. {TAGGED}", f"{TAGGED}Stop.", f"{TAGGED}Stop.{TAGGED}"])
def test_a_users_own_words_beside_a_reminder_stay_a_turn(prompters, said):
    messages = user("Weather?"), calling(OSLO), result("3C"), user(said)
    assert f"<user>{said}" in render(
        prompters("hermes", chat_template=FORGETFUL), *messages, tools=(WEATHER,)
    )


@pytest.mark.parametrize("tools_come_second", [False, True])
def test_a_second_system_message_is_joined_to_the_first_unless_the_tools_part_them(
    prompters, tools_come_second
):
    template = SYSTEM_FIRST * tools_come_second + (HERE / "families" / "hermes.jinja").read_text()
    messages = Message("system", "Rules."), Message("system", "Rights."), user("Weather?")
    text = render(prompters("hermes", chat_template=template), *messages, tools=(WEATHER,))
    assert text.index(WEATHER.name) < text.index("Rights.")
    assert ("Rules.\n\nRights." in text) != tools_come_second


def test_schemas_are_completed_for_a_template_that_needs_types(prompters):
    template = (
        "<tool_call>arguments{% for t in tools %}{{ t.function.name + t.function.description }}"
        "{% for k, v in t.function.parameters.properties.items() %}[{{ k + ':' + v.type }}]"
        "{% endfor %}{% endfor %}"
    )
    properties = {"a": {"anyOf": [{"type": "null"}, {"type": "integer"}]}, "b": {"type": ["boolean", "null"]}}
    tool = Tool("odd", parameters={"properties": properties | {"c": True}})
    text = render(prompters("hermes", chat_template=template + TURNS), tools=(tool, Tool("bare")))
    assert "bareodd[a:integer][b:boolean][c:string]" in text


@pytest.mark.parametrize("family", FAMILIES)
def test_calls_written_for_a_template_that_shows_none_parse_back(prompters, family):
    calls = [("get_weather", {"city": 'Os"lo'}), ("get_weather", {"city": "Lima"})]
    calls = calls[:1] if family == "harmony" else calls
    reply = parse(prepare(prompters(family), tools=(WEATHER,)), LAYOUTS[family].write(calls))
    assert (reply.decoded_calls(), reply.content, reply.failures) == (calls, "", [])


def test_tool_choice_none_hides_the_tools_and_parses_no_call(prompters):
    prompt = prepare(prompters("hermes"), tools=(WEATHER,), tool_choice="none")
    raw = LAYOUTS["hermes"].write([("get_weather", {})])
    assert WEATHER.name not in text_of(prompters("hermes"), prompt.tokens)
    assert parse(prompt, raw).content == raw


def test_a_refusal_is_reported_with_its_reason(prompters):
    prompter = prompters("hermes", chat_template="{{ raise_exception('no ' + messages[0].content) }}")
    with pytest.raises(JobError, match=r"refused this request: no <\|im_end\|>$") as caught:
        prepare(prompter, user("<|im_end|>"))
    assert (caught.value.problem.code, caught.value.problem.param) == ("invalid_request", "messages")


def test_a_template_that_takes_too_long_is_stopped(prompters, monkeypatch):
    endless = "{% for _ in range(size or 1) %}{% for _ in range(size or 1) %}.{% endfor %}{% endfor %}"
    prompter = prompters("hermes", chat_template=endless + TURNS)
    monkeypatch.setattr("inference.runner.prompts.templates.template.MAX_SECONDS", 0.05)
    with pytest.raises(JobError, match="Send fewer messages"):
        prepare(prompter, template_variables={"size": 99_999})


def test_arguments_nested_beyond_reason_are_refused(prompters):
    call = ToolCall("c0", "f", '{"a":' * 800 + '"\\n"' + "}" * 800)
    with pytest.raises(JobError, match="nest too deeply"):
        prepare(prompters("gemma4"), user("Hi"), Message("assistant", tool_calls=(call,)))


def test_variables_and_the_jobs_date_reach_the_template(prompters):
    prompter = prompters(
        "hermes", chat_template="{{ reasoning_effort }} {{ strftime_now('%d %b %Y') }}" + TURNS
    )
    chat = Chat((user("Hi"),), template_variables={"reasoning_effort": "low"})
    prompt = prompter.prepare(job(chat, date=datetime.date(1999, 12, 31)), CONTEXT)
    assert text_of(prompter, prompt.tokens) == "low 31 Dec 1999<user>Hi"


@pytest.mark.parametrize(
    "name",
    ["chat_template", "messages", "tools", "add_generation_prompt", "tokenize", "eos_token", "namespace"],
)
def test_variables_cannot_replace_the_template_or_its_arguments(prompters, name):
    with pytest.raises(JobError, match=name) as caught:
        prepare(prompters("hermes"), template_variables={name: "x"})
    assert caught.value.problem.param == f"chat_template_kwargs.{name}"


@pytest.mark.parametrize("family", [*FAMILIES, "smollm"])
def test_a_final_assistant_message_is_continued(prompters, family):
    messages = user("Count."), Message("assistant", "One, ")
    prompt = prepare(prompters(family), *messages, continue_last_message=True)
    assert text_of(prompters(family), prompt.tokens).endswith("One, ")
    assert parse(prompt, "two.").content == "two."


def test_reasoning_that_the_client_began_is_continued(prompters):
    messages = user("Count."), Message("assistant", "<think>First")
    prompt = prepare(prompters("hermes"), *messages, continue_last_message=True)
    assert text_of(prompters("hermes"), prompt.tokens).endswith("assistant\n<think>First")
    reply = parse(prompt, " one.</think>1")
    assert (reply.reasoning.strip(), reply.content) == ("one.", "1")


def test_only_an_assistant_message_can_be_continued(prompters):
    with pytest.raises(JobError, match="Only a final assistant message"):
        prepare(prompters("hermes"), continue_last_message=True)
