"""A format proves itself on a call that the checkpoint's own template has written."""

import json

import pytest

from hosting.operations.doctor.fleet import _check_worker
from hosting.operations.doctor.formats import check_tool_formats
from inference.jobs import Message, ModelSpec, RawPrompt, Tool
from inference.problems import JobError
from inference.status import HostStatus, ModelStatus
from tests.conformance import check, scripted
from tests.prompts.support import CONTEXT, WEATHER, calling, job, prepare, render, result, user
from tests.toolcalls.replies import Reply
from toolcalls import FORMATS

NEW_CASES = scripted.read_cases([scripted.HERE / "formats"])


def writing(call, preamble=""):
    """A template that writes each call in this way."""
    calls = "{% for each in m.tool_calls %}{% set c = each.function %}" + call + "{% endfor %}"
    turns = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}" + calls + "<|im_end|>{% endfor %}"
    )
    return (
        preamble + "{{ tools | tojson }}" + turns + "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )


UNKNOWN = writing("CALL {{ c.name }} WITH {{ c.arguments | tojson }}")


@pytest.mark.parametrize("family", FORMATS)
def test_each_format_passes_with_its_own_template(prompters, family):
    assert (prompters(family).tool_format, prompters(family).tool_warning) == (family, "")


@pytest.mark.parametrize("family", NEW_CASES)
def test_cases_are_read_from_their_tokens_as_they_come(prompters, family):
    prompter = prompters(family)
    for case in NEW_CASES[family]:
        tools = tuple(Tool(name, parameters=check.TOOLS[name]) for name in case["tools"])
        parser, reply, detokenizer = prepare(prompter, tools=tools).parser(), Reply(), prompter.detokenizer()
        for token in prompter.prepare(
            job(RawPrompt(case.get("prompt_suffix", "") + case["output"])), CONTEXT
        ).tokens:
            reply.add(parser.feed(detokenizer.push(token)))
        reply.add(parser.finish())
        reply.finish_reason = parser.finish_reason
        assert check.mismatch(reply, case["expect"]) is None, case["id"]


def test_the_call_decides_where_the_signs_mislead(small):
    hermes = "<tool_call>{{ c | tojson }}</tool_call>"
    prompter = small(chat_template=writing(hermes, "Never write <function=f><parameter=a>."))
    assert (prompter.tool_format, prompter.tool_warning) == ("hermes", "")


def test_the_signs_decide_between_formats_that_both_need_repairs(small):
    call = "<function={{ c.name }}>{{ c.arguments | tojson }}</function>"
    assert small(chat_template=writing(call, "<|python_tag|>")).tool_format == "llama3"


def test_calls_are_found_where_a_template_leaves_out_those_of_a_prefill(small):
    prefill = (
        "{% if add_generation_prompt and messages[-1].role == 'assistant' %}"
        "{% set messages = messages[:-1] %}{% endif %}"
    )
    prompter = small(chat_template=prefill + writing("OWN<TOOLCALL>[{{ c | tojson }}]</TOOLCALL>"))
    assert (prompter.tool_format, prompter.tool_warning) == ("nemotron", "")
    assert "OWN<TOOLCALL>" in render(prompter, user("So?"), calling("{}"), result("3C"), tools=(WEATHER,))


def test_a_template_in_python_has_no_signs_but_writes_a_call(small):
    prompter = small(chat_template=None, chat_template_type="deepseek_v32")
    assert (prompter.tool_format, prompter.tool_warning) == ("deepseek_v32", "")
    history = (
        Message("system", "Hm."),
        user("So?"),
        calling('{"city": "Os'),
        result("3C"),
        Message("system", "Go."),
    )
    assert render(prompter, *history, tools=(WEATHER,)).count(WEATHER.description) == 1


def assert_refuses_only_tools(prompter, words):
    with pytest.raises(JobError, match=words) as refusal:
        prepare(prompter, tools=(WEATHER,))
    assert (refusal.value.problem.code, refusal.value.problem.param) == ("invalid_request", "tools")
    assert prepare(prompter).tokens == prepare(prompter, tools=(WEATHER,), tool_choice="none").tokens


def test_tools_are_refused_if_no_format_reads_the_call(small):
    assert_refuses_only_tools(small(chat_template=UNKNOWN), "No tool format can read.*--tool-format plain")
    misleading = small(chat_template="<tool_call>" + UNKNOWN)
    assert_refuses_only_tools(misleading, "hermes cannot read.*--tool-format plain")


def test_tools_are_refused_under_a_wrong_override_and_the_right_format_is_named(prompters):
    assert_refuses_only_tools(prompters("kimi_k2", tool_format="glm"), "glm cannot.*--tool-format kimi_k2")


def test_a_model_that_writes_no_calls_or_is_set_to_plain_is_no_fault(prompters):
    assert not prompters("smollm").tool_warning
    plain = prompters("hermes", chat_template=UNKNOWN, tool_format="plain")
    assert not plain.tool_warning
    assert WEATHER.description in render(plain, tools=(WEATHER,))


def test_smollm3_is_given_its_tools_under_the_name_that_it_reads(small):
    source = "{% if xml_tools %}{{ xml_tools | tojson }} <tool_call> with arguments{% endif %}"
    source += "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    prompter = small(chat_template=source)
    text = render(prompter, tools=(WEATHER,))
    assert json.dumps(WEATHER.description) in text
    assert "You can call these tools" not in text


def test_doctor_proves_the_formats_without_a_server(checkpoints):
    source = str(checkpoints.family("hermes"))
    models = [ModelSpec("good", source), ModelSpec("odd", source, chat_template=UNKNOWN)]
    (finding,) = check_tool_formats(models)
    assert str(finding).startswith("warn model odd: No tool format can read")


def test_doctor_passes_on_what_a_worker_found():
    status = HostStatus(
        name="studio", models=(ModelStatus(name="odd", state="ready", tool_warning="Unread."),)
    )
    assert "warn model odd: On studio: Unread." in map(str, _check_worker(status))
